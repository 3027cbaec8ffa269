"""Results for a person at a terminal."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.text import Text

from opwitness.model.expectation import Platform
from opwitness.model.gate_result import CaseResult
from opwitness.model.mutation import Score
from opwitness.model.run import Entry, Run
from opwitness.model.tally import Tally
from opwitness.reports import words
from opwitness.reports.words import plural, printable

_STATUS_STYLES = {"failed": "bold red", "unreadable": "bold red", "fixed": "green"}


def console(*, stderr: bool = False) -> Console:
    """Prints text as it is: nothing in a kernel's message is markup, and paths are not wrapped."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def headline(entry: Entry) -> Text:
    style = "bold red" if entry.blocking else "bold yellow"
    status = Text(f"  {entry.id}, {words.marks(entry)}", "dim")
    return Text.assemble((f"{entry.path} {entry.kind}", style), f" in {entry.op}", status)


def print_findings(out: Console, entries: Sequence[Entry], folder: Path) -> None:
    for title, groups in words.sections(entries):
        out.print(f"\n{title}", style="bold underline")
        for first, *others in groups:
            out.print()
            out.print(headline(first))
            for line in (first.detail, first.trigger, *first.diagnosis):
                out.print(f"  {printable(line)}")
            for line in first.witness.splitlines():
                out.print(f"    {line}", style="cyan")
            out.print(f"  {printable(str(folder / (first.repro or first.case)))}", style="dim")
            for other in others:
                out.print(f"  also in {other.op}  {other.id}, {words.marks(other)}", style="dim")


def print_run(out: Console, run: Run, folder: Path, *, notes: bool) -> None:
    print_findings(out, run.findings, folder)
    if run.fixed:
        out.print("\nFixed\n", style="bold underline")
        out.print("\n".join(map(words.history_line, run.fixed)), style="green")
    if run.still_open:
        out.print("\nStill open\n", style="bold underline")
        out.print("\n".join(map(words.history_line, run.still_open)), style="yellow")
    out.print()
    _print_counts(out, run.ops)
    for op, tally in run.ops.items():
        if notes and (rules := ", ".join(tally.fake_accepts)):
            out.print(f"\nNote: the fake kernel of {op} accepts calls that break {rules}.")
    cases = words.cases_and_structures(run.ops.values())
    target = printable(run.target)
    how = f"{cases} on {target} in {run.seconds:.1f} s with seed {run.seed}."
    out.print(f"\n{how} {words.checker_sentence(run.checker)}{words.caveats(run)}")
    if reach := words.reach(run):
        out.print(reach)
    out.print(words.run_verdict(run), style="bold")
    out.print(printable(f"Report: {folder / 'report.html'} and {folder / 'report.md'}"))


def _print_counts(out: Console, tallies: dict[str, Tally]) -> None:
    width = max(map(len, tallies))
    columns = ("cases", "compared", "unjudged", "structures", "illegal", "unsupported")
    out.print("op".ljust(width) + "".join(f"{column:>12}" for column in columns), style="bold")
    for op, tally in tallies.items():
        unjudged, illegal = sum(tally.unjudged.values()), sum(tally.rules.values())
        counts = tally.cases, tally.compared, unjudged, tally.structures, illegal, tally.unsupported
        line = op.ljust(width) + "".join(f"{count:>12,}" for count in counts)
        if tally.compared:
            out.print(line)
        else:
            out.print(f"{line}  nothing was compared", style="bold red")


def print_gate(
    out: Console, results: Sequence[CaseResult], environment: Platform, *, strict: bool
) -> None:
    for result in results:
        is_notable = result.remark or result.fails(strict=strict)
        if style := _STATUS_STYLES.get(result.status, "bold" if is_notable else ""):
            label = "NOT RUN" if result.status == "skipped" else result.status.upper()
            out.print(Text.assemble((label, style), " ", printable(str(result.path))))
            for line in words.describe_result(result):
                out.print(f"  {line}")
    if any(result.fixed for result in results):
        out.print("`opwitness corpus promote` turns fixed defects into regression cases.")
    for reason, count in Counter(r.skipped for r in results if r.status == "skipped").items():
        out.print(printable(f"Skipped {plural(count, 'case')}: {reason}."), style="dim")
    if unjudged := sum(r.status == "passed" and r.conclusion[0] != "passed" for r in results):
        sentence = f"The values of {plural(unjudged, 'case')} could not be judged; --json says why."
        out.print(sentence, style="dim")
    if vague := sum(r.has_known_defect and not all(e.shows for e in r.excuses) for r in results):
        sentence = f"The records of {plural(vague, 'case')} state only a path and a kind."
        out.print(f"{sentence} `opwitness corpus pin` makes them exact.", style="dim")
    print_target(out, environment)
    out.print(words.gate_counts(results), style="bold")


def print_target(out: Console, environment: Platform) -> None:
    checker = words.checker_sentence(environment.checker)
    out.print(printable(f"Target: {environment.target}. {checker}"))


def print_mutants(out: Console, scores: Sequence[Score]) -> None:
    for score in sorted(scores, key=lambda each: each.place):
        if score.caught_by != "corpus":
            fate = f"only the search found it: {score.detail}" if score.caught_by else "survived"
            out.print(printable(f"{score.place}  {score.kind}; {fate}"), style="bold")
            out.print(printable(f"  - {score.before}"), style="red")
            out.print(printable(f"  + {score.after}"), style="green")
    counts = Counter(score.caught_by for score in scores)
    searched = f", and the search {counts['search']} more" if counts["search"] else ""
    out.print(
        f"The corpus caught {counts['corpus']} of {plural(len(scores), 'mutant')}{searched}. "
        f"{counts[None]} survived; some of those may behave just as the original does.",
        style="bold",
    )
