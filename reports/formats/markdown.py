"""A run as Markdown, fit for a pull request or a job's summary."""

import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from msgspec.structs import replace

from opwitness.model.dtypes import DTYPES
from opwitness.model.run import Entry, Run
from opwitness.model.support import LAYOUTS
from opwitness.reports import contracts, words
from opwitness.reports.formats import support_matrix
from opwitness.reports.formats.run_files import RunFiles
from opwitness.reports.outcome import outcome_sentence
from opwitness.reports.words import printable

# An underscore within a word is not markup, and entities keep HTML and mentions out.
_MARKUP = re.compile(r"[\\`*\[\]|~#!$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "@": "&commat;"})
_QUOTED = re.compile(r"`([^`]+)`")
_SUPPORT_MARKS: dict[support_matrix.State, str] = {
    "works": "ok",
    "wrong": "**WRONG**",
    "flagged": "**!**",
    "refused": "no",
    "illegal": "n/a",
    "untried": "?",
}


def text(value: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(value).translate(_ENTITIES))


def code(value: str) -> str:
    value = printable(value)
    return f"<code>{text(value)}</code>" if re.search(r"[`|<]", value) else f"`{value}`"


def prose(value: str) -> str:
    """A sentence of ours, in which backticks quote names."""
    parts = _QUOTED.split(value)
    return "".join(code(part) if at % 2 else text(part) for at, part in enumerate(parts))


def fence_for(value: str) -> str:
    """A code fence that nothing in the text can close."""
    longest = max(map(len, re.findall("`+", value)), default=0)
    return "`" * max(longest + 1, 3)


def _block(value: str) -> str:
    fence = fence_for(value)
    return "\n".join([fence, *map(printable, value.splitlines()), fence])


def _row(*cells: str | int) -> str:
    return f"| {' | '.join(each if isinstance(each, str) else f'{each:,}' for each in cells)} |"


def write(run: Run, files: RunFiles) -> str:
    redactor = files.redactor(run)
    findings = list(map(redactor.entry, run.findings))
    hide, compared = redactor.message, run.comparison
    shared = replace(
        run,
        target=redactor.without_paths(run.target),
        findings=findings,
        still_open=[replace(each, reason=hide(each.reason)) for each in run.still_open],
        comparison=compared and replace(compared, baseline=hide(compared.baseline)),
    )
    return "\n\n".join(_paragraphs(shared)) + "\n"


def _paragraphs(run: Run) -> Iterator[str]:
    yield f"# opwitness on {code(run.target_on_device)}"
    yield f"**{text(outcome_sentence(run))}**"
    changes = ", ".join(f"{count:,} {name}" for name, count in words.changes(run).items())
    yield ": ".join(filter(None, (words.run_date(run), changes))) + "."
    if run.comparison:
        yield text(words.comparison_line(run.comparison))
    yield text(f"{words.run_verdict(run)} {words.run_summary(run)}")
    for heading, groups in words.sections(run.findings):
        yield f"## {heading}"
        for group in groups:
            yield from _group(group)
    for heading, defects in (
        ("Fixed", run.fixed),
        (words.NOW_ALLOWED.capitalize(), run.allowed),
        ("Still open", run.still_open),
    ):
        if defects:
            yield f"## {heading}"
            yield "\n".join(f"- {prose(words.history_line(each))}" for each in defects)
    yield from _contracts(run)
    yield "## Cases"
    yield "\n".join(_counts(run))
    if unjudged := list(_unjudged(run)):
        yield "In these compared cases, no wrong value could have been caught:"
        yield "\n".join(["| op | cases | why |", "|---|--:|---|", *unjudged])
    if fallbacks := list(_fallbacks(run)):
        yield "In these cases the device used a fallback to the CPU:"
        yield "\n".join(["| op | cases | how |", "|---|--:|---|", *fallbacks])
    if run.learned:
        yield _block("\n".join(words.learned_lines(run)))
    if reach := words.reach(run):
        yield reach
    if run.lines:
        yield "## Lines never reached"
        yield _block("\n".join(words.missed_lines(run)) or "none")
    yield "## What was compared"
    yield "\n".join(_compared(run))
    legend = (f"- {_SUPPORT_MARKS[k]}: {meaning}" for k, meaning in support_matrix.MEANINGS.items())
    yield from ("## Support matrix", support_matrix.ABOUT, "\n".join(legend))
    yield "\n".join(_support(run))


def _fallbacks(run: Run) -> Iterator[str]:
    for op, tally in run.ops.items():
        yield from (_row(code(op), count, text(how)) for how, count in tally.fallbacks.items())


def _group(group: list[Entry]) -> Iterator[str]:
    first = group[0]
    yield f"### {prose(words.quoted_title(first))}"
    yield f"**{first.priority.capitalize()} priority**: {prose(first.priority_reason)}."
    yield _block("\n".join([first.detail, first.trigger, *first.diagnosis]))
    yield "Witness:"
    yield _block(first.witness)
    if worst := first.worst:
        link = f" ({_link(worst.case)})" if worst.case else ""
        yield f"{words.worst_heading(first)}{link}:"
        yield _block(f"{worst.detail}\n{worst.witness}")
    if first.log:
        yield _block(first.log)
    if offer := contracts.offer_lines(first):
        yield f"{contracts.OFFER_HEADING}:"
        yield _block("\n".join(offer))
    yield "\n".join(_member(entry) for entry in group)


def _member(entry: Entry) -> str:
    files = (entry.issue, entry.case, entry.repro, entry.repro_c, entry.test)
    marks = [entry.priority, text(words.marks(entry)), *(["blocking"] if entry.blocking else [])]
    links = ", ".join(_link(name) for name in files if name)
    return f"- {code(entry.id)} in {code(entry.op)} ({', '.join(marks)}): {links}"


def _link(name: str) -> str:
    return f"[{text(Path(name).name)}]({quote(name)})"


def _contracts(run: Run) -> Iterator[str]:
    if summaries := contracts.summaries(run):
        yield "## Contracts"
    for ops, reason, terms in summaries:
        yield f"For {text(ops)}" + (f" ({text(reason)}):" if reason else ":")
        yield "\n".join(f"- {code(term)}: {effect}" for term, effect in terms)


def _counts(run: Run) -> Iterator[str]:
    columns = "cases compared failed structures illegal unsupported refused pairings"
    yield _row("op", *columns.split())
    yield "|---|" + "--:|" * 8
    for op, tally in run.ops.items():
        illegal = sum(tally.rules.values())
        counts = tally.failed, tally.structures, illegal, tally.unsupported, tally.refused
        pairings = f"{tally.pairings.tried:,} of {tally.pairings.offered:,}"
        yield _row(code(op), tally.cases, tally.compared or "**none**", *counts, pairings)


def _unjudged(run: Run) -> Iterator[str]:
    for op, tally in run.ops.items():
        yield from (_row(code(op), count, text(why)) for why, count in tally.unjudged.items())


def _compared(run: Run) -> Iterator[str]:
    yield "| op | dtypes | layouts | ranks | special | rules broken |"
    yield "|---|---|---|---|---|---|"
    for op, tally in run.ops.items():
        columns = [*map(tally.reached, ("dtype", "layout", "rank", "special")), tally.rules]
        yield _row(code(op), *(text(", ".join(each)) for each in columns))


def _support(run: Run) -> Iterator[str]:
    yield _row("op", "layout", *DTYPES)
    yield "|---|---|" + "---|" * len(DTYPES)
    for op, cells in support_matrix.matrix(run).items():
        for layout in LAYOUTS:
            marks = (_SUPPORT_MARKS[cells[f"{dtype} {layout}"].state] for dtype in DTYPES)
            yield _row(code(op), layout, *marks)
