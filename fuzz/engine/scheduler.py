"""Cuts each op's cases into seeded chunks, and says whose turn it is."""

import math
import zlib
from dataclasses import dataclass, field

from opwitness.fuzz.engine.distinct import DistinctCounter
from opwitness.fuzz.engine.search import ChunkResult
from opwitness.fuzz.feedback.state import FeedbackState
from opwitness.model.tally import Tally

# The first chunks are small, so that a short run reaches every op and shrinking starts early.
_FIRST_CHUNK, _DOUBLINGS = 256, 5
# Time is shared by how many features each op's cases have shown, and news earns an op more.
# Both are bounded, since an op with a list of tensors never runs out of new features.
_FEATURES_OF_ANY_OP, _MOST_FEATURES = 20, 100
_KEPT_AFTER_NEWS, _LEAST_KEPT = 0.7, 0.4
_PENALTY_FOR_NO_SUPPORT = 4


@dataclass(frozen=True)
class Budget:
    seed: int
    seconds: float | None = None
    cases: int | None = None  # Per op, over all shards.
    jobs: int = 1
    shard: tuple[int, int] = (1, 1)  # This one's number, from 1, and how many there are.


def _size(number: int) -> int:
    return _FIRST_CHUNK << min(number, _DOUBLINGS)


def _cases_before(number: int) -> int:
    return _size(number) * (1 + max(number - _DOUBLINGS, 0)) - _FIRST_CHUNK


@dataclass
class Share:
    """One op's part of a campaign."""

    op: str
    budget: Budget
    tally: Tally  # Of the chunks that have been taken in, an earlier run's included.
    seconds: float = 0.0  # Spent on it.
    _forgiven: float = 0.0  # Of those, for showing something new.
    seconds_per_call: float | None = None  # Its pace so far, in a timed run.
    features: set[tuple[str, str]] = field(default_factory=set)
    feedback: FeedbackState = field(default_factory=FeedbackState)
    _structures: DistinctCounter = field(default_factory=DistinctCounter)
    _finished: dict[int, ChunkResult] = field(default_factory=dict)  # Ahead of an earlier chunk.

    def __post_init__(self) -> None:
        self.dealt = self.tally.chunks
        self._dealt_cases = self.tally.cases
        self._earlier_structures = self.tally.structures

    def _number(self, turn: int) -> int:
        """Shards take the chunks in rotation, from a start that spreads the ops' first ones."""
        mine, count = self.budget.shard
        return turn * count + (mine + zlib.crc32(self.op.encode())) % count

    @property
    def _cases_left(self) -> float:
        is_alone = self.budget.shard[1] == 1
        done = self._dealt_cases if is_alone else _cases_before(self._number(self.dealt))
        return (self.budget.cases or math.inf) - done

    @property
    def is_open(self) -> bool:
        return self._cases_left > 0

    @property
    def turn(self) -> tuple[bool, float]:
        """The op with the lowest goes next."""
        is_lacking = self.tally.unsupported and not self.tally.compared
        seconds = (self.seconds - self._forgiven) * (_PENALTY_FOR_NO_SUPPORT if is_lacking else 1)
        weight = min(max(len(self.features), _FEATURES_OF_ANY_OP), _MOST_FEATURES)
        return self.dealt > 0, seconds / weight

    def deal(self) -> tuple[int, int]:
        """The number and size of its next chunk."""
        number = self._number(self.dealt)
        size = int(min(_size(number if self.budget.cases else self.dealt), self._cases_left))
        self.dealt += 1
        self._dealt_cases += size
        return number, size

    def take(self, number: int, result: ChunkResult) -> list[ChunkResult]:
        """The results that are now in order, which is how they are counted."""
        self._finished[number], self.seconds_per_call = result, result.seconds_per_call
        taken = []
        while (ready := self._finished.pop(self._number(self.tally.chunks), None)) is not None:
            if ready.features - self.features or ready.feedback.edges - self.feedback.edges:
                self.reward()
            self.feedback.absorb(ready.feedback)
            self.features |= ready.features
            self.tally.add(ready.tally)
            self._structures.add(ready.structures)
            self.tally.structures = self._earlier_structures + len(self._structures)
            taken.append(ready)
        return taken

    def reward(self) -> None:
        kept = (self.seconds - self._forgiven) * _KEPT_AFTER_NEWS
        self._forgiven = self.seconds - max(kept, self.seconds * _LEAST_KEPT)
