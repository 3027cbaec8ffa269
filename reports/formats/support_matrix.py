"""The support matrix: what a run showed of each op, for each dtype with each layout."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from opwitness.model.dtypes import DTYPES
from opwitness.model.run import Run
from opwitness.model.support import CHANNELS_LAST, LAYOUTS, cells_of
from opwitness.model.tally import Support, Tally

State = Literal["works", "wrong", "flagged", "refused", "illegal", "untried"]

ABOUT = "By the dtype of the first tensor, and by the layout of any."
MEANINGS: dict[State, str] = {
    "works": "compared, and never wrong",
    "wrong": "the code under test failed a legal call",
    "flagged": "another finding: on an illegal call, in PyTorch itself, or still open",
    "refused": "always declined cleanly",
    "illegal": "illegal: the op's rules or eager refuse it",
    "untried": "not tried",
}


class Cell(NamedTuple):
    state: State
    counts: Support
    findings: list[str]  # Their ids.


def matrix(run: Run) -> dict[str, dict[str, Cell]]:
    """For each op, every cell by its key, in the order of `DTYPES` and then of `LAYOUTS`."""
    # By op, cell and id: whether the finding is of a legal call to the code under test.
    marked: dict[str, dict[str, dict[str, bool]]] = {op: {} for op in run.ops}
    for entry in run.findings:
        # A trigger may name layouts that the target cannot be given, so only tried cells count.
        by_route = (cells_of(entry.features, entry.extent, route) for route in entry.routes)
        named = {key for cells in by_route for key in cells}
        tried = run.ops[entry.op].support if entry.op in run.ops else {}
        for key in entry.cells | named.intersection(tried):
            ids = marked.setdefault(entry.op, {}).setdefault(key, {})
            ids[entry.id] = entry.under_test and not entry.rule
    for defect in run.still_open:
        for key in defect.cells if defect.op in marked else ():
            marked[defect.op].setdefault(key, {})[defect.id] = False
    return {op: _row(run.ops.get(op) or Tally(), found) for op, found in marked.items()}


def _row(tally: Tally, found: Mapping[str, Mapping[str, bool]]) -> dict[str, Cell]:
    illegal = set(tally.illegal)
    # One legal call outweighs any number of refusals.
    for key, counts in tally.support.items():
        if counts.works or counts.wrong:
            illegal.difference_update(key.split(" "))
    illegal.difference_update(*(key.split(" ") for key, ids in found.items() if any(ids.values())))
    if {"4", "5"}.intersection(tally.reached("rank")):
        illegal.discard(CHANNELS_LAST)
    row = {}
    for dtype in DTYPES:
        for layout in LAYOUTS:
            key = f"{dtype} {layout}"
            counts, ids = tally.support.get(key, Support()), found.get(key, {})
            state = _state(counts, ids, is_illegal=dtype in illegal or layout in illegal)
            row[key] = Cell(state, counts, list(ids))
    return row


def _state(counts: Support, findings: Mapping[str, bool], *, is_illegal: bool) -> State:
    if counts.wrong or any(findings.values()):
        return "wrong"
    if findings:
        return "flagged"
    if counts.works or counts.refused:
        return "works" if counts.works else "refused"
    return "illegal" if is_illegal else "untried"
