"""How a user's C target is built: the `c` table of the configuration."""

import glob
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from opwitness.errors import OpwitnessError


class Scratch(NamedTuple):
    """Folders for a throwaway build of copied sources, such as a mutant's."""

    folder: Path  # Receives the outputs that are not in the cache already.
    origin: Path  # Where the sources were copied from, and their relative includes lie.


class FileFlags(NamedTuple):
    """Flags for the sources that match a glob."""

    folder: str  # What the pattern is relative to.
    pattern: str
    flags: tuple[str, ...]

    def files(self) -> set[Path]:
        names = glob.glob(self.pattern, root_dir=self.folder, recursive=True)  # noqa: PTH207 (it may be absolute)
        paths = (Path(self.folder, name).resolve() for name in names)
        # As in `sources`, a folder stands for the files in it.
        files = {
            f.resolve() for path in paths for f in (path.iterdir() if path.is_dir() else [path])
        }
        if not files:
            raise OpwitnessError(f"c.file_flags: {self.pattern!r} matches no file in {self.folder}")
        return files


@dataclass(frozen=True)
class BuildOptions:
    """The compiler, sources and flags of a build. Every path is absolute."""

    compiler: str = ""
    sources: tuple[str, ...] = ()  # Built besides those that the target names.
    include: tuple[str, ...] = ()
    defines: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    link: tuple[str, ...] = ()  # Libraries, and flags for the linker.
    scratch: Scratch | None = None
    file_flags: tuple[FileFlags, ...] = ()
    compile_commands: str | None = None  # Empty for none, and `None` to look for one.
    home: str = ""  # The configuration's folder.
    arch: str = ""  # Empty for the host's.
    runner: tuple[str, ...] = ()  # In place of the emulator's command.
    by_arch: tuple["BuildOptions", ...] = ()  # Those of each architecture that has its own table.

    def for_arch(self, arch: str) -> "BuildOptions":
        own = next((each for each in self.by_arch if each.arch == arch), self)
        return replace(own, arch=arch, by_arch=())

    @property
    def sanitizer_flags(self) -> list[str]:
        """The flags that turn a sanitizer's checks on or off."""
        return [each for each in self.flags if each.startswith(("-fsanitize", "-fno-sanitize"))]

    def own_flags(self, sources: Sequence[Path]) -> dict[Path, tuple[str, ...]]:
        """Each source's flags from `file_flags`. A copy has those of its original."""
        matches = [(each.files(), each.flags) for each in self.file_flags] if sources else []
        return {
            source: tuple(
                f for files, flags in matches if self.original(source) in files for f in flags
            )
            for source in sources
        }

    def original(self, source: Path) -> Path:
        if self.scratch and source.is_relative_to(self.scratch.folder.resolve()):
            return self.scratch.origin / source.name
        return source

    def flags_for(
        self, *, is_cpp: bool, before: Sequence[str] = (), own: Sequence[str] = ()
    ) -> list[str]:
        """The flags for C or C++, and then a file's `own`. A `-std` goes only to its language."""
        includes, defines = (f"-I{each}" for each in self.include), (f"-D{d}" for d in self.defines)
        flags = (*includes, *before, *defines, *self.flags, *own)
        return [f for f in flags if not f.startswith("-std=") or ("++" in f) == is_cpp]


DEFAULTS = BuildOptions()
