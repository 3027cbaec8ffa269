"""What an extension's library holds, as plain data."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from opwitness.kernels_c.source_files import SourceFiles
from opwitness.oracles.pytorch.registrations import Registered


@dataclass(frozen=True)
class Binaries:
    """The files that a process loads in order to run an extension."""

    harness: Path  # For sources, it holds the extension too.
    extension: Path
    runtimes: tuple[Path, ...]
    files: SourceFiles = field(compare=False)

    @property
    def is_prebuilt(self) -> bool:
        return self.extension != self.harness


class PythonModule(NamedTuple):
    name: str
    functions: tuple[str, ...]
    constants: dict[str, object]


class Contents(NamedTuple):
    ops: tuple[Registered, ...]  # Its own.
    replaced: tuple[str, ...]  # Torch's ops for which it has a CPU kernel.
    module: PythonModule | None
