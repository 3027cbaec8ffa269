"""A finding as the text of a bug report."""

from opwitness.model.finding import Finding
from opwitness.model.run import Entry
from opwitness.reports import words
from opwitness.reports.repro.common import ReproContext
from opwitness.reports.repro.python import python_repro


def issue_text(finding: Finding, entry: Entry, context: ReproContext) -> str:
    versions = ", ".join(f"{k} {v}" for k, v in context.environment.versions.items())
    repro = python_repro(finding, context)
    return f"# {words.title(entry)}\n\n```python\n{repro}```\n\n{entry.detail}\n\n{versions}\n"
