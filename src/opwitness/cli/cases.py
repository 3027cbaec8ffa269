"""`opwitness replay` and `opwitness shrink`: commands on single case files."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from opwitness.cli import options
from opwitness.cli.options import Exit
from opwitness.errors import OpwitnessError

if TYPE_CHECKING:
    from opwitness.model.case_file import CaseFile
    from opwitness.model.finding import Finding
    from opwitness.oracles.examiner import Examiner


def judge_file(examiner: "Examiner", path: Path, stored: "CaseFile") -> "list[Finding]":
    """The findings that a case shows, each shrunk. It is an error if nothing could be judged."""
    from opwitness.fuzz.ops import all_ops
    from opwitness.fuzz.shrink.witness import findings_in

    op, target = all_ops().get(stored.case.op), examiner.target
    if op is None:
        raise OpwitnessError(
            f"{path}: {stored.case.op} is not loaded; --import or --target loads it"
        )
    if not target.has(op.semantics):
        raise OpwitnessError(f"{path}: the target {target.name} does not have {op.name}")
    verdict, findings = findings_in(examiner, op, stored.case)
    if not (findings or verdict.compared or verdict.rule_checked):
        raise OpwitnessError(f"{path}: nothing was compared, because {verdict.why_unjudged}")
    return findings


def _cannot_tell(causes: list[str], bisect: bool) -> Exit:
    for cause in causes:
        click.echo(f"error: {cause}", err=True)
    return Exit.CANNOT_TELL if bisect else Exit.ERROR


@click.command()
@click.argument("places", metavar="CASE...", nargs=-1, required=True, type=options.PATH)
@options.target
@options.imports
@options.timeout
@click.option(
    "--corpus",
    "known_in",
    type=options.PATH,
    metavar="DIR",
    help="Defects recorded here are known. Without it, every defect is new.",
)
@click.option(
    "--bisect",
    is_flag=True,
    help="Exit with 125, which `git bisect run` skips, if the target cannot be judged.",
)
@options.as_json
def replay(
    places: tuple[Path, ...],
    target: str,
    imports: tuple[str, ...],
    timeout: float | None,
    known_in: Path | None,
    bisect: bool,
    as_json: bool,
) -> Exit:
    """Run case files, and say what each shows."""
    from opwitness.cli import session
    from opwitness.fuzz.corpus import KnownDefects, read_cases
    from opwitness.fuzz.ops import all_ops
    from opwitness.model.run import format_json
    from opwitness.reports import terminal, words
    from opwitness.reports.entries import entry_for

    entries, unjudged = [], []
    try:
        examiner = session.setup_for(target, imports, timeout).open()
    except OpwitnessError as error:
        return _cannot_tell([str(error)], bisect)
    with examiner:
        known = session.known_defects(known_in, named=True) if known_in else KnownDefects()
        given = read_cases(places)
        errors = [*given.errors.values(), *given.without_record.values()]
        for path, stored in given.cases.items():
            try:
                findings = judge_file(examiner, path, stored)
            except OpwitnessError as error:
                unjudged.append(str(error))
                continue
            for finding in findings:
                marked = known.mark(examiner, all_ops()[stored.case.op], finding)
                entries.append(entry_for(marked.as_given(stored.case), str(path)))
    if not given.cases and not errors:
        errors.append(f"no case files in {', '.join(map(str, places))}")
    if as_json:
        click.echo(format_json({"findings": entries}), nl=False)
    elif entries or not (errors or unjudged):
        terminal.print_findings(terminal.console(), entries, Path())
        click.echo("\n" * bool(entries) + words.verdict(entries))
    if errors:
        raise OpwitnessError("\nerror: ".join(errors + unjudged))
    if unjudged:
        return _cannot_tell(unjudged, bisect)
    return Exit.BLOCKED if any(entry.blocking for entry in entries) else Exit.CLEAN


@click.command()
@click.argument("path", metavar="CASE", type=options.PATH)
@options.target
@options.imports
@options.timeout
@click.option("--out", "out_file", type=options.PATH, metavar="FILE", help="[default: stdout]")
def shrink(
    path: Path, target: str, imports: tuple[str, ...], timeout: float | None, out_file: Path | None
) -> Exit:
    """Cut a failing case down to a witness.

    Of several defects it follows one that the case expects, or else the most serious.
    """
    from opwitness.cli import session
    from opwitness.fuzz.ops import find_schema
    from opwitness.model.case_file import format_case_file, read_case_file
    from opwitness.reports import terminal
    from opwitness.reports.entries import case_file_for, entry_for
    from opwitness.system.files import write_atomically

    with session.setup_for(target, imports, timeout).open() as examiner:
        stored = read_case_file(path, find_schema)
        findings = judge_file(examiner, path, stored)
    if not findings:
        raise OpwitnessError(f"{path} passes on {target}, so there is nothing to shrink")

    def priority(finding: "Finding") -> tuple[object, ...]:
        is_expected = any(entry.matches(finding.signature.symptom) for entry in stored.expect)
        return not finding.blocking, not is_expected, entry_for(finding, "").rank

    finding = min(findings, key=priority)
    text = format_case_file(case_file_for(finding, examiner.target.environment))
    if out_file:
        write_atomically(out_file, text)
    else:
        click.echo(text, nl=False)
    out = terminal.console(stderr=out_file is None)
    out.print(terminal.headline(entry_for(finding, str(path))))
    out.print(f"  {finding.trigger}\n  {stored.case.elements} elements -> {finding.case.elements}")
    return Exit.BLOCKED if finding.blocking else Exit.CLEAN
