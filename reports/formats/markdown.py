"""A run as Markdown, fit for a pull request or a job's summary."""

import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from msgspec.structs import replace

from opwitness.model.dtypes import DTYPES
from opwitness.model.run import Entry, Run
from opwitness.reports import words
from opwitness.reports.formats.run_files import RunFiles
from opwitness.reports.words import printable

_MARKUP = re.compile(r"[\\`*_\[\]<>|&~#!$@]|:(?=//)")
_SUPPORT_MARKS = {"works": "ok", "refused": "no", "wrong": "**WRONG**"}
_SUPPORT_LEGEND = (
    "By the dtype of the first tensor, and by the layout of any. `ok`: compared and never wrong. "
    "`no`: always refused cleanly. `WRONG`: at least one legal call showed a defect. "
    "Blank: not tried."
)


def text(value: str) -> str:
    return _MARKUP.sub(lambda found: f"&#{ord(found[0])};", printable(value))


def code(value: str) -> str:
    value = printable(value)
    return f"<code>{text(value)}</code>" if re.search(r"[`|<]", value) else f"`{value}`"


def _block(value: str) -> str:
    longest = max(map(len, re.findall("`+", value)), default=0)
    fence = "`" * max(longest + 1, 3)
    return "\n".join([fence, *map(printable, value.splitlines()), fence])


def _row(*cells: str | int) -> str:
    return f"| {' | '.join(each if isinstance(each, str) else f'{each:,}' for each in cells)} |"


def write(run: Run, files: RunFiles) -> str:
    redactor = files.redactor(run)
    findings = list(map(redactor.entry, run.findings))
    shared = replace(run, target=redactor.without_paths(run.target), findings=findings)
    return "\n\n".join(_paragraphs(shared)) + "\n"


def _paragraphs(run: Run) -> Iterator[str]:
    yield f"# opwitness on {code(run.target)}"
    yield f"**{text(words.run_verdict(run))}** {text(words.run_summary(run))}"
    if run.comparison:
        yield text(words.comparison_line(run.comparison))
    for heading, groups in words.sections(run.findings):
        yield f"## {heading}"
        for group in groups:
            yield from _group(group)
    for heading, defects in (("Fixed", run.fixed), ("Still open", run.still_open)):
        if defects:
            yield f"## {heading}"
            yield "\n".join(f"- {text(words.history_line(each))}" for each in defects)
    yield "## Cases"
    yield "\n".join(_counts(run))
    if unjudged := list(_unjudged(run)):
        yield "In these compared cases, no wrong value could have been caught:"
        yield "\n".join(["| op | cases | why |", "|---|--:|---|", *unjudged])
    if reach := words.reach(run):
        yield reach
    if run.lines:
        yield "## Lines never reached"
        yield _block("\n".join(words.missed_lines(run)) or "none")
    yield "## What was compared"
    yield "\n".join(_compared(run))
    if any(tally.support for tally in run.ops.values()):
        yield from ("## Support matrix", _SUPPORT_LEGEND, "\n".join(_support(run)))


def _group(group: list[Entry]) -> Iterator[str]:
    first = group[0]
    yield f"### {text(words.title(first))}"
    yield _block("\n".join([first.detail, first.trigger, *first.diagnosis]))
    yield "Witness:"
    yield _block(first.witness)
    if first.log:
        yield _block(first.log)
    yield "\n".join(_member(entry) for entry in group)


def _member(entry: Entry) -> str:
    files = [Path(name) for name in (entry.case, entry.repro, entry.repro_c, entry.test) if name]
    links = ", ".join(f"[{text(file.name)}]({quote(str(file))})" for file in files)
    status = text(words.marks(entry)) + (", blocking" if entry.blocking else "")
    return f"- {code(entry.id)} in {code(entry.op)} ({status}): {links}"


def _counts(run: Run) -> Iterator[str]:
    yield "| op | cases | compared | structures | illegal | unsupported | refused | pairings |"
    yield "|---|--:|--:|--:|--:|--:|--:|--:|"
    for op, tally in run.ops.items():
        counts = tally.structures, sum(tally.rules.values()), tally.unsupported, tally.refused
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
    """Which dtypes and layouts each op works with, refuses or gets wrong."""
    tried = {key.partition(" ")[0] for tally in run.ops.values() for key in tally.support}
    dtypes = [dtype for dtype in DTYPES if dtype in tried]
    yield _row("op", "layout", *dtypes)
    yield "|---|---|" + "---|" * len(dtypes)
    for op, tally in run.ops.items():
        marks = {key: _SUPPORT_MARKS[support.status] for key, support in tally.support.items()}
        layouts = {key.partition(" ")[2] for key in marks}
        for layout in sorted(layouts, key=lambda name: (name != "contiguous", name)):
            cells = (marks.get(f"{dtype} {layout}", "") for dtype in dtypes)
            yield _row(code(op), text(layout), *cells)
