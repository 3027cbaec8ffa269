"""`opwitness gate`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import click

from opwitness.cli import options
from opwitness.cli.options import DEFAULT_CORPUS, Exit
from opwitness.errors import OpwitnessError

if TYPE_CHECKING:
    from opwitness.fuzz.corpus.files import Listing
    from opwitness.model.expectation import Platform
    from opwitness.model.gate_result import CaseResult


class Gated(NamedTuple):
    listing: "Listing"
    results: "list[CaseResult]"
    environment: "Platform"


only_ops = click.option(
    "--op",
    "only",
    multiple=True,
    metavar="OP",
    help="Only the cases of these ops, named as for `fuzz`. May be repeated.",
)


def gate_corpus(
    folder: Path,
    only: tuple[str, ...],
    target: str,
    imports: tuple[str, ...],
    timeout: float | None,
    jobs: int,
) -> Gated:
    from opwitness.cli import session
    from opwitness.fuzz.corpus.files import list_corpus
    from opwitness.fuzz.engine.gate import run_gate
    from opwitness.fuzz.ops.registry import all_ops, is_named_by, select_ops

    with session.options_for(target, imports, timeout).open() as runner:
        listing = list_corpus(folder)
        if only:
            select_ops(only, runner.target)  # It explains a name that selects nothing.
            # Ops that the target lacks stay in, since it may have dropped one.
            listing.cases = {
                path: each
                for path, each in listing.cases.items()
                if any(is_named_by(pattern, each.op) for pattern in only)
                or any(f"@{name}" in only for name in getattr(all_ops().get(each.op), "sets", ()))
            }
            listing.without_record = {}
        session.require_fitting_target(listing)
        return Gated(listing, run_gate(runner, listing, jobs), runner.target.environment)


@click.command()
@click.argument("corpus_folder", metavar="[CORPUS_DIR]", type=options.PATH, default=DEFAULT_CORPUS)
@options.target
@only_ops
@options.imports
@options.timeout
@options.jobs
@click.option("--junit", type=options.PATH, metavar="FILE", help="Also write JUnit XML.")
@click.option(
    "--strict", is_flag=True, help="Fail too when a case is not run, or its defect is gone."
)
@options.as_json
def gate(
    corpus_folder: Path,
    target: str,
    only: tuple[str, ...],
    imports: tuple[str, ...],
    timeout: float | None,
    jobs: int,
    junit: Path | None,
    strict: bool,
    as_json: bool,
) -> Exit:
    """Run a corpus, and fail on any defect that it does not record."""
    from opwitness.model.run import format_json
    from opwitness.reports.formats import terminal
    from opwitness.reports.formats.junit import format_junit
    from opwitness.reports.words import describe_result, plural, verdict_of
    from opwitness.system.files import write_atomically

    listing, results, environment = gate_corpus(corpus_folder, only, target, imports, timeout, jobs)
    if junit:
        write_atomically(junit, format_junit(results, environment, strict=strict))
    if as_json:
        rows = [
            {"case": str(r.path), "op": r.op, "status": r.status, "details": describe_result(r)}
            | dict(zip(("verdict", "reason"), verdict_of(r), strict=True))
            for r in results
        ]
        about = {"target": environment.target, "checker": environment.checker}
        click.echo(format_json(about | {"cases": rows}), nl=False)
    else:
        terminal.print_gate(terminal.console(), results, environment, strict=strict)
        _tell_github(results, environment, strict=strict)
    if listing.errors:
        unread = "\n".join(listing.errors.values())
        raise OpwitnessError(
            f"{plural(len(listing.errors), 'case file')} could not be read:\n{unread}"
        )
    if all(result.status == "skipped" for result in results):
        raise OpwitnessError(
            f"nothing was compared: {corpus_folder} has no case that {target} runs"
        )
    return Exit.BLOCKED if any(result.fails(strict=strict) for result in results) else Exit.CLEAN


def _tell_github(results: "list[CaseResult]", environment: "Platform", *, strict: bool) -> None:
    from opwitness.reports.formats import github

    if os.environ.get("GITHUB_ACTIONS") == "true":
        for line in github.annotations(results, strict=strict):
            click.echo(line)
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with Path(summary).open("a", encoding="utf-8") as file:
            file.write(github.step_summary(results, environment, strict=strict))
