"""What one run takes from history, and leaves there for the next."""

from collections.abc import Mapping
from pathlib import Path

import click

from opwitness.cli.options import DEFAULT_HISTORY
from opwitness.errors import OpwitnessError
from opwitness.fuzz.guidance.knowledge import Knowledge
from opwitness.model.run import Run
from opwitness.model.trace import merge_coverage
from opwitness.oracles.targets.base import Target
from opwitness.reports.history import History


def open_history(named: Path | None) -> History | None:
    """A run in a folder that cannot be written to goes on without the history that nobody named."""
    try:
        return History(named or DEFAULT_HISTORY)
    except (OpwitnessError, OSError) as error:
        if named:
            raise
        click.echo(f"warning: no history is kept: {error}", err=True)
        return None


def recall(history: History, run: Run, knowledge: Mapping[str, Knowledge]) -> None:
    for op, stored in history.genomes(run).items():
        if op in knowledge:
            knowledge[op].absorb(Knowledge.from_stored(stored))


def note_lines(run: Run, knowledge: Mapping[str, Knowledge], target: Target) -> None:
    if target.kernels:
        blocks = {block for known in knowledge.values() for block, _ in known.edges}
        run.lines = merge_coverage(run.lines, target.kernels.line_coverage(knowledge, blocks))
