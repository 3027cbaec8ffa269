"""The sentence that says whether the code under test passed."""

from collections import Counter
from collections.abc import Iterable

from opwitness.model.priority import LEVELS
from opwitness.model.run import Entry, Run
from opwitness.reports.words import grouped, plural, printable


def priority_counts(groups: Iterable[list[Entry]]) -> str:
    """As in "2 high, 5 low". A group has the highest priority of its findings."""
    counts = Counter(min(LEVELS.index(each.priority) for each in group) for group in groups)
    return ", ".join(f"{counts[at]:,} {LEVELS[at]}" for at in sorted(counts))


def outcome_sentence(run: Run) -> str:
    subject = printable(f"The kernels under test ({run.target_on_device})")
    own = [entry for entry in run.findings if entry.under_test]
    blocking = grouped(entry for entry in own if entry.blocking)
    if run.is_blocked:
        causes = [f"{_defects(blocking)}"] if blocking else []
        causes += (
            [f"no legal call ran in {plural(len(run.declined), 'op')}"] if run.declined else []
        )
        if count := sum(each.blocking for each in run.still_open):
            causes.append(f"{plural(count, 'earlier defect')} still open")
        return f"{subject} failed: {'; '.join(causes)}."
    if not run.has_passed:
        return f"{subject} have no verdict: {_why_undecided(run)}."
    excused = []
    if minor := grouped(entry for entry in own if entry.status == "new"):
        excused.append(f"{_defects(minor)} below --fail-on {run.fail_on}")
    if known := grouped(entry for entry in own if entry.status == "known"):
        excused.append(plural(len(known), "known defect"))
    if excused:
        return f"{subject} passed, apart from {' and '.join(excused)}."
    compared = sum(bool(tally.compared) for tally in run.ops.values())
    return f"{subject} passed: no defect in {plural(compared, 'op')}."


def _defects(groups: list[list[Entry]]) -> str:
    return f"{plural(len(groups), 'defect')} ({priority_counts(groups)})"


def _why_undecided(run: Run) -> str:
    if not run.complete:
        return "the run was interrupted"
    if run.missing_shards:
        return "some shards are missing"
    if any(tally.lost_chunks for tally in run.ops.values()):
        return "some cases could not run"
    return "nothing was compared"
