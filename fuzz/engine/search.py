"""Runs one seeded chunk of cases. What it runs depends on nothing but the chunk."""

import itertools
import math
import random
import time
from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial

import msgspec

from opwitness.fuzz.engine.chunk import Chunk, ChunkResult
from opwitness.fuzz.engine.costly import CostlyDefects
from opwitness.fuzz.engine.draws import Drawn, Draws
from opwitness.fuzz.feedback.bulky import reckoned_seconds
from opwitness.fuzz.feedback.mutator import Mutator
from opwitness.fuzz.feedback.state import FeedbackState
from opwitness.fuzz.generation.derived import running_alone
from opwitness.fuzz.generation.draw import Draw, Recording
from opwitness.fuzz.generation.features import features_of, reach_of, structural, support_key
from opwitness.fuzz.generation.generate import PAYLOADS
from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.triage.candidate import Candidate
from opwitness.model.case import Args, Case
from opwitness.model.kinds import kind_of
from opwitness.model.problem import Problem, Symptom, Verdict
from opwitness.model.search_space import SearchSpace
from opwitness.model.tally import Support
from opwitness.oracles.confirmation import within_deadline
from opwitness.oracles.runner import Runner, new_epoch
from opwitness.oracles.sandbox.process import SHORT_TIME_LIMIT

_ROUND_SECONDS, _LONGEST_STRUCTURE_SECONDS = 0.3, 0.5
_LARGEST_RECENT = 2000  # Elements.
_LARGEST_ROUND, _REPEATABLE_ROUND = 48, 24
_QUICK_CALL_SECONDS, _FIRST_QUICK_ROUND = 0.004, 8
_SMALL_CASE = 100
_LARGE_EXAMPLE, _AHEAD_OF_A_LARGE_EXAMPLE = 50_000, 3
_FIRST_TRIES, _FIRST_TRIES_SECONDS = 4 * PAYLOADS, 0.7


def search(
    runner: Runner,
    op: Op,
    chunk: Chunk,
    space: SearchSpace | None = None,
    recent: deque[Args] | None = None,
) -> ChunkResult:
    """Run a chunk. `recent` holds the op's latest calls in these processes, and is updated."""
    recent = deque(maxlen=0) if recent is None else recent
    op.learn(runner)
    return _Search(runner, op, chunk, space or runner.target.space, recent).run()


class _Search:
    def __init__(
        self, runner: Runner, op: Op, chunk: Chunk, space: SearchSpace, recent: deque[Args]
    ) -> None:
        self._runner, self._op, self._chunk, self._recent = runner, op, chunk, recent
        self._random = random.Random(f"{chunk.seed} {chunk.op} {chunk.number}")
        self._space, self._is_alone = space, bool(running_alone(space))
        self._result = ChunkResult()
        self._time_limit: float | None = None
        self._epoch, self._effort = new_epoch(), runner.target.capabilities.effort
        n_payloads = space.n_payloads or (None if self._effort.pays_per_payload else PAYLOADS)
        feedback = self._feedback = chunk.feedback or FeedbackState()
        self._mutator, self._bulky = Mutator(feedback, self._random, n_payloads), feedback.bulky
        self._costly = CostlyDefects(runner.target, op, chunk.costly)
        self._costly.spare_eager(feedback.crashing_eager)
        self._is_paced = chunk.deadline is not None and self._effort.pays_per_payload
        self._seconds_per_call = chunk.seconds_per_call

    def run(self) -> ChunkResult:
        wanted, structures_per_round, done = self._wanted(), self._first_round_size(), 0
        period = _LARGEST_ROUND if self._chunk.feedback else _REPEATABLE_ROUND
        while (left := self._chunk.cases - self._result.tally.cases) and self._may_go_on():
            batches = []
            for drawn in itertools.islice(
                wanted, min(structures_per_round, period - done % period)
            ):
                batches.append(drawn._replace(cases=drawn.cases[: min(left, self._most_payloads)]))
                if not (left := left - len(batches[-1].cases)):
                    break
            started = time.monotonic()
            if not self._has_time_for(batches) or (judged := self._run_round(batches)) is None:
                break
            self._take(batches, judged)
            done += len(batches)
            # The size of a round depends on the clock, which a repeatable run must not.
            if self._chunk.feedback or not done % period:
                self._mutator.take_stock()
                self._costly.spare_eager(self._feedback.crashing_eager)
            # Large rounds are quicker, but a slow kernel must not carry one far past the deadline.
            seconds = time.monotonic() - started
            if seconds < _ROUND_SECONDS / 2 and not self._is_alone:
                structures_per_round = min(2 * structures_per_round, _LARGEST_ROUND)
            if self._is_paced:
                self._set_pace(seconds, batches, judged)
        self._result.seconds_per_call = self._seconds_per_call
        self._result.candidates.sort(key=lambda each: (len(each.case.calls), each.case.elements))
        self._result.feedback = self._mutator.finish()
        return self._result

    def _wanted(self) -> Iterator[Drawn]:
        chunk, space, source = self._chunk, self._space, self._random
        draws = Draws(self._op, space, self._runner.results_of, source, chunk.number)
        every = draws.on_request() if self._is_alone else draws.ordinary(self._mutator, self._bulky)
        wanted: Iterator[Drawn] = (
            drawn._replace(spares_eager=self._costly.spares_eager(drawn.cases[0], source))
            for drawn in every
            if self._is_late() or not self._costly.passes_over(drawn.cases[0], source)
        )
        if self._effort.draws_per_structure > 1:
            wanted = self._novel(wanted)
        if not chunk.feedback:
            wanted = map(self._reckon, wanted)
        seed_call = list(draws.seed_call())
        # If a small case fails too, it is far quicker to shrink than a large example.
        is_large = any(each.cases[0].elements > _LARGE_EXAMPLE for each in seed_call)
        first = itertools.islice(wanted, _AHEAD_OF_A_LARGE_EXAMPLE if is_large else 0)
        return itertools.chain(first, seed_call, wanted)

    def _reckon(self, drawn: Drawn) -> Drawn:
        """In a repeatable run, count a structure's time by its size."""
        elements = drawn.cases[0].elements * len(drawn.cases)
        self._bulky.count(reckoned_seconds(elements), is_bulky=drawn.is_bulky)
        return drawn

    def _first_round_size(self) -> int:
        is_quick = (self._seconds_per_call or math.inf) < _QUICK_CALL_SECONDS
        return _FIRST_QUICK_ROUND if is_quick and not self._is_alone else 1

    def _run_round(self, batches: list[Drawn]) -> list[list[Verdict]] | None:
        """Run the usual structures and then the bulky ones, so that each sort can be timed."""
        if not self._chunk.feedback:
            return self._run_in_time(batches)
        batches.sort(key=lambda each: each.is_bulky)
        judged: list[list[Verdict]] = []
        for is_bulky, alike in itertools.groupby(batches, lambda each: each.is_bulky):
            started = time.monotonic()
            if (verdicts := self._run_in_time(list(alike))) is None:
                return None
            self._bulky.count(time.monotonic() - started, is_bulky=is_bulky)
            judged += verdicts
        return judged

    @property
    def _most_payloads(self) -> int:
        if not self._is_paced:
            return PAYLOADS
        affordable = _LONGEST_STRUCTURE_SECONDS / (self._seconds_per_call or math.inf)
        return max(min(int(affordable), PAYLOADS), 1)

    def _set_pace(self, seconds: float, batches: list[Drawn], judged: list[list[Verdict]]) -> None:
        """Update the time per call. Refusals do not count, and it falls by half at most."""
        calls = sum(
            len(cases[0].calls) * sum(each.compared or each.is_spared for each in verdicts)
            for (cases, *_), verdicts in zip(batches, judged, strict=True)
        )
        if calls:
            self._seconds_per_call = max(seconds / calls, (self._seconds_per_call or 0) / 2)

    def _has_time_for(self, batches: list[Drawn]) -> bool:
        """Whether the last call would start in time. One case may be a sequence of several."""
        chunk = self._chunk
        if not (chunk.deadline and self._seconds_per_call):
            return True
        calls = sum(len(case.calls) for each in batches for case in each.cases)
        left = chunk.deadline + chunk.spare_seconds - time.time()
        return (calls - 1) * self._seconds_per_call <= max(left, _LONGEST_STRUCTURE_SECONDS)

    def _run_in_time(self, batches: list[Drawn]) -> list[list[Verdict]] | None:
        """Run a round. `None` if it lasts one call's time limit past the search's deadline."""
        chunk, last_moment = self._chunk, None
        is_one_call = len(batches) == len(batches[0].cases) == 1
        if chunk.deadline and self._is_paced and not is_one_call:
            last_moment = chunk.deadline + chunk.spare_seconds + self._runner.time_limit
        structures = [each.cases for each in batches]
        run = partial(self._runner.run_all, time_limit=self._time_limit, epoch=self._epoch)
        spared = [at for at, each in enumerate(batches) if each.spares_eager]
        self._result.tally.spared_eager += len(spared)
        work = partial(run, self._op.spec, structures, without_eager=spared)
        return within_deadline(self._runner, last_moment, work)

    def _novel(self, drawn: Iterator[Drawn]) -> Iterator[Drawn]:
        """Of every few structures, the one with the most that is new for its size."""
        seen, executor = set(self._chunk.seen), self._runner.target.executor
        assert executor

        def features(batch: Drawn) -> set[tuple[str, str]]:
            return structural(features_of(self._op, batch.cases[0]))

        def merit(batch: Drawn) -> tuple[bool, int, bool]:
            case, news = batch.cases[0], len(features(batch) - seen)
            return executor.can_express(case), min(news, 2), 1 < case.elements < _SMALL_CASE

        while True:
            best = max(itertools.islice(drawn, self._effort.draws_per_structure), key=merit)
            seen |= features(best)
            yield best

    def _may_go_on(self) -> bool:
        """Whether to run another round. An op's first chunk overruns until it compares a case."""
        tally, candidates = self._result.tally, self._result.candidates
        if self._chunk.stops_early and any(each.symptom.is_in_kernel for each in candidates):
            return False
        is_untouched = self._chunk.is_first and not tally.compared and tally.cases < _FIRST_TRIES
        return not self._is_late(_FIRST_TRIES_SECONDS if is_untouched else 0)

    def _is_late(self, grace: float = 0.0) -> bool:
        return self._chunk.deadline is not None and time.time() > self._chunk.deadline + grace

    def _take(self, batches: list[Drawn], judged: list[list[Verdict]]) -> None:
        for (cases, draw, fingerprint, *_), verdicts in zip(batches, judged, strict=True):
            self._result.structures.add(fingerprint)
            self._mutator.learn(draw, verdicts)
            payload = draw.seed % len(cases)
            if verdicts[payload].compared:
                features = features_of(self._op, cases[payload])
                self._result.features.update(features.items())
                self._result.tally.count_reach(reach_of(features))
                answer, size = verdicts[payload].answer, cases[0].elements
                self._mutator.learn_features(draw, verdicts, features, answer, size)
            self._count_support(cases[0], verdicts)
            first: dict[Symptom, tuple[int, Problem]] = {}
            for payload, verdict in enumerate(verdicts):
                self._result.tally.count(verdict)
                for problem in verdict.problems:
                    first.setdefault(problem.symptom, (payload, problem))
            for each in first.values():
                self._result.candidates.append(candidate := self._candidate(cases, draw, *each))
                self._feedback.crashing_eager += self._costly.known_routes(candidate)
            if any(kind_of(symptom).is_timeout for symptom in first):
                self._time_limit = SHORT_TIME_LIMIT
            if cases[0].elements <= _LARGEST_RECENT and not any(
                kind_of(s).kills_process for s in first
            ):
                self._recent += cases[0].calls

    def _candidate(
        self, cases: list[Case], draw: Draw, payload: int, problem: Problem
    ) -> Candidate:
        earlier: tuple[Args, ...] = ()
        if self._runner.target.tests(self._op.name, problem.symptom.path):
            payloads = cases[max(payload - 2, 0) : payload]
            earlier = (*self._recent, *(args for case in payloads for args in case.calls))
        candidate = Candidate.of(self._op, cases[payload], problem, self._recording(draw), earlier)
        had_short_limit = kind_of(problem.symptom).is_timeout and self._time_limit is not None
        return msgspec.structs.replace(candidate, had_short_limit=had_short_limit)

    def _recording(self, draw: Draw) -> Recording | None:
        space = msgspec.structs.replace(self._space, launches=draw.space.launches)
        recording = Recording(tuple(draw.choices), draw.seed, draw.n_payloads, space)
        return recording if draw.can_be_replayed else None

    def _count_support(self, case: Case, verdicts: Sequence[Verdict]) -> None:
        tests, legal = self._runner.target.tests, [each for each in verdicts if not each.rule]
        sound = [v for v in legal if not any(tests(case.op, p.symptom.path) for p in v.problems)]
        counts = sum(each.compared for each in sound), sum(each.unsupported for each in sound)
        if not case.is_dynamic:
            self._result.tally.count_support(
                support_key(case), Support(*counts, len(legal) - len(sound))
            )
