"""How a user's C target is built: the `c` table of the configuration."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple


class Scratch(NamedTuple):
    """Folders for a throwaway build of copied sources, such as a mutant's."""

    folder: Path  # Receives the outputs that are not in the cache already.
    origin: Path  # Where the sources were copied from, and their relative includes lie.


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

    @property
    def sanitizer_flags(self) -> list[str]:
        """The flags that turn a sanitizer's checks on or off."""
        return [each for each in self.flags if each.startswith(("-fsanitize", "-fno-sanitize"))]

    def flags_for(self, *, is_cpp: bool) -> list[str]:
        """The compiler's flags for C or for C++. A `-std` goes only to its own language."""
        flags = [f for f in self.flags if not f.startswith("-std=") or ("++" in f) == is_cpp]
        return [*(f"-I{each}" for each in self.include), *(f"-D{d}" for d in self.defines), *flags]


DEFAULTS = BuildOptions()
