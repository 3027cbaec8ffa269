"""What one run takes from history, and leaves there for the next."""

from collections.abc import Mapping

from opwitness.fuzz.guidance.knowledge import Knowledge
from opwitness.fuzz.ops import find_schema
from opwitness.model.case_file import parse_case_file
from opwitness.model.finding import Remembered
from opwitness.model.run import Run
from opwitness.model.trace import merge_coverage
from opwitness.oracles.targets.base import Target
from opwitness.reports.history import History


def remembered(history: History, run: Run) -> list[Remembered]:
    """The witnesses of earlier runs, for the ops of this one."""
    return [
        Remembered(key, symptom, parse_case_file(text, find_schema).case)
        for key, symptom, text in history.witnesses(run)
        if symptom.op in run.ops
    ]


def recall(history: History | None, run: Run, knowledge: Mapping[str, Knowledge]) -> None:
    for op, stored in history.genomes(run).items() if history else ():
        if op in knowledge:
            knowledge[op].absorb(Knowledge.from_stored(stored))


def keep(
    history: History | None, run: Run, knowledge: Mapping[str, Knowledge], target: Target
) -> None:
    """Note in the run which lines it reached, and in history the draws that led there."""
    if target.kernels:
        blocks = {block for known in knowledge.values() for block, _ in known.edges}
        run.lines = merge_coverage(run.lines, target.kernels.line_coverage(knowledge, blocks))
    if history:
        history.keep_genomes(run, {op: known.stored() for op, known in knowledge.items()})
