"""A whole run: deals out chunks and shrinks to the jobs, and reports events."""

import math
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from typing import Any

from opwitness.errors import OpwitnessError
from opwitness.fuzz import tasks
from opwitness.fuzz.dealing import Budget, Share
from opwitness.fuzz.guidance.knowledge import Knowledge
from opwitness.fuzz.jobs import Bench, Jobs, LocalJobs
from opwitness.fuzz.search import Chunk
from opwitness.fuzz.shrink.witness import Suspect
from opwitness.fuzz.triage import Triage
from opwitness.model.events import Event, Found, Progress, Revisited
from opwitness.model.finding import Finding, Remembered
from opwitness.model.signature import Signature
from opwitness.model.tally import Tally

_LONGEST_CHUNK_SECONDS = 1.5
# The end of the time is kept for shrinking what the last chunks found.
_RESERVED_SHARE, _MOST_RESERVED_SECONDS = 0.08, 2.0
# A shrink that starts at the last moment may run on for this long.
_GRACE_SECONDS = 1.0
_OVERTIME_SECONDS = 1.0
_HEAD_START_SECONDS = 5.0
_SECONDS_ELSEWHERE = 30.0


class Campaign:
    def __init__(
        self,
        bench: Bench,
        budget: Budget,
        tallies: Mapping[str, Tally] | None = None,
        signatures: Sequence[Signature] = (),
        remembered: Sequence[Remembered] = (),
    ) -> None:
        """`tallies` and `signatures` are those of the run to go on from, if any.

        `remembered` are earlier runs' witnesses, which are tried before anything else.
        """
        self._bench, self._budget = bench, budget
        self._triage = Triage(signatures, is_frugal=bench.examiner.target.is_lowered)
        self._shares = {
            op: Share(op, budget, (tallies or {}).get(op) or Tally()) for op in bench.ops
        }
        self._remembered = deque(each for each in remembered if each.case.op in bench.ops)
        self._elsewhere = 0.0  # Seconds spent on shrinking defects outside the code under test.
        self._shrinking = self._searching = 0.0
        self._is_blocked = False
        self._running: dict[Future[Any], tuple[Chunk | Suspect | Remembered, float]] = {}

    @property
    def knowledge(self) -> dict[str, Knowledge]:
        """By op. What an earlier run learned can be added to it before this one starts."""
        return {op: share.knowledge for op, share in self._shares.items()}

    def run(self, start_jobs: Callable[[], Jobs] | None = None) -> Generator[Event, None, None]:
        self._jobs = start_jobs() if start_jobs else LocalJobs(self._bench, self._budget.jobs)
        self._started = time.time()
        self._deadline = self._search_deadline = None
        if seconds := self._budget.seconds:
            self._deadline = self._started + seconds
            reserved = min(seconds * _RESERVED_SHARE, _MOST_RESERVED_SECONDS)
            self._search_deadline = self._deadline - reserved
        try:
            while self._deal():
                events: list[Event] = []
                for future in wait(self._running, 0.2, FIRST_COMPLETED).done:
                    events += self._take(*self._running.pop(future), future.result())
                self._deal()  # Before the listeners write to disk, so that no job waits for that.
                yield from (*events, self._progress())
            yield self._progress(self._triage.count_unexamined())
        except BrokenExecutor:
            raise OpwitnessError("a job was killed, perhaps for lack of memory") from None
        finally:
            self._jobs.close()

    def _deal(self) -> bool:
        """Give every idle job a task. Returns whether any is at work."""
        jobs, future = self._jobs, Future[Any]()
        while len(self._running) < jobs.count:
            now = time.time()
            is_late = self._deadline is not None and now > self._deadline
            task: Chunk | Suspect | Remembered | None
            if self._remembered and not is_late:
                task = self._remembered.popleft()
                future = jobs.submit(tasks.revisit, None, task.case, task.symptom)
            # Even when time is up, a symptom that has no finding yet is not thrown away.
            elif task := self._triage.next_suspect(self._due(now), only_unseen=is_late):
                deadline = self._deadline and max(self._deadline, now + _GRACE_SECONDS)
                known = self._triage.signatures(task.symptom)
                future = jobs.submit(tasks.shrink_suspect, deadline, task, known)
            elif task := self._next_chunk(now):
                future = jobs.submit(
                    tasks.search_chunk, task.deadline, task, bool(self._budget.cases)
                )
            else:
                break
            self._running[future] = task, now
        return bool(self._running)

    def _due(self, now: float) -> Callable[[str, str], bool]:
        """Whose suspects to shrink now, by op and path.

        Every op is touched before anything is shrunk. Defects outside the code under test get
        neither the start of the run nor any overtime, and of the rest at most half at first and
        a twentieth later. Overtime is short, unless it could turn a pass into a failure.
        """
        seconds, elapsed = self._budget.seconds or math.inf, now - self._started
        shares = self._open_shares()
        is_searching = bool(shares) and now < (self._search_deadline or math.inf)
        is_touching = is_searching and not all(share.dealt for share in shares)
        if is_touching or (elapsed > seconds + _OVERTIME_SECONDS and self._is_blocked):
            return lambda op, path: False
        # Where each step is a compilation, a few shrinks could use up the whole run.
        is_hogging = self._bench.examiner.target.is_lowered and self._shrinking > self._searching
        if is_hogging and is_searching and self._budget.seconds:
            return lambda op, path: False
        allowance = (elapsed - min(seconds / 6, _HEAD_START_SECONDS)) * self._jobs.count
        is_lowered = self._bench.examiner.target.is_lowered
        allowance = (
            allowance / 8 if is_lowered else min(allowance / 2, _SECONDS_ELSEWHERE + allowance / 20)
        )
        if elapsed > seconds or (is_searching and self._elsewhere > allowance):
            return self._bench.examiner.target.tests
        return lambda op, path: True

    def _open_shares(self) -> list[Share]:
        return [share for share in self._shares.values() if share.is_open]

    def _next_chunk(self, now: float) -> Chunk | None:
        deadline, shares, seed = self._search_deadline, self._open_shares(), self._budget.seed
        if not shares or (deadline is not None and now > deadline):
            return None
        share = min(shares, key=lambda each: each.turn)
        is_first = not share.dealt
        number, size = share.deal()
        if self._budget.cases:
            return Chunk(share.op, seed, number, size, deadline, is_first=is_first)
        # The first round over all ops takes a third of the time at most.
        seconds = (self._budget.seconds or math.inf) * self._jobs.count / len(self._shares) / 3
        deadline = min(now + min(seconds, _LONGEST_CHUNK_SECONDS), deadline or math.inf)
        return Chunk(
            share.op,
            seed,
            number,
            size,
            deadline,
            self._triage.costly_routes(share.op),
            is_first,
            frozenset(share.features),
            share.knowledge.lend(),
        )

    def _take(
        self, task: Chunk | Suspect | Remembered, dealt_at: float, result: Any
    ) -> Iterator[Event]:
        now = time.time()
        if isinstance(task, Chunk):
            self._shares[task.op].seconds += now - dealt_at
            self._searching += now - dealt_at
            for ready in self._shares[task.op].take(task.number, result):
                self._triage.add(ready.suspects)
        elif isinstance(task, Remembered):
            # A run that must be repeatable finds only what its own cases show.
            if result and not self._budget.cases:
                self._triage.add([result])
            yield Revisited(task.id, result is not None, now - self._started)
        else:
            self._shrinking += now - dealt_at
            if not self._bench.examiner.target.tests(task.symptom.op, task.symptom.path):
                self._elsewhere += now - dealt_at
            yield from self._take_finding(task, result)

    def _take_finding(self, suspect: Suspect, finding: Finding | None) -> Iterator[Event]:
        share = self._shares[suspect.case.op]
        if finding is None and not self._triage.is_audit(suspect):
            share.tally.unconfirmed += 1
        if settled := self._triage.settle(suspect, finding):
            self._is_blocked |= settled[0].blocking
            share.reward()
            yield Found(settled[0], time.time() - self._started, tuple(settled[1]))

    def _progress(self, unexamined: int = 0) -> Progress:
        tallies = {op: share.tally for op, share in self._shares.items()}
        return Progress(time.time() - self._started, tallies, unexamined)
