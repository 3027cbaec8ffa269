"""Builds C and C++ kernels into a checked library, cached by content outside the source tree."""

import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from opwitness.errors import OpwitnessError
from opwitness.kernels_c import toolchain
from opwitness.kernels_c.options import DEFAULTS, BuildOptions, Scratch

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
_GUARDED = ("-DOW_GUARDED", "-D_GNU_SOURCE")


@dataclass(frozen=True)
class Library:
    path: Path
    runtimes: tuple[Path, ...]  # What must be preloaded. Without any, guard pages check memory.
    binaries: tuple[Path, ...]  # The user's own, in which a stack's frames may lie.
    sources: tuple[Path, ...]
    # How a repro is built: the compiler with its flags for either language, then for the linker.
    c_command: tuple[str, ...]
    cpp_command: tuple[str, ...]
    link: tuple[str, ...]


def is_shared_library(path: Path) -> bool:
    return ".so" in path.suffixes and not path.is_dir()


def build(place: Path, options: BuildOptions = DEFAULTS, *, sanitized: bool = True) -> Library:
    """Build a source file or every one in a folder, or a harness around a shared library."""
    if not place.exists():
        raise OpwitnessError(f"{place}: no such file or folder")
    place = place.resolve()
    prebuilt = place if is_shared_library(place) else None
    sources = () if prebuilt else _sources_in([place, *map(Path, options.sources)])
    linked = [Path(each) for each in options.link if Path(each).is_file()]
    binaries = (prebuilt,) if prebuilt else tuple(linked)
    # ASan would see nothing of what a library without it does to our buffers.
    instrumented = list(map(toolchain.has_asan, binaries))
    if any(instrumented) and not all(instrumented):
        raise OpwitnessError("only some of the libraries in `c.link` were built with ASan")
    sanitized = sanitized and all(instrumented)
    program = toolchain.compiler(options.compiler or _compiler_behind(prebuilt))
    has_cpp = any(source.suffix in CPP_SUFFIXES for source in sources)
    runtimes = (
        toolchain.sanitizer_runtimes(program, with_cpp=has_cpp or bool(binaries))
        if sanitized
        else ()
    )

    flags = [*_PLAIN, *_sanitizer_flags(program, runtimes)]
    harness = [*_GUARDED * (not sanitized), *([_library_macro(prebuilt)] if prebuilt else [])]
    traced = [*flags, _TRACING + ",no-prune" * toolchain.is_clang(program)]
    units = [
        (path, [*traced, *options.flags_for(is_cpp=path.suffix in CPP_SUFFIXES)])
        for path in sources
    ]
    units += [(HARNESS / "trace.c", [*_PLAIN, "-O2"])]
    units += [(HARNESS / "probe.c", flags), (HARNESS / "driver.c", [*_PLAIN, "-O2", *harness])]
    identity = (toolchain.version_of(program) + repr(runtimes)).encode()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        objects = list(
            pool.map(
                lambda unit: _object(program, unit[0], unit[1], identity, options.scratch), units
            )
        )

    link = [] if prebuilt else [*options.link, *(f"-Wl,-rpath,{each.parent}" for each in linked)]
    link += ["-lstdc++"] * has_cpp + ["-ldl"] * bool(prebuilt) + ["-lm"]
    link += [f"-Wl,-rpath,{runtimes[0].parent}"] if "-shared-libsan" in flags else []
    # -z defs reports a missing function now, in the linker's words, and not in the worker.
    arguments = ["-shared", *flags, *options.flags_for(is_cpp=False), *map(str, objects), *link]
    arguments += ["-Wl,-Bsymbolic", "-Wl,-z,defs"]
    stamps = repr([(each.stat().st_size, each.stat().st_mtime_ns) for each in linked]).encode()
    root = place if place.is_dir() else place.parent
    path = toolchain.cached_product(
        program, arguments, root, stamps, ".so", options.scratch and options.scratch.folder
    )
    c_command, cpp_command = (
        (*program, *flags, *harness, f"-I{INCLUDE}", *options.flags_for(is_cpp=is_cpp))
        for is_cpp in (False, True)
    )
    return Library(path, runtimes, binaries, sources, c_command, cpp_command, tuple(link))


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
    """One process can hold only one ASan runtime. Only gcc links a library with its own."""
    if library is None or not toolchain.has_asan(library):
        return ""
    return "gcc" if b"libasan.so" in library.read_bytes() else "clang"


def _sanitizer_flags(program: Sequence[str], runtimes: Sequence[Path]) -> list[str]:
    if not runtimes:
        return []
    if not toolchain.is_clang(program):
        return [*_SANITIZERS]
    # The checks of C++ types need a runtime that only its C++ driver links.
    return [*_SANITIZERS, "-fno-sanitize=vptr,function", "-shared-libsan"]


def _library_macro(library: Path) -> str:
    text = "".join(
        chr(byte)
        if chr(byte) in "/._-" or (byte < 128 and chr(byte).isalnum())
        else f"\\{byte:03o}"
        for byte in os.fsencode(library)
    )
    return f'-DOW_LIBRARY="{text}"'


def _object(
    program: list[str], source: Path, flags: Sequence[str], identity: bytes, scratch: Scratch | None
) -> Path:
    # Compiled from its own folder by its bare name, so that a copy elsewhere shares the cache.
    command = [*flags, "-fPIC", "-fno-omit-frame-pointer", f"-I{INCLUDE}", f"./{source.name}"]
    unplaced = [] if b"clang" in identity else ["-fno-working-directory"]
    beside = ["-idirafter", str(scratch.origin)] if scratch else []
    content = toolchain.run_compiler(program, [*command, *beside, "-E", *unplaced], source.parent)
    into = scratch and scratch.folder
    # What it includes is part of its content, so the way there need not be part of its key.
    return toolchain.cached_product(
        program, [*command, "-c"], source.parent, identity + content, ".o", into, beside
    )
