"""The end of a run at a terminal. It fits a screen, and the reports have the rest."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.console import Console
from rich.text import Text

from opwitness.model.paths import path_of
from opwitness.model.run import Entry, Fixed, Run
from opwitness.model.tally import Tally
from opwitness.reports import contracts, words
from opwitness.reports.formats.terminal import group_lines, headline
from opwitness.reports.outcome import outcome_sentence, priority_counts
from opwitness.reports.words import plural, printable

_MOST_LINES = 36
_MOST_WITNESS_LINES, _MOST_HEADLINES, _MOST_OF_HISTORY = 5, 5, 3
_MOST_OPS_IN_A_TABLE, _MOST_NAMES, _MOST_LEARNED_LINES = 4, 5, 10
_MOST_CONTRACT_LINES, _CONTRACT_LINES_BESIDE_DEFECTS = 20, 6
_BLANK = Text()


def print_run(out: Console, run: Run, folder: Path, *, notes: bool) -> None:
    style = "bold red" if run.is_blocked else "bold green" if run.has_passed else "bold"
    head = [Text(outcome_sentence(run), style)]
    tail = [*_history(run), _BLANK, *_in_references(run), *_pytorchs_own(run), *_coverage(run)]
    tail.append(Text(printable(f"Report: {folder / 'report.html'} and {folder / 'report.md'}")))
    groups = words.grouped(entry for entry in run.findings if entry.under_test)
    for line in (*head, *_worst(groups, folder, _MOST_LINES - len(head) - len(tail)), *tail):
        out.print(line)
    for op, tally in run.ops.items():
        if notes and (rules := ", ".join(tally.fake_accepts)):
            out.print(f"Note: the fake kernel of {op} accepts calls that break {rules}.")


def _worst(groups: Sequence[list[Entry]], folder: Path, room: int) -> list[Text]:
    """The worst defects in full for as long as there is room, and the next few in a line each."""
    lines: list[Text] = []
    shown = 0
    for group in groups:
        block = [_BLANK, *group_lines(group, folder, _MOST_WITNESS_LINES)]
        later = len(groups) - shown - 1
        reserved = later and min(later, _MOST_HEADLINES) + 2
        if shown and len(lines) + len(block) + reserved > room:
            break
        lines, shown = lines + block, shown + 1
    if rest := groups[shown:]:
        listed = rest[: max(room - len(lines) - 2, 0)]
        lines += [_BLANK, *(headline(group[0]) for group in listed)]
        if unlisted := rest[len(listed) :]:
            counts = priority_counts(unlisted)
            lines.append(Text(f"The report has {plural(len(unlisted), 'more defect')} ({counts})."))
    return lines


def _history(run: Run) -> Iterator[Text]:
    most = 1 if run.fixed and run.allowed and run.still_open else _MOST_OF_HISTORY  # To fit.
    defects: Sequence[Fixed]
    for heading, defects, style in (
        ("Fixed", run.fixed, "green"),
        (words.NOW_ALLOWED.capitalize(), run.allowed, "cyan"),
        ("Still open", sorted(run.still_open, key=lambda each: not each.blocking), "yellow"),
    ):
        yield from [_BLANK] if defects else []
        for each in defects[:most]:
            yield Text(f"{heading}: {words.history_line(each)}", style)
        if (more := len(defects) - most) > 0:
            yield Text(f"{heading}: {more:,} more, in the report.", style)


def _in_references(run: Run) -> Iterator[Text]:
    if groups := words.grouped(entry for entry in run.findings if entry.in_reference):
        first = groups[0][0]
        yield Text(f"Your reference has {plural(len(groups), 'defect')}. That does not block.")
        yield Text(f"  {words.title(first)} {printable(first.detail)}")


def _pytorchs_own(run: Run) -> Iterator[Text]:
    others = (entry for entry in run.findings if not (entry.under_test or entry.in_reference))
    if groups := words.grouped(others):
        new = sum(group[0].status == "new" for group in groups)
        counts = f"{plural(len(groups), 'defect')}, {new or 'none'} of them new"
        # Decompositions run only where PyTorch is under test, and block unless nothing uses them.
        is_unused = all(path_of(entry).is_composite for group in groups for entry in group)
        subject = "Decompositions in no default table have" if is_unused else "PyTorch itself has"
        yield Text(f"{subject} {counts}. They do not block, and are in the report.")


def _coverage(run: Run) -> Iterator[Text]:
    if len(learned := words.learned_lines(run)) > _MOST_LEARNED_LINES:
        learned = ["The report says what was learned from the examples, and what was held fixed."]
    yield from map(Text, learned)
    if len(run.ops) <= _MOST_OPS_IN_A_TABLE:
        yield from _table(run.ops)
    elif idle := [op for op, tally in run.ops.items() if not tally.compared]:
        names = ", ".join(idle[:_MOST_NAMES]) + (", ..." if len(idle) > _MOST_NAMES else "")
        yield Text(f"In {plural(len(idle), 'op')}, nothing was compared: {names}", "bold red")
    has_defects = any(entry.under_test for entry in run.findings)
    room = _CONTRACT_LINES_BESIDE_DEFECTS if has_defects else _MOST_CONTRACT_LINES
    if len(excused := contracts.summary_lines(run)) > room:
        excused = ["The report says what each contract excused, and how much of it was used."]
    yield from map(Text, excused)
    cases = words.cases_and_structures(run.ops.values())
    how = (
        f"{cases} on {printable(run.target_on_device)} in {run.seconds:.1f} s with seed {run.seed}."
    )
    yield Text(f"{how} {words.checker_sentence(run.checker)}")
    for sentences in (words.caveats(run).strip(), words.reach(run), words.run_verdict(run)):
        yield from [Text(sentences)] if sentences else []


def _table(tallies: dict[str, Tally]) -> Iterator[Text]:
    width = max(map(len, tallies))
    columns = ("cases", "compared", "failed", "unjudged", "structures", "illegal", "unsupported")
    yield Text("op".ljust(width) + "".join(f"  {column:>8}" for column in columns), "bold")
    for op, tally in tallies.items():
        counts = tally.cases, tally.compared, tally.failed, sum(tally.unjudged.values())
        rest = tally.structures, sum(tally.rules.values()), tally.unsupported
        cells = zip(columns, (*counts, *rest), strict=True)
        line = op.ljust(width) + "".join(f"  {n:>{max(len(name), 8)},}" for name, n in cells)
        yield Text(line) if tally.compared else Text(f"{line}  nothing was compared", "bold red")
