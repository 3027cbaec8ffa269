"""`opwitness gate`."""

from pathlib import Path

import click

from opwitness.cli import options
from opwitness.cli.options import DEFAULT_CORPUS, Exit
from opwitness.errors import OpwitnessError


@click.command()
@click.argument("corpus_folder", metavar="[CORPUS_DIR]", type=options.PATH, default=DEFAULT_CORPUS)
@options.target
@options.imports
@options.timeout
@click.option("--junit", type=options.PATH, metavar="FILE", help="Also write JUnit XML.")
@click.option("--strict", is_flag=True, help="Fail too when a recorded defect is gone.")
def gate(
    corpus_folder: Path,
    target: str,
    imports: tuple[str, ...],
    timeout: float | None,
    junit: Path | None,
    strict: bool,
) -> Exit:
    """Run a corpus, and fail on any defect that it does not record."""
    from opwitness.cli import session
    from opwitness.fuzz.corpus import read_corpus
    from opwitness.fuzz.gate import run_gate
    from opwitness.reports import terminal
    from opwitness.reports.junit import format_junit
    from opwitness.reports.words import plural
    from opwitness.system.files import write_atomically

    corpus = read_corpus(corpus_folder)
    with session.open_examiner(target, imports, timeout) as examiner:
        results = list(run_gate(examiner, corpus))
    terminal.print_gate(terminal.console(), results)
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
