"""A run as Markdown, fit for a pull request or a job's summary."""

import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from msgspec.structs import replace

from opwitness.model.run import Entry, Run
from opwitness.reports.formats import support_matrix
from opwitness.reports.formats.run_files import RunFiles
from opwitness.reports.words import (
    comparison_line,
    fixed_lines,
    lines_reached,
    marks,
    missed_lines,
    printable,
    run_summary,
    run_verdict,
    sections,
    still_open_lines,
    title,
)

_MARKUP = re.compile(r"[\\`*_\[\]<>|&~#!$@]|:(?=//)")


def text(value: str) -> str:
    return _MARKUP.sub(lambda found: f"&#{ord(found[0])};", printable(value))


def code(value: str) -> str:
    value = printable(value)
    return f"<code>{text(value)}</code>" if re.search(r"[`|<]", value) else f"`{value}`"


def _block(value: str) -> str:
    longest = max(map(len, re.findall("`+", value)), default=0)
    fence = "`" * max(longest + 1, 3)
    return "\n".join([fence, *map(printable, value.splitlines()), fence])


def write(run: Run, files: RunFiles) -> str:
    redactor = files.redactor(run)
    findings = list(map(redactor.entry, run.findings))
    shared = replace(run, target=redactor.without_paths(run.target), findings=findings)
    return "\n\n".join(_paragraphs(shared)) + "\n"


def _paragraphs(run: Run) -> Iterator[str]:
    yield f"# opwitness on {code(run.target)}"
    yield f"**{text(run_verdict(run))}** {text(run_summary(run))}"
    if run.comparison:
        yield text(comparison_line(run.comparison))
    for heading, groups in sections(run.findings):
        yield f"## {heading}"
        for group in groups:
            yield from _group(group)
    if run.fixed:
        yield from ("## Fixed", "\n".join(f"- {text(line)}" for line in fixed_lines(run)))
    if run.still_open:
        yield "## Still open"
        yield "\n".join(f"- {text(line)}" for line in still_open_lines(run))
    yield "## Cases"
    yield "\n".join(_counts(run))
    if unjudged := list(_unjudged(run)):
        yield "In these compared cases, no wrong value could have been caught:"
        yield "\n".join(["| op | cases | why |", "|---|--:|---|", *unjudged])
    if run.lines:
        yield from ("## Lines never reached", lines_reached(run))
        yield _block("\n".join(missed_lines(run)) or "none")
    yield "## What was compared"
    yield "\n".join(_compared(run))
    if any(tally.support for tally in run.ops.values()):
        yield from ("## Support matrix", support_matrix.LEGEND, "\n".join(_support(run)))


def _group(group: list[Entry]) -> Iterator[str]:
    first = group[0]
    yield f"### {text(title(first))}"
    yield _block("\n".join([first.detail, first.trigger, *first.diagnosis]))
    yield "Witness:"
    yield _block(first.witness)
    if first.log:
        yield _block(first.log)
    yield "\n".join(_member(entry) for entry in group)


def _member(entry: Entry) -> str:
    files = [Path(name) for name in (entry.case, entry.repro, entry.repro_c, entry.test) if name]
    links = ", ".join(f"[{text(file.name)}]({quote(str(file))})" for file in files)
    status = text(marks(entry)) + (", blocking" if entry.blocking else "")
    return f"- {code(entry.id)} in {code(entry.op)} ({status}): {links}"


def _counts(run: Run) -> Iterator[str]:
    yield "| op | cases | compared | structures | illegal | unsupported | refused |"
    yield "|---|--:|--:|--:|--:|--:|--:|"
    for op, tally in run.ops.items():
        compared = f"{tally.compared:,}" if tally.compared else "**none**"
        yield (
            f"| {code(op)} | {tally.cases:,} | {compared} | {tally.structures:,} "
            f"| {sum(tally.rules.values()):,} | {tally.unsupported:,} | {tally.refused:,} |"
        )


def _unjudged(run: Run) -> Iterator[str]:
    for op, tally in run.ops.items():
        yield from (f"| {code(op)} | {n:,} | {text(why)} |" for why, n in tally.unjudged.items())


def _compared(run: Run) -> Iterator[str]:
    yield "| op | dtypes | layouts | ranks | special | rules broken |"
    yield "|---|---|---|---|---|---|"
    for op, tally in run.ops.items():
        columns = [*map(tally.reached, ("dtype", "layout", "rank", "special")), tally.rules]
        yield f"| {code(op)} | {' | '.join(text(', '.join(each)) for each in columns)} |"


def _support(run: Run) -> Iterator[str]:
    heading, *rows = support_matrix.rows(run)
    yield f"| {' | '.join(heading)} |"
    yield "|---" * len(heading) + "|"
    yield from (
        f"| {code(op)} | {text(layout)} | {' | '.join(marks)} |" for op, layout, *marks in rows
    )
