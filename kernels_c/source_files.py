"""The user's files in a build: which one a compiler's name stands for, and what reports call it."""

import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from opwitness.errors import printable
from opwitness.kernels_c.toolchain import in_real_folder


class SourceFiles:
    """The sources that were compiled in the folder `home`, and the files that they include."""

    def __init__(self, home: Path = Path("/"), files: Iterable[Path] = ()) -> None:
        self._home = home
        namesakes = defaultdict(set)
        for file in files:
            namesakes[file.name].add(file)
        # Each file's name, after as many folders as tell it from the others.
        self.names = {
            file: _shortest_name(file, alike - {file})
            for alike in namesakes.values()
            for file in alike
        }
        self._found: dict[str, Path | None] = {}

    def find(self, recorded: str) -> Path | None:
        """The file that `__FILE__` or the debug information means, if it is one of these."""
        if recorded not in self._found:
            # A cached object may come from a copy of `home`. What follows "/./" is relative to it.
            paths = (recorded, recorded.partition("/./")[2] or recorded)
            files = (in_real_folder(self._home / path) for path in paths)
            self._found[recorded] = next((file for file in files if file in self.names), None)
        return self._found[recorded]


def _shortest_name(file: Path, others: set[Path]) -> str:
    depth = 1
    while any(other.parts[-depth:] == file.parts[-depth:] for other in others):
        depth += 1
    return as_one_line(str(Path(*file.parts[-depth:])))


def as_one_line(name: str) -> str:
    """A file's name as valid text, with no line break."""
    return printable(os.fsencode(name).decode(errors="backslashreplace"))
