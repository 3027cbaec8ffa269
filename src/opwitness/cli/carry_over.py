"""What one run takes from history, and leaves there for the next."""

from collections.abc import Mapping
from pathlib import Path

from opwitness.cli.messages import warn
from opwitness.cli.options import DEFAULT_HISTORY
from opwitness.errors import OpwitnessError
from opwitness.fuzz.feedback.state import FeedbackState
from opwitness.model.run import Run
from opwitness.model.trace import merge_coverage
from opwitness.oracles.targets.target import Target
from opwitness.reports.store.history import History


def open_history(named: Path | None) -> History | None:
    """Open the history. If the default one cannot be written, the run goes on without it."""
    try:
        return History(named or DEFAULT_HISTORY)
    except (OpwitnessError, OSError) as error:
        if named:
            raise
        warn(f"no history is kept: {error}")
        return None


def recall(history: History, run: Run, feedback: Mapping[str, FeedbackState]) -> None:
    for op, stored in history.saved_choices(run).items():
        if op in feedback:
            feedback[op].absorb(FeedbackState.from_stored(stored))


def note_lines(run: Run, feedback: Mapping[str, FeedbackState], target: Target) -> None:
    blocks = {block for known in feedback.values() for block, _ in known.edges}
    run.lines = merge_coverage(run.lines, target.line_coverage(feedback, blocks))
