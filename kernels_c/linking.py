"""Links a library of kernels, and finds out what went into it."""

import contextlib
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from opwitness.kernels_c import build_cache, toolchain
from opwitness.system.files import cache_folder, digest_of

# The runtimes that a compiler links by itself. They see tensors only in calls that ASan checks.
_RUNTIME = re.compile(
    r"S?crt\w*\.o|ld[-.64]|lib(c|m|mvec|dl|rt|util|pthread|gcc|stdc\+\+|c\+\+|c\+\+abi|unwind"
    r"|asan|ubsan|clang_rt|gomp|omp|atomic)[-._]"
)
_RESOLVED = re.compile(r"^\t(?:.* => )?(/.*) \(0x[0-9a-f]+\)$", re.MULTILINE)


class Linked(NamedTuple):
    path: Path
    libraries: tuple[Path, ...]  # All that it links or loads, except our objects and the runtimes.
    search_flags: tuple[str, ...]  # They make the loader take the files that the linker took.


def link(
    program: Sequence[str],
    objects: Sequence[Path],
    flags: Sequence[str],
    folder: Path,
    scratch: Path | None,
) -> Linked:
    """Link the objects. This is never cached, since only the linker knows what the flags find."""
    home = scratch or cache_folder("build")
    with build_cache.partial_file(home) as partial:
        arguments = ["-shared", *map(str, objects), *flags, "-Wl,-Bsymbolic", "-o", str(partial)]
        trace = toolchain.run_compiler(program, [*arguments, "-Wl,--trace"], folder)
        ours = set(map(toolchain.in_real_folder, objects))
        read = [each for each in _traced_files(trace, folder) if each not in ours]
        libraries = [each for each in read if not _is_runtime(each)]
        shared = list(filter(is_shared_library, libraries))
        search_flags = _search_flags(shared)
        if search_flags:
            toolchain.run_compiler(program, [*arguments, *search_flags], folder)
        libraries += dependencies_of(partial) if shared else []
        path = partial.replace(home / f"{digest_of(partial)[:24]}.so")
    return Linked(path, tuple(dict.fromkeys(libraries)), search_flags)


def link_program(program: Sequence[str], main: Path, flags: Sequence[str], identity: bytes) -> Path:
    """Link a program of our own, from a cached object."""
    arguments, quietly = [str(main), *flags], contextlib.nullcontext()
    return build_cache.cached_product(
        program, arguments, main.parent, identity, "", while_building=quietly
    )


def is_shared_library(path: Path) -> bool:
    return ".so" in path.suffixes and not path.is_dir()


def dependencies_of(library: Path) -> list[Path]:
    """The shared libraries that are loaded with a library, except the compiler's runtimes."""
    paths = map(Path, _RESOLVED.findall(toolchain.output_of("ldd", library)))
    return [each for each in map(toolchain.in_real_folder, paths) if not _is_runtime(each)]


def _traced_files(trace: bytes, folder: Path) -> list[Path]:
    """Parse a linker's trace: `file`, `archive(member)`, `(archive)member` or `-lname (file)`."""
    files: list[Path] = []
    for line in os.fsdecode(trace).splitlines():
        names = [line, line.rpartition("(")[0], *re.findall(r"\((.*)\)", line)]
        found = [folder / name for name in names if (folder / name).is_file()]
        files += map(toolchain.in_real_folder, found[:1])
    return files


def _is_runtime(file: Path) -> bool:
    return toolchain.is_system_file(file) and bool(_RUNTIME.match(file.name))


def _search_flags(shared: Sequence[Path]) -> tuple[str, ...]:
    folders = dict.fromkeys(each.parent for each in shared if not toolchain.is_system_file(each))
    flags = [word for each in folders for word in ("-Xlinker", f"-rpath={each}")]
    # Unlike RUNPATH, RPATH overrides LD_LIBRARY_PATH and also applies to indirect dependencies.
    return (*flags, "-Wl,--disable-new-dtags") if flags else ()
