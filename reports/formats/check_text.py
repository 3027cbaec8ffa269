"""What `opwitness.check` says, as plain text."""

from collections.abc import Iterator, Sequence

from opwitness.errors import listing
from opwitness.model.finding import Finding
from opwitness.model.run import Run
from opwitness.model.tally import Tally
from opwitness.reports import contracts, words
from opwitness.reports.formats.terminal import group_lines
from opwitness.reports.repro.python_literals import Literals

_MOST_CHARACTERS_TO_PASTE = 1500


def defects(run: Run, findings: Sequence[Finding]) -> str:
    """Each defect with its witness, and the first one's arguments as Python."""
    groups = words.grouped(entry for entry in run.findings if entry.blocking)
    blocks = ["\n".join(map(str, group_lines(group, None))) for group in groups]
    first = findings[0]
    source = Literals(first.schema, is_brief=True).assignments(first.case.calls[first.problem.call])
    if len(source) <= _MOST_CHARACTERS_TO_PASTE:
        blocks.append(f"The first witness's tensors:\n{source.rstrip()}")
    return "\n\n".join(blocks)


def summary(run: Run) -> str:
    ((op, tally),) = run.ops.items()
    cases = words.cases_and_structures([tally])
    cases += f" on {run.device}" if run.device else ""
    lines = [f"{op}: {cases} in {run.seconds:.1f} s with seed {run.seed}.{words.caveats(run)}"]
    lines += [*_declined(tally), *words.learned_lines(run), *contracts.summary_lines(run)]
    for group in words.grouped(entry for entry in run.findings if entry.in_reference):
        lines += ["The reference itself has a defect:", *map(str, group_lines(group, None))]
    return "\n".join(lines)


def _declined(tally: Tally) -> Iterator[str]:
    """The cases that the kernel declined, and the dtypes and layouts of which it took none."""
    if count := sum(each.refused for each in tally.support.values()):
        cells = [key for key, each in tally.support.items() if each.refused and not each.works]
        among = f", among them all in {listing(cells)}" if cells else ""
        yield f"The kernel declined {words.plural(count, 'case')}{among}."


def why_idle(tally: Tally) -> str:
    if tally.unjudged:
        return max(tally.unjudged, key=tally.unjudged.__getitem__)
    is_declined = any(each.refused for each in tally.support.values())
    return "the kernel declined every case" if is_declined else "no legal case was run"
