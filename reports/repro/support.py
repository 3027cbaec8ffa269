"""The files that all of a run's repros share."""

from pathlib import Path

from opwitness.model.origin import COrigin
from opwitness.reports.repro import project
from opwitness.reports.repro.common import ReproContext


def support_files(context: ReproContext, run_folder: Path) -> dict[str, str]:
    """Each file's text, by its path from the run's folder."""
    needs_headers = isinstance(context.origin, COrigin) or context.extension
    files = project.headers() if needs_headers else {}
    files[project.PLACES] = context.project.places(run_folder)
    return {f"{project.SUPPORT}/{name}": text for name, text in files.items()}
