"""The scheduler: cuts each op's cases into seeded chunks, and shares out a run's time."""

import enum
import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from opwitness.fuzz.engine.chunk import Chunk, ChunkResult
from opwitness.fuzz.engine.distinct import DistinctCounter
from opwitness.fuzz.feedback.state import FeedbackState
from opwitness.fuzz.triage.candidate import Candidate
from opwitness.model.effort import FULL, Effort
from opwitness.model.tally import PairingCount, Tally

# The first chunks are small, so that a short run reaches every op and shrinking starts early.
_FIRST_CHUNK, _DOUBLINGS = 256, 5
_FIRST_TIMED_CHUNK = 64
# An op gets time by how many features its cases have shown, and more for showing something new.
# Both are bounded, since an op with a list of tensors never runs out of new features.
_FEATURES_OF_ANY_OP, _MOST_FEATURES = 20, 100
_KEPT_AFTER_NEWS, _LEAST_KEPT = 0.7, 0.4
_PENALTY_FOR_NO_SUPPORT = 4

_LONGEST_CHUNK_SECONDS = 1.5
# The end of the time is kept for shrinking what the last chunks found.
_RESERVED_SHARE, _MOST_RESERVED_SECONDS = 0.04, 2.0
# Shrinking may run on for this long after the deadline. Then failures are only confirmed.
_GRACE_SECONDS = 1.0
_HEAD_START_SECONDS = 5.0
_SECONDS_ELSEWHERE = 30.0
# Per second of searching, the time for failures whose symptom already has a finding.
_SECONDS_FOR_REPEATS = 0.3
# So many ops take minutes to try once, and their failures alone would fill a run. It then spends at
# most these times on shrinking, per second of searching.
_MANY_OPS, _LONG_ROUND_SECONDS = 1000, 15.0
_RATIO_IN_A_LONG_ROUND, _RATIO_FOR_MANY_OPS = 0.25, 1.5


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
    _forgiven: float = 0.0  # Those that do not count, since they showed something new.
    seconds_per_call: float | None = None  # Its pace so far, in a timed run.
    features: set[tuple[str, str]] = field(default_factory=set)
    feedback: FeedbackState = field(default_factory=FeedbackState)
    _structures: DistinctCounter = field(default_factory=DistinctCounter)
    _finished: dict[int, ChunkResult] = field(default_factory=dict)  # Ahead of an earlier chunk.

    def __post_init__(self) -> None:
        self.started = self.tally.chunks
        self._started_cases = self.tally.cases
        self._earlier_structures = self.tally.structures

    def _number(self, turn: int) -> int:
        """Shards take the chunks in rotation, from a start that spreads the ops' first ones."""
        mine, count = self.budget.shard
        return turn * count + (mine + zlib.crc32(self.op.encode())) % count

    @property
    def _cases_left(self) -> float:
        is_alone = self.budget.shard[1] == 1
        done = self._started_cases if is_alone else _cases_before(self._number(self.started))
        return (self.budget.cases or math.inf) - done

    @property
    def is_open(self) -> bool:
        return self._cases_left > 0

    @property
    def priority(self) -> tuple[bool, float]:
        """The op with the lowest goes next."""
        is_lacking = self.tally.unsupported and not self.tally.compared
        seconds = (self.seconds - self._forgiven) * (_PENALTY_FOR_NO_SUPPORT if is_lacking else 1)
        weight = min(max(len(self.features), _FEATURES_OF_ANY_OP), _MOST_FEATURES)
        return self.started > 0, seconds / weight

    def next_chunk(self) -> tuple[int, int]:
        """The number and size of its next chunk."""
        number = self._number(self.started)
        if self.budget.cases:
            size = int(min(_size(number), self._cases_left))
        else:
            size = _size(self.started - 1) if self.started else _FIRST_TIMED_CHUNK
        self.started += 1
        self._started_cases += size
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
            self.tally.pairings += PairingCount(*self.feedback.pairings.totals())
            taken.append(ready)
        return taken

    def reward(self) -> None:
        kept = (self.seconds - self._forgiven) * _KEPT_AFTER_NEWS
        self._forgiven = self.seconds - max(kept, self.seconds * _LEAST_KEPT)


class Shrinking(enum.Enum):
    """Whose failures may be shrunk at the moment."""

    NOTHING = enum.auto()
    UNDER_TEST = enum.auto()
    ANYTHING = enum.auto()


class Scheduler:
    """Chooses the next chunk, and says when to shrink. It is told the time, and runs nothing."""

    def __init__(self, tallies: Mapping[str, Tally], budget: Budget, effort: Effort = FULL) -> None:
        """`tallies` has each op to search, with what earlier parts of the run did for it."""
        self.shares = {op: Share(op, budget, tally) for op, tally in tallies.items()}
        self._budget, self._effort = budget, effort
        self._searching = self._shrinking = self._elsewhere = self._repeats = 0.0  # Job seconds.
        self.start(0.0)

    def start(self, now: float) -> None:
        seconds = self._budget.seconds or math.inf
        self.started, self.deadline = now, now + seconds
        self._search_deadline = self.deadline - min(
            seconds * _RESERVED_SHARE, _MOST_RESERVED_SECONDS
        )
        self.last_moment = self.deadline + _GRACE_SECONDS

    def next_chunk(self, now: float, jobs: int) -> Chunk | None:
        if not (shares := self._open_shares(now)):
            return None
        share = min(shares, key=lambda each: each.priority)
        is_first, deadline = not share.started, self._search_deadline
        chunk = Chunk(share.op, self._budget.seed, *share.next_chunk(), finite(deadline))
        chunk = replace(chunk, is_first=is_first, seconds_per_call=share.seconds_per_call)
        if self._budget.cases:  # It must be repeatable, so it learns nothing from other chunks.
            return chunk
        # The first round over all ops takes a third of the time at most.
        seconds = (self.deadline - self.started) * jobs / len(self.shares) / 3
        end = min(now + min(seconds, _LONGEST_CHUNK_SECONDS), deadline)
        seen, feedback = frozenset(share.features), share.feedback.lend()
        return replace(
            chunk,
            deadline=end,
            seen=seen,
            feedback=feedback,
            spare_seconds=deadline - end,
            stops_early=is_first,
        )

    def take(self, chunk: Chunk, result: ChunkResult, seconds: float) -> list[Candidate]:
        """Count a finished chunk. Returns the failures whose earlier chunks have all finished."""
        share = self.shares[chunk.op]
        share.seconds += seconds
        self._searching += seconds
        return [each for ready in share.take(chunk.number, result) for each in ready.candidates]

    def count_shrink(self, seconds: float, *, is_under_test: bool, is_repeat: bool) -> None:
        self._shrinking += seconds
        if is_repeat:
            self._repeats += seconds
        if not is_under_test:
            self._elsewhere += seconds

    def shrinking(self, now: float, jobs: int, *, is_blocked: bool) -> Shrinking:
        """Every op gets a chunk before anything is shrunk, unless that takes long.

        Defects outside the code under test get neither the start of the run nor any overtime.
        Overtime goes on only while the run might still pass.
        """
        shares, elapsed = self._open_shares(now), now - self.started
        is_first_round = not all(share.started for share in shares)
        ratio = self._effort.shrinking_ratio
        if len(self.shares) > _MANY_OPS:
            ratio = min(ratio, _RATIO_IN_A_LONG_ROUND if is_first_round else _RATIO_FOR_MANY_OPS)
        takes_too_long = self._shrinking > self._searching * ratio
        is_early = elapsed < _LONG_ROUND_SECONDS or len(self.shares) <= _MANY_OPS
        if (
            (is_first_round and (is_early or not self._budget.seconds))
            or (now > self.last_moment and is_blocked)
            or (shares and takes_too_long and self._budget.seconds)
        ):
            return Shrinking.NOTHING
        seconds = (elapsed - min((self.deadline - self.started) / 6, _HEAD_START_SECONDS)) * jobs
        early, late = self._effort.share_elsewhere
        allowance = min(seconds * early, _SECONDS_ELSEWHERE + seconds * late)
        if now > self.deadline or (shares and self._elsewhere > allowance):
            return Shrinking.UNDER_TEST
        return Shrinking.ANYTHING

    def takes_repeats(self, now: float) -> bool:
        """Whether there is time to look for a second defect behind a symptom that has a finding."""
        has_time = self._repeats < self._searching * _SECONDS_FOR_REPEATS
        return has_time or bool(self._budget.cases) or not self._open_shares(now)

    def _open_shares(self, now: float) -> list[Share]:
        is_searching = now <= self._search_deadline
        return [share for share in self.shares.values() if is_searching and share.is_open]


def finite(moment: float) -> float | None:
    """A deadline as tasks take it."""
    return moment if math.isfinite(moment) else None
