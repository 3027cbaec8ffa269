"""Builds C and C++ kernels into a checked library, cached by content outside the source tree."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from opwitness.errors import OpwitnessError
from opwitness.kernels_c import build_cache, linking, toolchain
from opwitness.kernels_c.build_progress import BuildProgress
from opwitness.kernels_c.options import DEFAULTS, BuildOptions, Scratch
from opwitness.kernels_c.source_files import SourceFiles

_HOME = Path(__file__).resolve().parent
INCLUDE = _HOME / "include"
BUNDLED = _HOME / "kernels"
HARNESS = _HOME / "harness"

CPP_SUFFIXES = (".cc", ".cpp", ".cxx")
SOURCE_SUFFIXES = (".c", *CPP_SUFFIXES)
HEADER_SUFFIXES = (".h", ".hh", ".hpp")

# Clang's default, DWARF 5, has forms that addr2line misreads.
_PLAIN = ("-gdwarf-4", "-O1", "-Wall", "-Wextra")
# `undefined` leaves out float-cast-overflow; recovering would hide every repeat of an error.
_SANITIZERS = ("-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all")
_TRACING = "-fsanitize-coverage=trace-pc,trace-cmp"
_DROPS_ASAN = re.compile(r"-fno-sanitize=.*\b(address|all)\b")
_LINE_MARKER = re.compile(rb'\n# 1 "(.*)"')


class Object(NamedTuple):
    path: Path
    source: Path
    included: tuple[Path, ...]  # The user's files that the source includes.
    flags: tuple[str, ...]  # The user's flags for it.


@dataclass(frozen=True)
class Library:
    path: Path
    runtimes: tuple[Path, ...]  # What must be preloaded. There are none without ASan.
    # Whether it may run code that we did not compile. Such code cannot be trusted to be fully
    # instrumented, since one of its objects or assembly routines may not be.
    has_foreign_code: bool
    binaries: tuple[Path, ...]  # The user's shared libraries, which a stack may pass through.
    objects: tuple[Object, ...]  # One for each of the user's sources.
    files: SourceFiles
    linked: tuple[Path, ...]  # The libraries and objects that it links, except the runtimes.
    has_late_sources: bool  # Some sources are named among the flags, and have no `Object`.
    inputs: tuple[Path, ...]  # The user's sources, headers and libraries that the build read.
    # For building a repro: the compiler with our flags, and the link flags that come last.
    command: tuple[str, ...]
    link: tuple[str, ...]

    @property
    def sources(self) -> tuple[Path, ...]:
        return tuple(each.source for each in self.objects)


class _Unit(NamedTuple):
    """A source to compile, and the folder in which the compiler runs."""

    source: Path
    folder: Path
    ours: Sequence[str]
    theirs: Sequence[str] = ()


def build(place: Path, options: BuildOptions = DEFAULTS, *, sanitized: bool = True) -> Library:
    """Build a source file or every one in a folder, or a harness around a shared library."""
    if not place.exists():
        raise OpwitnessError(f"{place}: no such file or folder")
    place = place.resolve()
    prebuilt = place if linking.is_shared_library(place) else None
    sources = () if prebuilt else _sources_in([place, *map(Path, options.sources)])
    loaded = [prebuilt, *linking.dependencies_of(prebuilt)] if prebuilt else []
    instrumented = next(filter(toolchain.has_asan, loaded), None)
    program = toolchain.compiler(options.compiler or _compiler_behind(instrumented))
    is_sanitized = sanitized and (prebuilt is None or instrumented is not None)
    asan = toolchain.sanitizer_runtimes(program, with_cpp=False) if is_sanitized else ()
    flags = [*_PLAIN, *_sanitizer_flags(program, asan)]
    harness = [_library_macro(prebuilt)] if prebuilt else []
    has_cpp = any(source.suffix in CPP_SUFFIXES for source in sources)

    traced = [*flags, f"{_TRACING},no-prune" if toolchain.is_clang(program) else _TRACING]
    home, scratch = place if place.is_dir() else place.parent, options.scratch
    own_flags = options.own_flags(sources)
    units = [
        _Unit(
            path,
            # Sources that a throwaway build did not copy keep their place in the cache.
            scratch.origin if scratch and path.parent != home else home,
            traced,
            options.flags_for(is_cpp=path.suffix in CPP_SUFFIXES, own=own_flags[path]),
        )
        for path in sources
    ]
    probed = options.sanitizer_flags if sources else []
    units += [
        _Unit(HARNESS / "trace.c", HARNESS, [*_PLAIN, "-O2"]),
        _Unit(HARNESS / "probe.c", HARNESS, [*flags, *probed]),
        _Unit(HARNESS / "driver.c", HARNESS, [*_PLAIN, "-O2", *harness]),
    ]
    if has_cpp:
        units.append(_Unit(HARNESS / "throw.c", HARNESS, _PLAIN))
    identity = (toolchain.version_of(program) + repr(asan)).encode()

    link = ["-ldl", "-lm"] if prebuilt else [*options.link, "-lm"]
    if has_cpp:
        link.append("-lstdc++")
    if "-shared-libsan" in flags:
        link.append(f"-Wl,-rpath,{asan[0].parent}")
    # The user's flags follow the objects, since a library among them must.
    theirs = options.flags_for(is_cpp=False) if sources else []
    last = [*flags, *theirs, *link, *(["-Wl,--wrap=__cxa_throw"] if has_cpp else [])]
    with BuildProgress(place.name, len(units), is_quiet=bool(scratch)) as progress:
        builds = [partial(_object, program, unit, identity, scratch, progress) for unit in units]
        objects = toolchain.in_parallel(builds)
        paths = [each.path for each in objects]
        made = linking.link(program, paths, last, home, scratch and scratch.folder)

    del objects[len(sources) :]
    texts = dict.fromkeys([*sources, *(file for each in objects for file in each.included)])
    libraries = [*loaded, *made.libraries]
    opens_more = any(toolchain.mentions(each.path, b"dlopen\0") for each in objects)
    # Sources among the flags are compiled during the link, so the linker's trace omits them.
    late = [each for each in (*theirs, *link) if each.endswith((".s", ".S", *SOURCE_SUFFIXES))]
    is_unchecked = any(_DROPS_ASAN.match(flag) for each in own_flags.values() for flag in each)
    has_foreign_code = bool(libraries or late) or opens_more or is_unchecked
    if asan and (has_cpp or has_foreign_code):
        asan = toolchain.sanitizer_runtimes(program, with_cpp=True)
    return Library(
        path=made.path,
        runtimes=asan,
        has_foreign_code=has_foreign_code,
        binaries=tuple(filter(linking.is_shared_library, libraries)),
        objects=tuple(objects),
        files=SourceFiles(home, (f for f in texts if not toolchain.is_system_header(str(f)))),
        linked=made.libraries,
        has_late_sources=bool(late),
        inputs=tuple(filter(_is_the_users, dict.fromkeys([*texts, *libraries]))),
        command=(*program, *flags, *harness, f"-I{INCLUDE}"),
        link=(*link, *made.search_flags),
    )


def _is_the_users(file: Path) -> bool:
    return not toolchain.is_system_file(file) and file.parent not in (INCLUDE, HARNESS)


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


def _compiler_behind(library: Path | None) -> str:
    """The compiler whose ASan runtime a library needs, since a process can hold only one."""
    if library is None:
        return ""
    return "gcc" if toolchain.mentions(library, b"libasan.so") else "clang"


def _sanitizer_flags(program: Sequence[str], runtimes: Sequence[Path]) -> list[str]:
    if not runtimes:
        return []
    if not toolchain.is_clang(program):
        return [*_SANITIZERS]
    # The checks of C++ types need a runtime that only its C++ driver links.
    return [*_SANITIZERS, "-fno-sanitize=vptr,function", "-shared-libsan"]


def _library_macro(library: Path) -> str:
    text = os.fsencode(library).decode("latin-1")
    text = re.sub(r"[^A-Za-z0-9/._-]", lambda found: f"\\{ord(found[0]):03o}", text)
    return f'-DOW_LIBRARY="{text}"'


def _object(
    program: list[str],
    unit: _Unit,
    identity: bytes,
    scratch: Scratch | None,
    progress: BuildProgress,
) -> Object:
    # Compile it by a relative name, so that a copy of the project elsewhere shares the cache.
    name, folder = os.path.relpath(unit.source, unit.folder), unit.folder
    command = [*unit.ours, *unit.theirs, "-fPIC", "-fno-omit-frame-pointer", f"-I{INCLUDE}"]
    command.append(f"./{name}")
    unplaced = [] if b"clang" in identity else ["-fno-working-directory"]
    beside = ["-idirafter", str(scratch.origin)] if scratch else []
    content = toolchain.run_compiler(program, [*command, *beside, "-E", *unplaced], folder)
    # `beside` stays out of the key, since the preprocessed content covers all that is included.
    path = build_cache.cached_product(
        program,
        [*command, "-c"],
        folder,
        identity + content,
        ".o",
        scratch and scratch.folder,
        beside,
        while_building=progress.compiling(name),
    )
    progress.count_file()
    included = (f for f in _included(content, folder) if _is_the_users(f) and f != unit.source)
    return Object(path, unit.source, tuple(included), tuple(unit.theirs))


def _included(preprocessed: bytes, folder: Path) -> list[Path]:
    """The files that the preprocessor's line markers name. The names are quoted as C strings."""
    quoted = dict.fromkeys(_LINE_MARKER.findall(preprocessed))
    names = (os.fsdecode(each.decode("unicode_escape").encode("latin-1")) for each in quoted)
    files = (folder / name for name in names if not toolchain.is_system_file(Path(name)))
    return [toolchain.in_real_folder(file) for file in files if file.is_file()]
