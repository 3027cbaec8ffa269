"""Runs one seeded chunk of cases. What it runs depends on nothing but the chunk."""

import hashlib
import itertools
import math
import random
import time
from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial

import msgspec

from opwitness.fuzz.engine.chunk import Chunk, ChunkResult
from opwitness.fuzz.feedback.mutator import Mutator
from opwitness.fuzz.feedback.state import FeedbackState
from opwitness.fuzz.generation import hypothesis_bridge
from opwitness.fuzz.generation.derived import derived_calls
from opwitness.fuzz.generation.draw import Draw, RandomDraw, Recording
from opwitness.fuzz.generation.features import features_of, reach_of, structural, support_key
from opwitness.fuzz.generation.generate import PAYLOADS, draw_batch, illegal_calls
from opwitness.fuzz.generation.large import draw_large
from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.generation.strategies.tensors import split_payloads
from opwitness.fuzz.triage.candidate import Candidate
from opwitness.model.case import Args, Case, structure_of
from opwitness.model.kinds import kind_of
from opwitness.model.problem import Problem, Symptom, Verdict
from opwitness.model.routes import follows
from opwitness.model.search_space import SearchSpace
from opwitness.model.tally import Support
from opwitness.oracles.confirmation import within_deadline
from opwitness.oracles.runner import Runner, new_epoch
from opwitness.oracles.sandbox.process import SHORT_TIME_LIMIT

# Hypothesis reaches corners that uniform draws seldom do, at several times the cost.
_HYPOTHESIS_SHARE = 0.04
_ROUND_SECONDS, _LONGEST_STRUCTURE_SECONDS = 0.3, 0.5
_LARGEST_RECENT = 2000  # Elements.
_LARGEST_ROUND, _REPEATABLE_ROUND = 48, 24
_SMALL_CASE = 100
# A large case costs as much as a hundred structures.
_LARGE_SHARE = 1 / 1500
_RULES_PER_TURN = 2
_FIRST_TRIES, _FIRST_TRIES_SECONDS = 4 * PAYLOADS, 0.7

_Drawn = tuple[list[Case], Draw]


def search(
    runner: Runner,
    op: Op,
    chunk: Chunk,
    space: SearchSpace | None = None,
    recent: deque[Args] | None = None,
) -> ChunkResult:
    """Run a chunk. `recent` holds the op's latest calls in these processes, and is updated."""
    recent = deque(maxlen=0) if recent is None else recent
    return _Search(runner, op, chunk, space or runner.target.space, recent).run()


class _Search:
    def __init__(
        self, runner: Runner, op: Op, chunk: Chunk, space: SearchSpace, recent: deque[Args]
    ) -> None:
        self._runner, self._op, self._chunk, self._recent = runner, op, chunk, recent
        self._random = random.Random(f"{chunk.seed} {chunk.op} {chunk.number}")
        self._space = space
        self._result = ChunkResult()
        self._time_limit: float | None = None
        self._n_payloads, self._epoch = space.n_payloads or PAYLOADS, new_epoch()
        self._mutator = Mutator(chunk.feedback or FeedbackState(), self._random, self._n_payloads)
        self._effort = runner.target.capabilities.effort
        self._is_paced = chunk.deadline is not None and self._effort.pays_per_payload
        self._seconds_per_call = chunk.seconds_per_call

    def run(self) -> ChunkResult:
        drawn = self._on_request() if self._space.derived else self._drawn()
        wanted: Iterator[_Drawn] = (
            batch for batch in drawn if self._is_late() or not self._is_costly(batch[0][0])
        )
        wanted = self._novel(wanted) if self._effort.draws_per_structure > 1 else wanted
        wanted = itertools.chain(self._seed_call(), wanted)
        structures_per_round, done = 1, 0
        period = _LARGEST_ROUND if self._chunk.feedback else _REPEATABLE_ROUND
        while (left := self._chunk.cases - self._result.tally.cases) and self._may_go_on():
            batches = []
            most = min(structures_per_round, period - done % period)
            for cases, draw in itertools.islice(wanted, most):
                batches.append((cases[: min(left, self._most_payloads)], draw))
                if not (left := left - len(batches[-1][0])):
                    break
            started = time.monotonic()
            if not self._has_time_for(batches) or (judged := self._run_in_time(batches)) is None:
                break
            self._take(batches, judged)
            done += len(batches)
            # The size of a round depends on the clock, which a repeatable run must not.
            if self._chunk.feedback or not done % period:
                self._mutator.take_stock()
            # Large rounds are quicker, but a slow kernel must not carry one far past the deadline.
            seconds = time.monotonic() - started
            if seconds < _ROUND_SECONDS / 2 and not self._space.derived:
                structures_per_round = min(2 * structures_per_round, _LARGEST_ROUND)
            if self._is_paced:
                self._set_pace(seconds, batches, judged)
        self._result.seconds_per_call = self._seconds_per_call
        self._result.candidates.sort(key=lambda each: (len(each.case.calls), each.case.elements))
        self._result.feedback = self._mutator.finish()
        return self._result

    @property
    def _most_payloads(self) -> int:
        if not self._is_paced:
            return self._n_payloads
        affordable = _LONGEST_STRUCTURE_SECONDS / (self._seconds_per_call or math.inf)
        return max(min(int(affordable), self._n_payloads), 1)

    def _set_pace(self, seconds: float, batches: list[_Drawn], judged: list[list[Verdict]]) -> None:
        """Update the time per call. Refusals do not count, and it falls by half at most."""
        calls = sum(
            len(cases[0].calls) * sum(each.compared or each.is_spared for each in verdicts)
            for (cases, _), verdicts in zip(batches, judged, strict=True)
        )
        if calls:
            self._seconds_per_call = max(seconds / calls, (self._seconds_per_call or 0) / 2)

    def _has_time_for(self, batches: list[_Drawn]) -> bool:
        """Whether the last call would start in time. One case may be a sequence of several."""
        chunk = self._chunk
        if not (chunk.deadline and self._seconds_per_call):
            return True
        calls = sum(len(case.calls) for cases, _ in batches for case in cases)
        left = chunk.deadline + chunk.spare_seconds - time.time()
        return (calls - 1) * self._seconds_per_call <= max(left, _LONGEST_STRUCTURE_SECONDS)

    def _run_in_time(self, batches: list[_Drawn]) -> list[list[Verdict]] | None:
        """Run a round. `None` if it lasts one call's time limit past the search's deadline."""
        chunk, last_moment = self._chunk, None
        is_one_call = len(batches) == len(batches[0][0]) == 1
        if chunk.deadline and self._is_paced and not is_one_call:
            last_moment = chunk.deadline + chunk.spare_seconds + self._runner.time_limit
        structures = [cases for cases, _ in batches]
        run = partial(self._runner.run_all, time_limit=self._time_limit, epoch=self._epoch)
        return within_deadline(self._runner, last_moment, lambda: run(self._op.spec, structures))

    def _novel(self, drawn: Iterator[_Drawn]) -> Iterator[_Drawn]:
        """Of every few structures, the one with the most that is new for its size."""
        seen, executor = set(self._chunk.seen), self._runner.target.executor
        assert executor

        def features(batch: _Drawn) -> set[tuple[str, str]]:
            return structural(features_of(self._op, batch[0][0]))

        def merit(batch: _Drawn) -> tuple[bool, int, bool]:
            case, news = batch[0][0], len(features(batch) - seen)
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

    def _draw(self, draw: Draw) -> _Drawn:
        return draw_batch(draw, self._op, self._space, self._runner.results_of), draw

    def _seed_call(self) -> Iterator[_Drawn]:
        for seed_call in self._op.seed_calls[self._chunk.number :][:1]:
            draw = RandomDraw(self._random, 1)
            draw.space = self._space
            (call,) = split_payloads(self._op.schema.with_defaults(seed_call(draw)), 1)
            yield [Case(self._op.name, (call,))], RandomDraw(self._random, 1)

    def _from_hypothesis(self) -> Iterator[_Drawn]:
        """Hypothesis's examples, in growing lots. Its first is always the same, so it runs once."""
        strategy = hypothesis_bridge.as_strategy(self._draw, n_payloads=self._n_payloads)
        for turn in itertools.count():
            seed, most = self._random.getrandbits(64), 3 << min(turn, 4)
            examples = hypothesis_bridge.examples(strategy, seed=seed, most=most)
            yield from examples[bool(turn or self._chunk.number) :] or examples

    def _drawn(self) -> Iterator[_Drawn]:
        source, space, from_hypothesis = self._random, self._space, self._from_hypothesis()
        yield from itertools.islice(from_hypothesis, 0 if self._chunk.number else 3)
        illegal = illegal_calls(source, self._op, space, self._runner.results_of)
        for turn in itertools.count():
            yield from itertools.islice(illegal, _RULES_PER_TURN if turn > 1 else 0)
            if (dice := source.random()) < _LARGE_SHARE * space.size_odds[2]:
                if large := draw_large(source, self._op, space, self._runner.results_of):
                    yield [large[0]], large[1]
            elif dice < _HYPOTHESIS_SHARE:
                yield next(from_hypothesis)
            elif space.guided:
                yield self._draw(self._mutator.next_draw())
            else:
                yield self._draw(RandomDraw(source, self._n_payloads))

    def _on_request(self) -> Iterator[_Drawn]:
        """The derived calls that flags ask for, or else an ordinary draw, so that chunks end."""
        source, results_of = self._random, self._runner.results_of
        for derived in itertools.cycle(
            derived_calls().by_name[name] for name in self._space.derived
        ):
            case = derived.draw_on_request(source, self._op, self._space, results_of)
            draw = RandomDraw(source, 1)  # No recording leads to it, and it is never mutated.
            yield ([case], draw) if case else self._draw(draw)

    def _take(self, batches: list[_Drawn], judged: list[list[Verdict]]) -> None:
        for (cases, draw), verdicts in zip(batches, judged, strict=True):
            self._result.structures.add(_fingerprint(cases[0]))
            self._mutator.learn_code(draw, verdicts)
            self._mutator.count_support(draw, verdicts[0])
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
            self._result.candidates += [
                self._candidate(cases, draw, *each) for each in first.values()
            ]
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
        recording = Recording(tuple(draw.choices), draw.seed, draw.n_payloads, self._space)
        return recording if draw.can_be_replayed else None

    def _count_support(self, case: Case, verdicts: Sequence[Verdict]) -> None:
        tests, legal = self._runner.target.tests, [each for each in verdicts if not each.rule]
        sound = [v for v in legal if not any(tests(case.op, p.symptom.path) for p in v.problems)]
        counts = sum(each.compared for each in sound), sum(each.unsupported for each in sound)
        if not case.is_dynamic:
            self._result.tally.count_support(
                support_key(case), Support(*counts, len(legal) - len(sound))
            )

    def _is_costly(self, case: Case) -> bool:
        dice = self._random.random()
        routes = [route for route, share in self._chunk.costly if dice < share]
        features = features_of(self._op, case) if routes else {}
        return any(follows(route, features) for route in routes)


def _fingerprint(case: Case) -> int:
    structure = msgspec.msgpack.encode((case.plan, [structure_of(args) for args in case.calls]))
    return int.from_bytes(hashlib.blake2b(structure, digest_size=8).digest())
