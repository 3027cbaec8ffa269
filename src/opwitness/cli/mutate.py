"""`opwitness mutate`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from opwitness.cli import options
from opwitness.errors import OpwitnessError

if TYPE_CHECKING:
    from opwitness.fuzz.engine.target_options import TargetOptions


@click.command()
@click.argument("patterns", metavar="[OP]...", nargs=-1)
@options.target
@options.corpus
@click.option(
    "--mutants",
    "count",
    type=click.IntRange(1),
    default=100,
    show_default=True,
    metavar="N",
    help="How many to try.",
)
@click.option(
    "--search",
    "search_seconds",
    type=options.seconds,
    help="Search for this long in each mutant that the corpus misses.",
)
@click.option("--seed", type=int, default=0, metavar="N", help="Chooses the mutants.")
@options.imports
@options.timeout
@options.jobs
@options.as_json
@options.pass_setup
def mutate(
    patterns: tuple[str, ...],
    setup: "TargetOptions",
    corpus_folder: Path,
    count: int,
    search_seconds: float | None,
    seed: int,
    jobs: int,
    as_json: bool,
) -> None:
    """Make small mistakes in copies of a C target, and say how many its corpus catches."""
    from opwitness.fuzz.corpus.files import read_cases, read_corpus
    from opwitness.fuzz.engine.jobs import WorkerContext
    from opwitness.fuzz.mutation_testing.scoring import Detector, score_mutants
    from opwitness.fuzz.ops.registry import select_ops
    from opwitness.model.run import format_json
    from opwitness.reports.formats import terminal

    with setup.open() as runner:
        ops = {op.name: op for op in select_ops(patterns, runner.target)}
        may_lack = search_seconds and corpus_folder == options.DEFAULT_CORPUS
        is_absent = may_lack and not corpus_folder.exists()
        corpus = read_cases([]) if is_absent else read_corpus(corpus_folder)
        corpus.require_readable()
        cases = {path: each for path, each in corpus.cases.items() if each.case.op in ops}
        if not (cases or search_seconds):
            raise OpwitnessError(f"{corpus_folder} has no case for these ops; --search needs none")
        detector = Detector(cases, seed, search_seconds)
        scoring = score_mutants(WorkerContext(runner, ops), detector, count=count, jobs=jobs)
        with click.progressbar(scoring, count, label="Mutants", file=sys.stderr) as progress:
            scores = list(progress)
    if not scores:
        raise OpwitnessError("no mutant of these kernels compiles")
    if as_json:
        click.echo(format_json({"mutants": scores}), nl=False)
    else:
        terminal.print_mutants(terminal.console(), scores)
