"""A run as JSON, in the form of a run's own run.json."""

from opwitness.model.run import Run, format_json
from opwitness.reports.formats.run_files import RunFiles


def write(run: Run, files: RunFiles) -> str:
    return format_json(run)
