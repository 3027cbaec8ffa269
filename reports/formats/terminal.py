"""Results for a person at a terminal."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.console import Console
from rich.text import Text

from opwitness.errors import listing
from opwitness.model.expectation import Platform
from opwitness.model.gate_result import CaseResult
from opwitness.model.mutation import Score
from opwitness.model.run import Entry
from opwitness.reports import contracts, words
from opwitness.reports.words import plural, printable

_STATUS_STYLES = {
    "failed": "bold red",
    "unreadable": "bold red",
    "tolerated": "yellow",
    "fixed": "green",
}
_MOST_ALIKE = 3


def console(*, stderr: bool = False) -> Console:
    """Prints text as it is: nothing in a kernel's message is markup, and paths are not wrapped."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def headline(entry: Entry) -> Text:
    style = "bold red" if entry.blocking else "bold yellow"
    status = Text(f"  {entry.id}, {words.marks(entry)}, {entry.priority} priority", "dim")
    return Text.assemble((f"{entry.culprit} {entry.kind}", style), f" in {entry.op}", status)


def group_lines(
    group: Sequence[Entry], folder: Path | None, most: int | None = None
) -> Iterator[Text]:
    """A defect's first finding in full, with at most `most` lines of its witness."""
    first, *others = group
    yield headline(first)
    said = [first.detail, first.trigger, *first.diagnosis]
    said += [f"{words.worst_heading(first).lower()}: {first.worst.detail}"] if first.worst else []
    yield from (Text(f"  {printable(line)}") for line in said)
    yield Text(f"  {first.priority}: {first.priority_reason}", "dim")
    witness = first.witness.splitlines()
    if most and len(witness) > most:
        witness[most - 1 :] = [f"and {len(witness) - most + 1} more lines"]
    yield from (Text(f"    {line}", "cyan") for line in witness)
    if folder:
        yield Text(f"  {printable(str(folder / (first.repro or first.case)))}", "dim")
    if offer := contracts.offer_lines(first):
        yield Text(f"  {contracts.OFFER_HEADING}:", "dim")
        yield from (Text(f"    {line}", "green") for line in offer)
    if others:
        named = [f"{each.op} ({each.id}, {words.marks(each)})" for each in others]
        if most and len(named) > _MOST_ALIKE:
            named[_MOST_ALIKE - 1 :] = [f"{len(named) - _MOST_ALIKE + 1} more"]
        yield Text(f"  also in {listing(named)}", "dim")


def print_findings(out: Console, entries: Sequence[Entry], folder: Path) -> None:
    for title, groups in words.sections(entries):
        out.print(f"\n{title}", style="bold underline")
        for group in groups:
            out.print("", *group_lines(group, folder), sep="\n")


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
    out.print(printable(f"Target: {environment.subject}. {checker}"))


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
