"""Compiles sources in parallel, into objects that are cached by what the compiler read."""

import hashlib
import os
import re
from collections.abc import Iterable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from opwitness.kernels_c import build_cache, toolchain
from opwitness.kernels_c.build_progress import BuildProgress
from opwitness.kernels_c.options import Scratch
from opwitness.system.files import digest_of

_HOME = Path(__file__).resolve().parent
INCLUDE = _HOME / "include"
HARNESS = _HOME / "harness"

# They follow the user's flags, since a report needs whole stacks and their lines. Clang's default,
# DWARF 5, has forms that addr2line misreads.
_LAST = ("-gdwarf-4", "-g2", "-fPIC", "-fno-omit-frame-pointer", "-fno-optimize-sibling-calls")
_LINE_MARKER = re.compile(rb'\n# 1 "(.*)"')


class Unit(NamedTuple):
    """A source to compile, and the folder in which the compiler runs."""

    source: Path
    folder: Path
    ours: Sequence[str]
    theirs: Sequence[str] = ()


class Object(NamedTuple):
    path: Path
    source: Path
    included: tuple[Path, ...]  # The user's files that the source includes.
    flags: tuple[str, ...]  # The user's flags for it.
    system_headers: frozenset[str]  # The names of the others that it includes.
    digest: str  # Of the files that it was made from, wherever they lie. A repro computes it too.


def compile_all(
    program: Sequence[str],
    units: Sequence[Unit],
    identity: bytes,
    scratch: Scratch | None,
    progress: BuildProgress,
) -> list[Object]:
    """`identity` stands for the compiler's version and its runtimes."""
    builds = [partial(_compile, program, unit, identity, scratch, progress) for unit in units]
    return toolchain.in_parallel(builds)


def is_the_users(file: Path) -> bool:
    return not toolchain.is_system_header(str(file)) and file.parent not in (INCLUDE, HARNESS)


def _compile(
    program: Sequence[str],
    unit: Unit,
    identity: bytes,
    scratch: Scratch | None,
    progress: BuildProgress,
) -> Object:
    # Compile it by a relative name, so that a copy of the project elsewhere shares the cache.
    name, folder = os.path.relpath(unit.source, unit.folder), unit.folder
    command = [*unit.ours, *unit.theirs, *_LAST, f"-I{INCLUDE}", f"./{name}"]
    unplaced = [] if b"clang" in identity else ["-fno-working-directory"]
    beside = ["-idirafter", str(scratch.origin)] if scratch else []
    content = toolchain.run_compiler(program, [*command, *beside, "-E", *unplaced], folder)
    read = _files_read(content, folder)
    digest = _digest_of_all(read)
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
    system = {file for file in read if toolchain.is_system_header(str(file))}
    others = (toolchain.in_real_folder(file) for file in read if file not in system)
    included = tuple(f for f in others if is_the_users(f) and f != unit.source)
    names = frozenset(file.name for file in system)
    return Object(path, unit.source, included, tuple(unit.theirs), names, digest)


def _files_read(preprocessed: bytes, folder: Path) -> list[Path]:
    """The files that the preprocessor's line markers name. The names are quoted as C strings."""
    quoted = dict.fromkeys(_LINE_MARKER.findall(preprocessed))
    names = (os.fsdecode(each.decode("unicode_escape").encode("latin-1")) for each in quoted)
    return [file for name in names if (file := folder / name).is_file()]


def _digest_of_all(files: Iterable[Path]) -> str:
    digests = {
        (_system_digest if toolchain.is_system_header(str(f)) else digest_of)(f) for f in files
    }
    return hashlib.sha256("".join(sorted(digests)).encode()).hexdigest()


_system_digest = cache(digest_of)
