"""The gate's results for GitHub Actions: annotations, and the step's summary."""

from collections.abc import Iterator, Sequence

from opwitness.model.gate_result import CaseResult
from opwitness.reports.markdown import code, text
from opwitness.reports.words import describe_result, gate_counts, printable

_LEVELS = {"failed": "error", "unreadable": "error", "fixed": "notice"}
# GitHub drops a summary of more than 1 MiB.
_MOST_ROWS, _MOST_CHARACTERS = 200, 400


def annotations(results: Sequence[CaseResult], *, strict: bool) -> Iterator[str]:
    for result in results:
        if level := _LEVELS.get(result.status):
            file = _escaped(printable(str(result.path))).replace(":", "%3A").replace(",", "%2C")
            message = _escaped("\n".join(describe_result(result)))
            properties = f"file={file},title=opwitness%3A {result.status}"
            yield f"::{'error' if strict else level} {properties}::{message}"


def _escaped(value: str) -> str:
    return value.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def step_summary(results: Sequence[CaseResult], target: str) -> str:
    notable = [result for result in results if result.status in _LEVELS]
    notable.sort(key=lambda result: result.status == "fixed")
    lines = [f"### opwitness gate on {code(target)}", "", gate_counts(results), ""]
    lines += ["| | case | why |", "|---|---|---|"] * bool(notable)
    for result in notable[:_MOST_ROWS]:
        why = text("; ".join(describe_result(result))[:_MOST_CHARACTERS])
        lines.append(f"| {result.status} | {code(str(result.path)[-_MOST_CHARACTERS:])} | {why} |")
    lines += ["", f"And {len(notable) - _MOST_ROWS} more, in the log."] * (
        len(notable) > _MOST_ROWS
    )
    return "\n".join(lines) + "\n"
