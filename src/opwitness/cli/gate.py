"""`opwitness gate`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from opwitness.cli import options
from opwitness.cli.options import DEFAULT_CORPUS, Exit
from opwitness.errors import OpwitnessError
from opwitness.model.priority import Level
from opwitness.system.files import naming

if TYPE_CHECKING:
    from opwitness.fuzz.corpus.files import Listing
    from opwitness.fuzz.engine.target_options import TargetOptions
    from opwitness.model.expectation import Platform
    from opwitness.model.gate_result import CaseResult


_only_ops = click.option(
    "--op",
    "only",
    multiple=True,
    metavar="OP",
    help="Only the cases of these ops, named as for `fuzz`. May be repeated.",
)


def gate_options(command: options.Command) -> options.Command:
    """Add the options that `gate_corpus` takes: `setup`, `only` and `jobs`."""
    command = options.timeout(options.jobs(options.pass_setup(command)))
    return options.target(_only_ops(options.imports(command)))


def gate_corpus(
    folder: Path, setup: "TargetOptions", only: tuple[str, ...], jobs: int, fail_on: Level = "low"
) -> "tuple[Listing, list[CaseResult], Platform]":
    from opwitness.cli import session
    from opwitness.fuzz.corpus.files import list_corpus
    from opwitness.fuzz.engine.gate import run_gate
    from opwitness.fuzz.ops.registry import (
        find_op,
        is_named_by,
        select_ops,
    )

    with setup.open() as runner:
        listing = list_corpus(folder)
        if only:
            select_ops(only, runner.target)  # It explains a name that selects nothing.
            # Ops that the target lacks stay in, since it may have dropped one.
            listing.cases = {
                path: each
                for path, each in listing.cases.items()
                if any(is_named_by(pattern, each.op) for pattern in only)
                or any(f"@{name}" in only for name in getattr(find_op(each.op), "sets", ()))
            }
            listing.without_record = {}
        session.require_fitting_target(listing)
        return listing, run_gate(runner, listing, jobs, fail_on), runner.target.environment


@click.command()
@click.argument("corpus_folder", metavar="[CORPUS_DIR]", type=options.PATH, default=DEFAULT_CORPUS)
@gate_options
@options.file("--junit", help="Also write JUnit XML.")
@click.option(
    "--strict", is_flag=True, help="Fail too when a case is not run, or its defect is gone."
)
@options.fail_on
@options.as_json
def gate(
    corpus_folder: Path,
    setup: "TargetOptions",
    only: tuple[str, ...],
    jobs: int,
    junit: Path | None,
    strict: bool,
    fail_on: Level,
    as_json: bool,
) -> Exit:
    """Run a corpus, and fail on any defect that it does not record."""
    from opwitness.model.run import format_json
    from opwitness.reports.formats import terminal
    from opwitness.reports.formats.junit import format_junit
    from opwitness.reports.words import describe_result, plural, verdict_of
    from opwitness.system.files import write_atomically

    listing, results, environment = gate_corpus(corpus_folder, setup, only, jobs, fail_on)
    if junit:
        write_atomically(junit, format_junit(results, environment, strict=strict))
    if as_json:
        rows = [
            {"case": str(r.path), "op": r.op, "status": r.status, "details": describe_result(r)}
            | dict(zip(("verdict", "reason"), verdict_of(r), strict=True))
            | ({"priority": r.priority.level} if r.priority else {})
            for r in results
        ]
        about = {"target": environment.target, "checker": environment.checker}
        about |= {"device": environment.device} if environment.device else {}
        click.echo(format_json(about | {"cases": rows}), nl=False)
    else:
        terminal.print_gate(terminal.console(), results, environment, strict=strict)
        _tell_github(results, environment, strict=strict)
    if listing.errors:
        heading = f"{plural(len(listing.errors), 'case file')} could not be read:"
        raise OpwitnessError(heading, *listing.errors.values())
    if all(result.status == "skipped" for result in results):
        cause = f"{corpus_folder} has no case that {environment.subject} runs"
        raise OpwitnessError(f"nothing was compared: {cause}")
    return Exit.BLOCKED if any(result.fails(strict=strict) for result in results) else Exit.CLEAN


def _tell_github(results: "list[CaseResult]", environment: "Platform", *, strict: bool) -> None:
    from opwitness.reports.formats import github

    if os.environ.get("GITHUB_ACTIONS") == "true":
        for line in github.annotations(results, strict=strict):
            click.echo(line)
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with naming(Path(summary)), Path(summary).open("a", encoding="utf-8") as file:
            file.write(github.step_summary(results, environment, strict=strict))
