"""What the first release wrote of a defect in its witness's note, as its records lack `shows`."""

import math
import re

from opwitness.model.error_size import FAR
from opwitness.model.expectation import Expectation
from opwitness.model.kinds import kind_of
from opwitness.model.problem import Problem

_NUMBER = r"(-?(?:\d[\d.e+-]*|inf|nan))"
_VALUES = re.compile(rf" is {_NUMBER}; (?:expected|contiguous float64 gives) {_NUMBER};")


def is_shrunk_witness(note: str, entry: Expectation) -> bool:
    return _is_about(note, entry) and "not fully shrunk" not in note


def change_in(note: str, entry: Expectation, problem: Problem) -> str | None:
    """How a problem of the record's path and kind is not the recorded one, if it is not."""
    if entry.shows:
        return entry.shows.change_in(problem)
    if not kind_of(entry).depends_on_payload:
        return None
    if not (_is_about(note, entry) and (found := _VALUES.search(note))):
        return None
    try:
        before = _relative_error(_number(found[1]), _number(found[2]))
    except ValueError:
        return None
    now = _relative_error(problem.assertion.got, problem.assertion.expected)
    # A gross error may come of stray memory, and so differ from run to run.
    is_worse = 0 < before * FAR < min(1, now)
    return f"was less wrong: {found[1]} for {found[2]}" if is_worse else None


def is_record_of(note: str, entry: Expectation, problem: Problem) -> bool:
    return entry.matches(problem.symptom) and not change_in(note, entry, problem)


def _is_about(note: str, entry: Expectation) -> bool:
    return note.startswith(f"{entry.path} {entry.kind} on ")


def _number(text: str) -> float:
    """Parse a number. An integer stays one, since a float would round it."""
    return int(text) if text.lstrip("-").isdigit() else float(text)


def _relative_error(got: float, expected: float) -> float:
    error = abs(got - expected) / max(abs(got), abs(expected), 1)
    return error if math.isfinite(error) else 1.0
