"""Builds C and C++ kernels into a checked library, cached by content outside the source tree."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from opwitness.errors import OpwitnessError
from opwitness.kernels_c import linking, prebuilt, toolchain
from opwitness.kernels_c.architectures import ARCHITECTURES, Architecture
from opwitness.kernels_c.build_progress import BuildProgress
from opwitness.kernels_c.compiling import HARNESS, INCLUDE, Object, Unit, compile_all, is_the_users
from opwitness.kernels_c.options import DEFAULTS, BuildOptions
from opwitness.kernels_c.source_files import SourceFiles
from opwitness.kernels_c.source_flags import source_flags
from opwitness.kernels_c.vector_code import escapes_asan

__all__ = ["HARNESS", "INCLUDE"]

BUNDLED = Path(__file__).resolve().parent / "kernels"

CPP_SUFFIXES = (".cc", ".cpp", ".cxx")
SOURCE_SUFFIXES = (".c", *CPP_SUFFIXES)
HEADER_SUFFIXES = (".h", ".hh", ".hpp")

PLAIN = ("-gdwarf-4", "-O1", "-Wall", "-Wextra")
# `undefined` leaves out float-cast-overflow; recovering would hide every repeat of an error.
_SANITIZERS = ("-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all")
_TRACING = "-fsanitize-coverage=trace-pc,trace-cmp"
# The functions that opwitness_heap.h stands in for. In a C++ name, m is a 64-bit size and j not.
WRAP_MALLOC = "-Wl," + ",".join(
    f"--wrap={name}"
    for name in ("malloc", "calloc", "realloc", "free", "aligned_alloc", "posix_memalign")
)
WRAP_NEW = "-Wl," + ",".join(
    f"--wrap=_Z{name}"
    for name in ("dlPv", "daPv", *(f + size for f in ("nw", "na", "dlPv", "daPv") for size in "mj"))
)


@dataclass(frozen=True)
class Library:
    path: Path
    runtimes: tuple[Path, ...]  # What must be preloaded. There are none without ASan.
    is_instrumented: bool  # ASan checks the user's code, and is not only loaded beside it.
    # Whether it may make accesses that ASan does not check: in code that we did not compile, which
    # cannot be trusted to be fully instrumented, or in vector code.
    has_unchecked_code: bool
    binaries: tuple[Path, ...]  # The user's shared libraries, which a stack may pass through.
    objects: tuple[Object, ...]  # One for each of the user's sources.
    harness: tuple[Object, ...]
    files: SourceFiles
    linked: tuple[Path, ...]  # The libraries and objects that it links, except the runtimes.
    has_late_sources: bool  # Some sources are named among the flags, and have no `Object`.
    inputs: tuple[Path, ...]  # The user's sources, headers and libraries that the build read.
    program: tuple[str, ...]  # The compiler.
    database_flags: Mapping[Path, tuple[str, ...]]  # Each source's, from compile_commands.json.
    # For building a repro: the compiler with our flags, and the link flags that come last.
    command: tuple[str, ...]
    link: tuple[str, ...]
    # For another architecture: the program that loads it, and the command that runs such programs.
    worker: Path | None = None
    runner: tuple[str, ...] = ()

    @property
    def sources(self) -> tuple[Path, ...]:
        return tuple(each.source for each in self.objects)


class Harness:
    """Our code that is linked with the user's. This one calls kernels through their adapters."""

    flags: Sequence[str] = ()  # For each of the user's sources, before its own.
    # -z defs reports a missing function now, in the linker's words, and not in the worker.
    link: Sequence[str] = ("-Wl,-z,defs",)
    wraps: Sequence[str] = (WRAP_MALLOC, WRAP_NEW)
    needs_asan = False  # Even around a library that was built without it.

    def flags_for_library(self, library: Path) -> list[str]:
        """The flags with which it loads a library that the user built."""
        text = os.fsencode(library).decode("latin-1")
        text = re.sub(r"[^A-Za-z0-9/._-]", lambda found: f"\\{ord(found[0]):03o}", text)
        return [f'-DOW_LIBRARY="{text}"']

    def units(self, plain: Sequence[str], probed: Sequence[str], *, has_cpp: bool) -> list[Unit]:
        """`probed` are the flags for code whose faults the sanitizers must catch."""
        units = [
            Unit(HARNESS / "probe.c", HARNESS, probed),
            Unit(HARNESS / "driver.c", HARNESS, [*plain, "-O2"]),
        ]
        return [*units, Unit(HARNESS / "throw.c", HARNESS, plain)] if has_cpp else units

    def link_for_cpp(self) -> list[str]:
        return ["-Wl,--wrap=__cxa_throw"]


DRIVER = Harness()


class _Compiler(NamedTuple):
    program: list[str]
    asan: tuple[Path, ...]
    plain: list[str]  # Our flags.
    checked: list[str]  # Those, with the sanitizers'.

    @property
    def tracing(self) -> str:
        return f"{_TRACING},no-prune" if toolchain.is_clang(self.program) else _TRACING

    @property
    def identity(self) -> bytes:
        return (toolchain.version_of(self.program) + repr(self.asan)).encode()


def build(
    place: Path,
    options: BuildOptions = DEFAULTS,
    *,
    sanitized: bool = True,
    harness: Harness = DRIVER,
) -> Library:
    """Build a source file or every one in a folder, or a harness around a shared library."""
    if not place.exists():
        raise OpwitnessError(f"{place}: no such file or folder")
    place, arch, scratch = place.resolve(), ARCHITECTURES.get(options.arch), options.scratch
    home, is_built = place if place.is_dir() else place.parent, linking.is_shared_library(place)
    sources = () if is_built else _sources_in([place, *map(Path, options.sources)])
    has_cpp = any(source.suffix in CPP_SUFFIXES for source in sources)
    for binary in [place] if is_built else filter(Path.is_file, map(Path, options.link)):
        prebuilt.require_architecture(binary, options.arch, may_emulate=harness is DRIVER)
    loaded = [place, *linking.dependencies_of(place)] if is_built else []
    instrumented = next(filter(toolchain.has_asan, loaded), None)

    own = source_flags(options, sources, scratch.origin if scratch else home)
    theirs = {
        each: options.flags_for(
            is_cpp=each.suffix in CPP_SUFFIXES,
            before=(*harness.flags, *own.before[each]),
            own=own.after[each],
        )
        for each in sources
    }
    implied = prebuilt.compiler_behind(instrumented) or own.compiler
    compiler = _compiler(
        arch,
        options.compiler or ("" if arch else implied),
        [flag for flags in theirs.values() for flag in flags],
        sanitized=sanitized and (not is_built or bool(instrumented) or harness.needs_asan),
    )
    program, asan = compiler.program, compiler.asan
    runner = arch.runner(options.runner, program) if arch else ()
    for library in loaded:
        prebuilt.require_runtime(library, program, asan)

    units = [
        Unit(
            path,
            # Sources that a throwaway build did not copy keep their place in the cache.
            scratch.origin if scratch and path.parent != home else home,
            [*compiler.checked, compiler.tracing],
            flags,
        )
        for path, flags in theirs.items()
    ]
    loading = harness.flags_for_library(place) if is_built else []
    probed = [*compiler.checked, *(options.sanitizer_flags if sources else [])]
    units += harness.units([*compiler.plain, *loading], probed, has_cpp=has_cpp)
    units.append(Unit(HARNESS / "trace.c", HARNESS, [*compiler.plain, "-O2"]))
    if arch:
        units.append(Unit(HARNESS / "worker.c", HARNESS, [*compiler.plain, "-O2"]))

    link = [*([] if is_built else options.link), "-ldl", "-lm", *(["-lstdc++"] if has_cpp else [])]
    link += ["-fopenmp"] if any("-fopenmp" in flags for flags in theirs.values()) else []
    # Neither clang's runtime nor a cross compiler's lies where the loader looks.
    to_runtime = [f"-Wl,-rpath,{asan[0].parent}"] if asan else []
    link += to_runtime if arch or toolchain.is_clang(program) else []
    # The user's flags follow the objects, since a library among them must.
    common = options.flags_for(is_cpp=False) if sources else []
    last = [*compiler.checked, *common, *link, *harness.wraps, *harness.link]
    last += harness.link_for_cpp() if has_cpp else []
    with BuildProgress(place.name, len(units), is_quiet=bool(scratch)) as progress:
        compiled = compile_all(program, units, compiler.identity, scratch, progress)
        worker = None
        if arch:
            flags = [*compiler.checked, "-rdynamic", "-ldl", *to_runtime]
            worker = linking.link_program(program, compiled.pop().path, flags, compiler.identity)
        paths = [each.path for each in compiled]
        made = linking.link(program, paths, last, home, scratch and scratch.folder)
    for library in filter(linking.is_shared_library, made.libraries):
        prebuilt.require_runtime(library, program, asan)

    objects = compiled[: len(sources)]
    texts = dict.fromkeys([*sources, *(file for each in objects for file in each.included)])
    libraries = [*loaded, *made.libraries]
    opens_more = any(toolchain.mentions(each.path, b"dlopen\0") for each in objects)
    # Sources among the flags are compiled during the link, so the linker's trace omits them.
    late = [each for each in (*common, *link) if each.endswith((".s", ".S", *SOURCE_SUFFIXES))]
    has_foreign_code = bool(libraries or late) or opens_more
    if asan and (has_cpp or has_foreign_code or harness.needs_asan):
        asan = toolchain.sanitizer_runtimes(program, with_cpp=True)
    return Library(
        path=made.path,
        runtimes=asan,
        is_instrumented=bool(asan) and (not is_built or bool(instrumented)),
        has_unchecked_code=bool(arch) or has_foreign_code or any(map(escapes_asan, objects)),
        binaries=tuple(filter(linking.is_shared_library, libraries)),
        objects=tuple(objects),
        harness=tuple(compiled[len(sources) :]),
        files=SourceFiles(home, (f for f in texts if not toolchain.is_system_header(str(f)))),
        linked=made.libraries,
        has_late_sources=bool(late),
        inputs=tuple(filter(is_the_users, dict.fromkeys([*texts, *libraries]))),
        program=tuple(program),
        database_flags=own.before,
        command=(*program, *compiler.checked, *loading, f"-I{INCLUDE}"),
        link=(*link, *made.search_flags),
        worker=worker,
        runner=runner,
    )


def _compiler(
    arch: Architecture | None, named: str, users_flags: Sequence[str], *, sanitized: bool
) -> _Compiler:
    program = arch.compiler(named) if arch else toolchain.compiler(named)
    plain = [*PLAIN, *(arch.flags(users_flags) if arch else [])]
    if not sanitized:
        return _Compiler(program, (), plain, plain)
    checked = [*plain, *_SANITIZERS]
    if toolchain.is_clang(program):
        # The checks of C++ types need a runtime that only its C++ driver links.
        checked += ["-fno-sanitize=vptr,function", "-shared-libsan"]
    return _Compiler(program, toolchain.sanitizer_runtimes(program, with_cpp=False), plain, checked)


def headers_beside(sources: Iterable[Path]) -> list[Path]:
    folders = dict.fromkeys(source.parent for source in sources)
    return [f for each in folders for f in sorted(each.iterdir()) if f.suffix in HEADER_SUFFIXES]


def _sources_in(places: Sequence[Path]) -> tuple[Path, ...]:
    sources = []
    for place in places:
        if not place.exists():
            raise OpwitnessError(f"{place}: no such file or folder")
        files = sorted(place.iterdir()) if place.is_dir() else [place]
        found = [each.resolve() for each in files if each.suffix in SOURCE_SUFFIXES]
        if not found:
            expected = "a C or C++ file, a folder that holds some, or a shared library"
            raise OpwitnessError(f"{place}: expected {expected}")
        sources += found
    return tuple(dict.fromkeys(sources))
