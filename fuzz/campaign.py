"""A whole run: deals out chunks and shrinks to the jobs, and reports events."""

import math
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from dataclasses import dataclass, field
from typing import Any

from opwitness.errors import OpwitnessError
from opwitness.fuzz.distinct import DistinctCounter
from opwitness.fuzz.jobs import Bench, Jobs
from opwitness.fuzz.search import Chunk, ChunkResult
from opwitness.fuzz.shrink.witness import Suspect
from opwitness.fuzz.triage import Triage
from opwitness.model.events import Event, Found, Progress
from opwitness.model.finding import Finding
from opwitness.model.signature import Signature
from opwitness.model.tally import Tally

# The first chunks are small, so that a short run reaches every op and shrinking starts early.
_FIRST_CHUNK, _LARGEST_CHUNK = 256, 8192
_LONGEST_CHUNK_SECONDS = 1.5
# Time is shared by how many features each op's cases have shown, and news earns an op more.
_FEATURES_OF_ANY_OP = 20
_KEPT_AFTER_NEWS = 0.7
# The end of the time is kept for shrinking what the last chunks found.
_RESERVED_SHARE, _MOST_RESERVED_SECONDS = 0.08, 2.0
# A shrink that starts at the last moment may run on for this long.
_GRACE_SECONDS = 1.0
_OVERTIME_SECONDS = 1.0
_HEAD_START_SECONDS = 5.0


@dataclass(frozen=True)
class Budget:
    seed: int
    seconds: float | None = None
    cases: int | None = None  # Per op.
    jobs: int = 1


@dataclass
class _OpState:
    tally: Tally
    dealt_chunks: int
    dealt_cases: int
    earlier_structures: int
    seconds: float = 0.0  # Spent on it, less what is forgiven for showing something new.
    structures: DistinctCounter = field(default_factory=DistinctCounter)
    features: set[tuple[str, str]] = field(default_factory=set)
    finished: dict[int, ChunkResult] = field(default_factory=dict)  # Ahead of an earlier chunk.

    @property
    def turn(self) -> tuple[bool, float]:
        """The op with the lowest goes next."""
        return self.dealt_chunks > 0, self.seconds / max(len(self.features), _FEATURES_OF_ANY_OP)


class Campaign:
    def __init__(
        self,
        bench: Bench,
        budget: Budget,
        tallies: Mapping[str, Tally] | None = None,
        signatures: Sequence[Signature] = (),
    ) -> None:
        """`tallies` and `signatures` are those of the run to go on from, if any."""
        self._bench, self._budget = bench, budget
        self._triage = Triage(signatures)
        self._states = {}
        for name in bench.ops:
            tally = (tallies or {}).get(name) or Tally()
            self._states[name] = _OpState(tally, tally.chunks, tally.cases, tally.structures)
        self._elsewhere = 0.0  # Seconds spent on shrinking defects outside the code under test.
        self._is_blocked = False
        self._running: dict[Future[Any], tuple[Chunk | Suspect, float]] = {}

    def run(self) -> Generator[Event, None, None]:
        self._started = time.time()
        self._deadline = self._search_deadline = None
        if seconds := self._budget.seconds:
            self._deadline = self._started + seconds
            reserved = min(seconds * _RESERVED_SHARE, _MOST_RESERVED_SECONDS)
            self._search_deadline = self._deadline - reserved
        jobs = Jobs(self._bench, self._budget.jobs)
        try:
            while self._deal(jobs):
                for future in wait(self._running, 0.2, FIRST_COMPLETED).done:
                    task, dealt_at = self._running.pop(future)
                    if isinstance(task, Chunk):
                        self._states[task.op].seconds += time.time() - dealt_at
                        self._take_chunk(task, future.result())
                    else:
                        if not self._bench.examiner.target.tests(
                            task.symptom.op, task.symptom.path
                        ):
                            self._elsewhere += time.time() - dealt_at
                        yield from self._take_finding(task, future.result())
                yield self._progress()
            yield self._progress(self._triage.count_unexamined())
        except BrokenExecutor:
            raise OpwitnessError("a job was killed, perhaps for lack of memory") from None
        finally:
            jobs.close()

    def _deal(self, jobs: Jobs) -> bool:
        """Give every idle job a task. Returns whether any is at work."""
        while len(self._running) < jobs.count:
            now = time.time()
            is_late = self._deadline is not None and now > self._deadline
            # Even when time is up, a symptom that has no finding yet is not thrown away.
            if suspect := self._triage.next_suspect(self._due(now), only_unseen=is_late):
                deadline = self._deadline and max(self._deadline, now + _GRACE_SECONDS)
                known = self._triage.signatures(suspect.symptom)
                self._running[jobs.shrink(suspect, known, deadline)] = suspect, now
            elif chunk := self._next_chunk(now):
                repeatable = self._budget.cases is not None
                self._running[jobs.search(chunk, repeatable=repeatable)] = chunk, now
            else:
                break
        return bool(self._running)

    def _due(self, now: float) -> Callable[[str, str], bool]:
        """Whose suspects to shrink now, by op and path.

        Every op is touched before anything is shrunk. Defects outside the code under test get
        neither the start of the run, nor more than half of the rest, nor any overtime. That is
        short, unless it could turn a pass into a failure.
        """
        seconds, elapsed = self._budget.seconds or math.inf, now - self._started
        is_searching = bool(self._open_ops()) and now < (self._search_deadline or math.inf)
        if is_searching and not all(state.dealt_chunks for state in self._states.values()):
            return lambda op, path: False
        if elapsed > seconds + _OVERTIME_SECONDS and self._is_blocked:
            return lambda op, path: False
        allowance = (elapsed - min(seconds / 6, _HEAD_START_SECONDS)) * self._budget.jobs / 2
        if elapsed > seconds or (is_searching and self._elsewhere > allowance):
            return self._bench.examiner.target.tests
        return lambda op, path: True

    def _open_ops(self) -> list[str]:
        cases = self._budget.cases or math.inf
        return [op for op, state in self._states.items() if state.dealt_cases < cases]

    def _next_chunk(self, now: float) -> Chunk | None:
        deadline, cases = self._search_deadline, self._budget.cases
        states, open_ops = self._states, self._open_ops()
        if not open_ops or (deadline is not None and now > deadline):
            return None
        op = min(open_ops, key=lambda op: states[op].turn)
        state = states[op]
        size = min(_FIRST_CHUNK << min(state.dealt_chunks, 16), _LARGEST_CHUNK)
        number, state.dealt_chunks = state.dealt_chunks, state.dealt_chunks + 1
        if cases is not None:
            size = min(size, cases - state.dealt_cases)
            state.dealt_cases += size
            return Chunk(op, self._budget.seed, number, size, deadline)
        # The first round over all ops takes a third of the time at most.
        share = (self._budget.seconds or math.inf) * self._budget.jobs / len(states) / 3
        deadline = min(now + min(share, _LONGEST_CHUNK_SECONDS), deadline or math.inf)
        return Chunk(op, self._budget.seed, number, size, deadline, self._triage.costly_routes(op))

    def _take_chunk(self, chunk: Chunk, result: ChunkResult) -> None:
        state = self._states[chunk.op]
        state.finished[chunk.number] = result
        while (ready := state.finished.pop(state.tally.chunks, None)) is not None:
            if ready.features - state.features:
                state.seconds *= _KEPT_AFTER_NEWS
            state.features |= ready.features
            state.tally.add(ready.tally)
            state.structures.add(ready.structures)
            state.tally.structures = state.earlier_structures + len(state.structures)
            self._triage.add(ready.suspects)

    def _take_finding(self, suspect: Suspect, finding: Finding | None) -> Iterator[Event]:
        if finding is None and not self._triage.is_audit(suspect):
            self._states[suspect.case.op].tally.unconfirmed += 1
        if settled := self._triage.settle(suspect, finding):
            self._is_blocked |= settled[0].blocking
            self._states[suspect.case.op].seconds *= _KEPT_AFTER_NEWS
            yield Found(settled[0], time.time() - self._started, tuple(settled[1]))

    def _progress(self, unexamined: int = 0) -> Progress:
        tallies = {op: state.tally for op, state in self._states.items()}
        return Progress(time.time() - self._started, tallies, unexamined)
