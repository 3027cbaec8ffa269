"""The formats in which a run or a gate is reported.

A new format for runs is a module with `write(run, files)`, and a line in `FORMATS`. The command
line reads the table for `--help`, so a format's module is imported only when it is used.
"""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from opwitness.model.run import Run
    from opwitness.reports.formats.run_files import RunFiles


class Format(NamedTuple):
    module: str
    file: str | None = None  # Its name in a run's folder, if every run ends by writing it.
    suffixes: tuple[str, ...] = ()  # Those of `--out` that choose it.

    def write(self, run: "Run", files: "RunFiles") -> str:
        return str(importlib.import_module(f"{__name__}.{self.module}").write(run, files))


FORMATS = {
    "markdown": Format("markdown", "report.md"),
    "html": Format("html", "report.html", (".html", ".htm")),
    "json": Format("json", suffixes=(".json",)),
}


def format_for(file: Path | None) -> str:
    """The name of the format that a file's suffix asks for. Markdown is the default."""
    suffix = file.suffix.lower() if file else ""
    return next((name for name, each in FORMATS.items() if suffix in each.suffixes), "markdown")
