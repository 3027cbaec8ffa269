"""`opwitness gate`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from opwitness.cli import options
from opwitness.cli.options import DEFAULT_CORPUS, Exit
from opwitness.errors import OpwitnessError

if TYPE_CHECKING:
    from opwitness.fuzz.corpus import Corpus
    from opwitness.model.gate_result import CaseResult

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
) -> "tuple[Corpus, list[CaseResult]]":
    from opwitness.cli import session
    from opwitness.fuzz.corpus import read_corpus
    from opwitness.fuzz.gate import run_gate
    from opwitness.fuzz.ops import select_ops

    with session.setup_for(target, imports, timeout).open() as examiner:
        corpus = read_corpus(folder)
        if only:
            names = {op.name for op in select_ops(only, examiner.target)}
            corpus.cases = {
                path: each for path, each in corpus.cases.items() if each.case.op in names
            }
            corpus.without_record = {}
        return corpus, run_gate(examiner, corpus, jobs)


@click.command()
@click.argument("corpus_folder", metavar="[CORPUS_DIR]", type=options.PATH, default=DEFAULT_CORPUS)
@options.target
@only_ops
@options.imports
@options.timeout
@options.jobs
@click.option("--junit", type=options.PATH, metavar="FILE", help="Also write JUnit XML.")
@click.option("--strict", is_flag=True, help="Fail too when a recorded defect is gone.")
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
    from opwitness.reports import terminal
    from opwitness.reports.junit import format_junit
    from opwitness.reports.words import describe_result, plural
    from opwitness.system.files import write_atomically

    corpus, results = gate_corpus(corpus_folder, only, target, imports, timeout, jobs)
    if as_json:
        rows = [
            {"case": str(r.path), "op": r.op, "status": r.status, "details": describe_result(r)}
            for r in results
        ]
        click.echo(format_json({"cases": rows}), nl=False)
    else:
        terminal.print_gate(terminal.console(), results)
        _tell_github(results, target, strict=strict)
    if junit:
        write_atomically(junit, format_junit(results, target, strict=strict))
    if corpus.errors:
        unread = "\n".join(corpus.errors.values())
        raise OpwitnessError(
            f"{plural(len(corpus.errors), 'case file')} could not be read:\n{unread}"
        )
    if all(result.status == "skipped" for result in results):
        raise OpwitnessError(
            f"nothing was compared: {corpus_folder} has no case that {target} runs"
        )
    failed = any(result.failures or (strict and result.fixed) for result in results)
    return Exit.BLOCKED if failed else Exit.CLEAN


def _tell_github(results: "list[CaseResult]", target: str, *, strict: bool) -> None:
    from opwitness.reports import github

    if os.environ.get("GITHUB_ACTIONS") == "true":
        for line in github.annotations(results, strict=strict):
            click.echo(line)
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with Path(summary).open("a", encoding="utf-8") as file:
            file.write(github.step_summary(results, target))
