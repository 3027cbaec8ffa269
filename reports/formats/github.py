"""The gate's results for GitHub Actions: annotations, and the step's summary."""

from collections import Counter
from collections.abc import Iterator, Sequence

from opwitness.model.expectation import Platform
from opwitness.model.gate_result import CaseResult
from opwitness.reports.formats.markdown import code, text
from opwitness.reports.words import checker_sentence, describe_result, gate_counts, printable

_LEVELS = {
    "failed": "error",
    "unreadable": "error",
    "tolerated": "warning",
    "fixed": "notice",
    "skipped": "notice",
}
# GitHub drops a summary of more than 1 MiB, and a step's annotations past ten of each level.
_MOST_ROWS, _MOST_CHARACTERS, _MOST_BYTES = 200, 400, 900_000
_MOST_ANNOTATIONS = 10


def _notable(results: Sequence[CaseResult], strict: bool) -> list[CaseResult]:
    notable = [r for r in results if r.status in _LEVELS and (strict or r.status != "skipped")]
    return sorted(notable, key=lambda result: _LEVELS[result.status] != "error")


def annotations(results: Sequence[CaseResult], *, strict: bool) -> Iterator[str]:
    counts: Counter[str] = Counter()
    for result in _notable(results, strict):
        counts[level := "error" if result.fails(strict=strict) else _LEVELS[result.status]] += 1
        if counts[level] <= _MOST_ANNOTATIONS:
            file = _escaped(printable(str(result.path))).replace(":", "%3A").replace(",", "%2C")
            message = _escaped("\n".join(describe_result(result)))
            yield f"::{level} file={file},title=opwitness%3A {result.status}::{message}"
    if more := sum(max(count - _MOST_ANNOTATIONS, 0) for count in counts.values()):
        yield f"::warning title=opwitness::And {more} more, in the step's summary."


def _escaped(value: str) -> str:
    return value.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def step_summary(results: Sequence[CaseResult], environment: Platform, *, strict: bool) -> str:
    notable, rows, size = _notable(results, strict), [], 0
    for result in notable[:_MOST_ROWS]:
        why = text("; ".join(describe_result(result))[:_MOST_CHARACTERS])
        row = f"| {result.status} | {code(str(result.path)[-_MOST_CHARACTERS:])} | {why} |"
        if (size := size + len(row.encode())) < _MOST_BYTES:
            rows.append(row)
    lines = [f"### opwitness gate on {code(environment.subject)}", ""]
    lines += [f"{gate_counts(results)} {text(checker_sentence(environment.checker))}", ""]
    lines += ["| | case | why |", "|---|---|---|", *rows] if rows else []
    if more := len(notable) - len(rows):
        lines += ["", f"And {more} more, in the log."]
    return "\n".join(lines) + "\n"
