"""Reads the files that a run's findings name, for a report to show."""

import os
from collections.abc import Sequence
from pathlib import Path

from opwitness.model.run import Run
from opwitness.reports.formats.sharing import Redactor
from opwitness.reports.repro.project import PLACES, SUPPORT

_MOST_FILE_BYTES = 1 << 20


class RunFiles:
    def __init__(self, home: Path, folders: Sequence[Path] = ()) -> None:
        """The run's paths are relative to `home`. Only files in `folders`, or `home`, are read."""
        self._home = home
        self._folders = tuple(f"{folder.resolve()}{os.sep}" for folder in folders or [home])

    def read(self, name: str | None, most_bytes: int = _MOST_FILE_BYTES) -> str | None:
        try:
            path = (self._home / (name or "")).resolve()
            is_fit = str(path).startswith(self._folders) and path.stat().st_size <= most_bytes
            return path.read_text(errors="replace") if is_fit and path.is_file() else None
        except (OSError, ValueError):
            return None

    def redactor(self, run: Run) -> Redactor:
        repros = (self.read(entry.repro) or "" for entry in run.findings)
        homes = {Path(entry.case).parent.parent.parent for entry in run.findings}
        projects = (self.read(str(home / SUPPORT / PLACES)) or "" for home in homes)
        places = [place for text in projects for place in text.splitlines()]
        return Redactor(repros, [run.target.partition(":")[2], *places])
