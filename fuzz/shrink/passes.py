"""The two ways of shrinking: Hypothesis on a case's draws, then edits to the case itself."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import msgspec
import numpy as np

from opwitness.fuzz import hypothesis_bridge
from opwitness.fuzz.generate import draw_batch
from opwitness.fuzz.op import Op
from opwitness.fuzz.shrink.feature_moves import FEATURE_MOVES, with_distinct_values
from opwitness.fuzz.shrink.pursuit import Pursuit
from opwitness.fuzz.shrink.size_moves import SIZE_MOVES
from opwitness.fuzz.shrink.value_moves import VALUE_MOVES
from opwitness.model.case import Case

Move = Callable[[Op, Case], Iterator[Case]]

# Hypothesis makes its big steps early, and the edits finish the job at a tenth of the cost.
_HYPOTHESIS_RUNS = 80


class Recording(msgspec.Struct, frozen=True):
    """What it takes to draw a batch again."""

    choices: tuple[int, ...]
    seed: int
    lanes: int
    planned: bool


def shrink_draws(pursuit: Pursuit, recording: Recording) -> None:
    """A smaller draw changes the payloads too, so every lane gets a chance to show the symptom."""
    last_run = pursuit.runs + _HYPOTHESIS_RUNS

    def is_interesting(cases: list[Case]) -> bool:
        if pursuit.exhausted or pursuit.runs >= last_run:
            raise hypothesis_bridge.Stop
        return pursuit.consider_batch(cases)

    generate = partial(draw_batch, op=pursuit.op, planned=recording.planned)
    strategy = hypothesis_bridge.as_strategy(
        generate, lanes=recording.lanes, payload_seed=recording.seed
    )
    hypothesis_bridge.shrink(strategy, recording.choices, is_interesting)


def shrink_case(pursuit: Pursuit) -> None:
    """Edit until no single edit gives a simpler case with the symptom."""
    moves: Sequence[Move] = (*FEATURE_MOVES, *SIZE_MOVES, *VALUE_MOVES, _features_again)
    with np.errstate(all="ignore"):
        while sum(_exhaust(pursuit, move) for move in moves):
            pass


def _features_again(op: Op, case: Case) -> Iterator[Case]:
    for move in FEATURE_MOVES:
        yield from map(with_distinct_values, move(op, case))


def _exhaust(pursuit: Pursuit, move: Move) -> int:
    """Apply one kind of edit for as long as it helps. Returns how often it did."""
    successes = 0
    while True:
        for candidate in move(pursuit.op, pursuit.case):
            if pursuit.exhausted:
                return 0
            if pursuit.consider(candidate):
                successes += 1
                break
        else:
            return successes
