"""A whole run: hands out chunks, shrinks and replays to the jobs, and reports events."""

import copy
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from dataclasses import dataclass
from functools import partial
from typing import Any

from msgspec.structs import replace

from opwitness.fuzz.engine import tasks
from opwitness.fuzz.engine.chunk import Chunk, ChunkResult
from opwitness.fuzz.engine.jobs import (
    TRIES_PER_TASK,
    Jobs,
    LocalJobs,
    Task,
    WorkerContext,
)
from opwitness.fuzz.engine.preparation import prepare_each
from opwitness.fuzz.engine.replays import Replays
from opwitness.fuzz.engine.scheduler import Budget, Scheduler, Shrinking, finite
from opwitness.fuzz.engine.surveys import Unsurveyed, WaitingSurveys
from opwitness.fuzz.feedback.state import FeedbackState
from opwitness.fuzz.generation.features import support_key
from opwitness.fuzz.ops.case_files import parse_case
from opwitness.fuzz.triage.candidate import Candidate, Recalled
from opwitness.fuzz.triage.describe import as_unshrunk, with_failure
from opwitness.fuzz.triage.finding_set import FindingSet
from opwitness.fuzz.triage.queue import Triage
from opwitness.model.case_file import CaseFile, format_case_file
from opwitness.model.events import Event, Found, Progress, Revisited
from opwitness.model.finding import Finding, Pending, Remembered
from opwitness.model.priority import Level
from opwitness.model.problem import SymptomKey
from opwitness.model.run import Entry
from opwitness.model.tally import Support, Tally


@dataclass
class _Work:
    """A task for a job, and what to do with its result."""

    task: Task[Any]
    deadline: float | None
    arguments: tuple[object, ...]
    take: Callable[[Any, float], Iterator[Event]]  # Given the result, and the seconds it took.
    if_lost: Callable[[], object]  # The result if its job is killed on every try.
    tries: int = 0
    sent_at: float = 0.0


class Campaign:
    def __init__(
        self,
        context: WorkerContext,
        budget: Budget,
        tallies: Mapping[str, Tally] | None = None,
        earlier: Sequence[Entry] = (),
        pending: Sequence[Pending] = (),
        remembered: Sequence[Remembered] = (),
        fail_on: Level = "low",
    ) -> None:
        """`tallies`, `earlier` findings and `pending` failures are from the run to go on with.

        `remembered` are the witnesses of earlier runs.
        """
        self._context, self._budget, self._target = context, budget, context.runner.target
        self._findings = FindingSet(earlier, fail_on)
        effort = self._target.capabilities.effort
        self._triage = Triage(
            self._findings, self._target.tests, context.known.keys, effort, self._with_failure
        )
        tallies = {op: copy.deepcopy((tallies or {}).get(op)) or Tally() for op in context.ops}
        self._scheduler = Scheduler(tallies, budget, effort)
        self._shares = self._scheduler.shares
        self._triage.add(_candidates(context, pending))
        self._of_other_ops = [
            each for each in pending if each.problem.symptom.op not in context.ops
        ]
        self._replays = Replays(remembered, budget.seconds and budget.seconds * budget.jobs)
        self._replaying = 0
        self._surveys = WaitingSurveys(budget.jobs)
        self._running: dict[Future[Any], _Work] = {}
        self._stored: dict[int, tuple[Candidate, Pending]] = {}  # By the candidate's `id`.

    @property
    def feedback(self) -> dict[str, FeedbackState]:
        """The feedback state of each op. An earlier run's can be added before this one starts."""
        return {op: share.feedback for op, share in self._shares.items()}

    def run(self, start_jobs: Callable[[], Jobs] | None = None) -> Generator[Event, None, None]:
        self._jobs = start_jobs() if start_jobs else LocalJobs(self._context, self._budget.jobs)
        try:
            if self._target.capabilities.starts_slowly:
                prepare_each(self._jobs)
            self._scheduler.start(time.time())
            while self._dispatch():
                events: list[Event] = []
                for future in wait(self._running, 0.2, FIRST_COMPLETED).done:
                    events += self._finish(future)
                self._dispatch()  # First, so that no job waits while the listeners write.
                yield from (*events, *self._widened())
                yield self._progress()
            yield from self._widened()
            yield self._progress(is_last=True)
        finally:
            self._jobs.close()

    def _dispatch(self) -> bool:
        """Give every idle job a task. Returns whether any is at work."""
        while len(self._running) < self._jobs.count and (work := self._next_work(time.time())):
            self._submit(work)
        return bool(self._running)

    def _submit(self, work: _Work) -> None:
        work.tries, work.sent_at = work.tries + 1, time.time()
        self._running[self._jobs.submit(work.task, work.deadline, *work.arguments)] = work

    def _finish(self, future: Future[Any]) -> Iterator[Event]:
        work = self._running.pop(future)
        try:
            result = future.result()
        except BrokenExecutor:
            if work.tries < TRIES_PER_TASK:
                self._submit(work)
                return
            result = work.if_lost()
        yield from work.take(result, time.time() - work.sent_at)

    def _next_work(self, now: float) -> _Work | None:
        is_late, last = now > self._scheduler.deadline, finite(self._scheduler.last_moment)
        if now > self._scheduler.last_moment:
            self._replays.drop_urgent()
        if remembered := self._replays.take(is_late=is_late):
            self._replaying += 1
            take = partial(self._take_replay, remembered)
            return _Work(tasks.replay, last, (remembered,), take, partial(tasks.Replayed, None))
        if self._surveys and not self._surveys.can_wait(self._scheduler.deadline - now):
            return self._next_survey(last)
        takes_repeats = self._scheduler.takes_repeats(now) and not self._surveys
        task = self._triage.next_task(self._due(now), is_late=is_late, takes_repeats=takes_repeats)
        if isinstance(task, Candidate):
            return self._shrinking(task, last)
        if task:
            take = partial(self._take_recalled, task)
            return _Work(tasks.recall, last, (task,), take, partial(Recalled, [], []))
        if self._surveys:
            return self._next_survey(last)
        if chunk := self._scheduler.next_chunk(now, self._jobs.count):
            if not self._budget.cases:
                chunk = replace(chunk, costly=self._triage.costly_defects(chunk.op))
            take, is_repeatable = partial(self._take_chunk, chunk), bool(self._budget.cases)
            return _Work(
                tasks.search_chunk, chunk.deadline, (chunk, is_repeatable), take, _lost_chunk
            )
        return None

    def _shrinking(self, candidate: Candidate, deadline: float | None) -> _Work:
        known = self._triage.signatures_for(candidate)
        # Only a first finding is sure to keep its id, and so can be told before its survey.
        postpones = not (self._budget.cases or known or self._findings.has(candidate.symptom.key))
        take = partial(self._take_unsurveyed if postpones else self._take_finding, candidate)
        lost = partial(self._as_unshrunk, candidate)
        return _Work(tasks.shrink_candidate, deadline, (candidate, known, postpones), take, lost)

    def _next_survey(self, deadline: float | None) -> _Work:
        candidate, finding, _ = self._surveys.take()
        take = partial(self._take_finding, candidate)
        return _Work(tasks.survey_finding, deadline, (finding,), take, lambda: finding)

    def _due(self, now: float) -> Callable[[str, str], bool]:
        """Whose candidates to shrink now, by op and path. History is replayed first."""
        allowed = self._scheduler.shrinking(
            now, self._jobs.count, is_blocked=self._findings.is_blocked
        )
        if self._replaying or allowed is Shrinking.NOTHING:
            return lambda op, path: False
        takes_any = allowed is Shrinking.ANYTHING and not self._surveys
        return (lambda op, path: True) if takes_any else self._target.tests

    def _take_chunk(self, chunk: Chunk, result: ChunkResult, seconds: float) -> Iterator[Event]:
        self._triage.add(self._scheduler.take(chunk, result, seconds))
        yield from ()

    def _take_recalled(self, key: SymptomKey, result: Recalled, seconds: float) -> Iterator[Event]:
        self._triage.take_recalled(key, result)
        yield from ()

    def _take_replay(
        self, remembered: Remembered, result: tasks.Replayed, seconds: float
    ) -> Iterator[Event]:
        self._replaying -= 1
        self._replays.seconds += seconds
        self._triage.add(result.candidates)
        if finding := result.finding:
            # The search may miss its cell, and another finding may absorb it.
            if finding.under_test and not finding.is_illegal:
                tally = self._shares[finding.case.op].tally
                tally.count_support(support_key(finding.case), Support(wrong=1))
            if absorbing := self._findings.absorbing(finding):
                yield Found(absorbing, self._elapsed, (), remembered.id)
            elif added := self._findings.add(finding):
                yield Found(added.finding, self._elapsed, tuple(added.replaces), remembered.id)
        if result.state:
            yield Revisited(remembered.id, result.state, self._elapsed)

    def _take_unsurveyed(
        self, candidate: Candidate, finding: Finding | None, seconds: float
    ) -> Iterator[Event]:
        """Tell of the finding at once. Triage holds back its symptom's others until the survey."""
        if finding and finding.blocking and finding.shrunk and not finding.signature.extent:
            self._scheduler.count_shrink(seconds, is_under_test=True, is_repeat=False)
            self._surveys.add(Unsurveyed(candidate, finding, seconds))
            yield Found(finding, self._elapsed)
        else:
            yield from self._take_finding(candidate, finding, seconds)

    def _take_finding(
        self, candidate: Candidate, finding: Finding | None, seconds: float
    ) -> Iterator[Event]:
        share = self._shares[candidate.case.op]
        is_under_test = self._target.tests(*candidate.symptom.key[:2])
        is_repeat = self._triage.is_repeat(candidate)
        self._scheduler.count_shrink(seconds, is_under_test=is_under_test, is_repeat=is_repeat)
        if finding is None and not self._triage.is_explained(candidate):
            share.tally.unconfirmed += 1
        if settled := self._triage.settle(candidate, finding):
            share.reward()
            self._replays.hasten(settled[0].signature.symptom.key)
            yield Found(settled[0], self._elapsed, tuple(settled[1]))

    def _as_unshrunk(self, candidate: Candidate) -> Finding | None:
        if candidate.record or self._triage.is_explained(candidate):
            return None
        op = self._context.ops[candidate.case.op]
        return as_unshrunk(self._target, op, candidate.case, candidate.problem)

    def _with_failure(self, candidate: Candidate, finding: Finding) -> Finding:
        op = self._context.ops[candidate.case.op]
        return with_failure(self._target, op, finding, candidate.case, candidate.problem)

    def _widened(self) -> list[Event]:
        return [Found(finding, self._elapsed) for finding in self._findings.take_widened()]

    @property
    def _elapsed(self) -> float:
        return time.time() - self._scheduler.started

    def _progress(self, *, is_last: bool = False) -> Progress:
        tallies = {op: share.tally for op, share in self._shares.items()}
        unexamined = len({each.symptom for each in self._triage.pending()}) if is_last else 0
        return Progress(self._elapsed, tallies, self._pending, is_last, unexamined)

    def _pending(self) -> list[Pending]:
        self._stored = {
            id(each): self._stored.get(id(each)) or (each, self._as_pending(each))
            for each in self._triage.pending()
        }
        return [*self._of_other_ops, *(pending for _, pending in self._stored.values())]

    def _as_pending(self, candidate: Candidate) -> Pending:
        stored = CaseFile(candidate.case, self._context.ops[candidate.case.op].schema)
        return Pending(format_case_file(stored), replace(candidate.problem, instead=None))


def _candidates(context: WorkerContext, pending: Sequence[Pending]) -> Iterator[Candidate]:
    for each in pending:
        if op := context.ops.get(each.problem.symptom.op):
            yield Candidate.of(op, parse_case(each.case_file).case, each.problem)


def _lost_chunk() -> ChunkResult:
    return ChunkResult(Tally(chunks=1, lost_chunks=1))
