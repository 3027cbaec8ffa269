"""`opwitness replay` and `opwitness shrink`: commands on single case files."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import click

from opwitness.cli import options
from opwitness.cli.messages import show_error
from opwitness.cli.options import Exit
from opwitness.errors import OpwitnessError

if TYPE_CHECKING:
    from opwitness.fuzz.engine.target_options import TargetOptions
    from opwitness.model.case_file import CaseFile
    from opwitness.model.finding import Finding
    from opwitness.oracles.runner import Runner


class Judged(NamedTuple):
    verdict: str
    reason: str
    findings: "Sequence[Finding]" = ()  # Each shrunk.
    was_run: bool = False


def _judge(runner: "Runner", stored: "CaseFile", *, surveys: bool = False) -> Judged:
    from opwitness.fuzz.ops.registry import find_op
    from opwitness.fuzz.triage.witness import findings_in

    op, target = find_op(stored.case.op), runner.target
    if op is None:
        reason = f"{stored.case.op} is not loaded; --import or --target loads it"
        return Judged("not-judged", reason)
    if not target.has(op.spec):
        return Judged("unsupported", f"the target {target.name} does not have {op.name}")
    verdict, findings = findings_in(runner, op, stored.case, surveys=surveys)
    if problems := [each.first_seen or each.problem for each in findings if each.under_test]:
        reason = "; ".join(f"{p.symptom.path} {p.symptom.kind}: {p.detail}" for p in problems)
        return Judged("failed", reason, findings, was_run=True)
    word, reason = verdict.conclusion()
    if verdict.was_run or (findings and not verdict.unsupported):
        return Judged(word, reason, findings, was_run=True)
    return Judged(word, f"nothing was compared, because {reason}", findings)


def _cannot_tell(causes: list[str], bisect: bool) -> Exit:
    for cause in causes:
        show_error(cause)
    return Exit.CANNOT_TELL if bisect else Exit.ERROR


@click.command()
@click.argument("places", metavar="CASE...", nargs=-1, required=True, type=options.PATH)
@options.setup
@options.folder(
    "--corpus", "known_in", help="Defects recorded here are known. Without it, every defect is new."
)
@click.option(
    "--bisect",
    is_flag=True,
    help="Exit with 125, which `git bisect run` skips, if the target cannot be judged, "
    "and with 255, which stops it, if the case cannot be read.",
)
@options.as_json
def replay(
    places: tuple[Path, ...],
    setup: "TargetOptions",
    known_in: Path | None,
    bisect: bool,
    as_json: bool,
) -> Exit:
    """Run case files, and say what each shows.

    A run's folder is replayed on the run's own target, unless --target names another.
    """
    from opwitness.cli import session
    from opwitness.fuzz.corpus.files import list_cases
    from opwitness.fuzz.corpus.known import KnownDefects
    from opwitness.fuzz.generation.features import features_of
    from opwitness.fuzz.ops.case_files import read_case
    from opwitness.fuzz.ops.registry import known_op
    from opwitness.model.extent import Occurrence
    from opwitness.model.run import format_json, regroup
    from opwitness.reports import words
    from opwitness.reports.entries import entry_for
    from opwitness.reports.formats import terminal

    if missing := [place for place in places if not place.exists()]:
        raise OpwitnessError(f"{missing[0]}: No such file or directory")
    replayed = session.options_to_replay(places, setup)
    try:
        runner = replayed.open()
    except OpwitnessError as error:
        show_error(error.lines[0], error.lines[1:])
        return _cannot_tell([], bisect)
    entries = []
    with runner:
        given, known = list_cases(places), KnownDefects()
        if replayed.target == setup.target:
            session.require_fitting_target(given)
        if known_in:
            ops = {each.op for each in given.cases.values()}
            known = session.known_defects(known_in, runner, ops, named=True)
        unread = given.errors | given.without_record
        results = {path: Judged("not-judged", cause) for path, cause in unread.items()}
        for path in given.cases:
            stored = read_case(path)
            result = _judge(runner, stored)
            for finding in result.findings:
                op = known_op(stored.case.op)
                problem = finding.first_seen or finding.problem
                seen = Occurrence.of(problem, features_of(op, stored.case))
                marked = known.mark(runner, op, finding, seen)
                entries.append(entry_for(marked.as_given(stored.case), str(path)))
            results[path] = result._replace(findings=())
    regroup(entries)
    rows = [{"case": str(p), "verdict": r.verdict, "reason": r.reason} for p, r in results.items()]
    unjudged = [
        f"{path}: {results[path].reason}" for path in given.cases if not results[path].was_run
    ]
    errors = [*unread.values()] if results else [f"no case files in {', '.join(map(str, places))}"]
    environment = runner.target.environment
    if as_json:
        about = {"target": environment.target, "checker": environment.checker}
        about |= {"device": environment.device} if environment.device else {}
        click.echo(format_json(about | {"findings": entries, "cases": rows}), nl=False)
    else:
        out = terminal.console()
        terminal.print_findings(out, entries, Path())
        out.print("\n" if entries else "", end="")
        for row in rows:
            out.print(words.printable("{verdict}  {case}: {reason}".format(**row)))
        terminal.print_target(out, environment)
        if entries or any(each.verdict == "passed" for each in results.values()):
            out.print(words.verdict(entries))
    if errors:
        first, *others = errors + unjudged
        raise OpwitnessError(first, *(f"error: {each}" for each in others))
    if any(entry.blocking for entry in entries):
        return Exit.BLOCKED
    return _cannot_tell(unjudged, bisect) if unjudged else Exit.CLEAN


@click.command()
@click.argument("path", metavar="CASE", type=options.PATH)
@options.setup
@options.file("--out", "out_file", help="[default: stdout]")
def shrink(path: Path, setup: "TargetOptions", out_file: Path | None) -> Exit:
    """Cut a failing case down to a witness.

    Of several defects it follows one that the case expects, or else the most serious.
    """
    from opwitness.cli import session
    from opwitness.fuzz.ops.case_files import read_case
    from opwitness.model.case_file import format_case_file
    from opwitness.reports.entries import case_file_for, entry_for
    from opwitness.reports.formats import terminal
    from opwitness.system.files import write_atomically

    with session.options_to_replay([path], setup).open() as runner:
        stored = read_case(path)
        _, reason, findings, was_run = _judge(runner, stored, surveys=True)
    if not (findings or was_run):
        raise OpwitnessError(f"{path}: {reason}")
    if not findings:
        name = runner.target.subject
        raise OpwitnessError(f"{path} passes on {name}, so there is nothing to shrink")

    def priority(finding: "Finding") -> tuple[object, ...]:
        is_expected = any(entry.matches(finding.signature.symptom) for entry in stored.expect)
        return not finding.blocking, not is_expected, entry_for(finding, "").rank

    finding = min(findings, key=priority)
    text = format_case_file(case_file_for(finding, runner.target.environment))
    if out_file:
        write_atomically(out_file, text)
    else:
        click.echo(text, nl=False)
    out = terminal.console(stderr=out_file is None)
    out.print(terminal.headline(entry_for(finding, str(path))))
    out.print(f"  {finding.trigger}\n  {stored.case.elements} elements -> {finding.case.elements}")
    return Exit.BLOCKED if finding.blocking else Exit.CLEAN
