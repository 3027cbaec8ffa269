"""Each source's own flags, from a compilation database and from `file_flags`."""

import os
import platform
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from opwitness.kernels_c import compile_commands
from opwitness.kernels_c.compile_commands import CompileCommands
from opwitness.kernels_c.options import BuildOptions

_ARCH_IN_A_NAME = re.compile(r"aarch64|^arm(?=[-v])|x86_64")


class SourceFlags(NamedTuple):
    before: dict[Path, tuple[str, ...]]  # From the database. The configured flags override them.
    after: dict[Path, tuple[str, ...]]
    compiler: str = ""  # The one that the database's flags are for, if that is not the usual one.


def source_flags(options: BuildOptions, sources: Sequence[Path], home: Path) -> SourceFlags:
    originals = {each: options.original(each) for each in sources}
    after = options.own_flags(sources)
    if not (database := _database(options, list(originals.values()), home)):
        return SourceFlags(dict.fromkeys(sources, ()), after)
    before, compilers = {}, set()
    for source, original in originals.items():
        model = database.model_for(original, originals.values())
        compilers.add(compiler := Path(database.compiler_of(model)).name)
        named = _ARCH_IN_A_NAME.search(compiler)
        # One processor's flags mean nothing to another's compiler.
        is_same = (named[0] if named else platform.machine()) == (
            options.arch or platform.machine()
        )
        flags = database.flags_of(model)
        before[source] = tuple(each for each in flags if is_same or not each.startswith("-m"))
    is_for_clang = any("clang" in each for each in compilers) and shutil.which("clang")
    is_chosen = options.arch or os.environ.get("CC")
    return SourceFlags(before, after, "clang" if is_for_clang and not is_chosen else "")


def _database(options: BuildOptions, sources: Sequence[Path], home: Path) -> CompileCommands | None:
    """The configured one. Where no flag is configured, one in a usual place that lists a source."""
    if not sources or options.compile_commands == "":
        return None
    if options.compile_commands:
        path = Path(options.compile_commands)
        return CompileCommands(path / compile_commands.NAME if path.is_dir() else path)
    if options.include or options.defines or options.flags or options.file_flags:
        return None
    for folder in dict.fromkeys((Path(options.home or "."), home)):
        for path in (folder / compile_commands.NAME, folder / "build" / compile_commands.NAME):
            database = CompileCommands(path.absolute()) if path.is_file() else None
            if database and any(map(database.lists, sources)):
                if not options.scratch:
                    print(f"taking each file's flags from {os.path.relpath(path)}", file=sys.stderr)
                return database
    return None
