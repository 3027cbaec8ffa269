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

from opwitness.fuzz import hypothesis_bridge
from opwitness.fuzz.draw import Draw, RandomDraw
from opwitness.fuzz.features import features_of, reach_of, structural, support_key
from opwitness.fuzz.generate import LANES, draw_batch, illegal_calls
from opwitness.fuzz.guidance.guide import Guide
from opwitness.fuzz.guidance.knowledge import Knowledge
from opwitness.fuzz.large import draw_huge, draw_large
from opwitness.fuzz.op import Op
from opwitness.fuzz.shrink.passes import Recording
from opwitness.fuzz.shrink.suspect import Suspect
from opwitness.fuzz.strategies.tensors import split_lanes
from opwitness.model.case import Args, Case, structure_of
from opwitness.model.outcome import DEATHS
from opwitness.model.problem import Problem, Symptom, Verdict
from opwitness.model.routes import Route, follows
from opwitness.model.scope import Scope
from opwitness.model.tally import Support, Tally
from opwitness.oracles.confirmation import within_deadline
from opwitness.oracles.examiner import Examiner, new_epoch
from opwitness.oracles.isolation import SHORT_TIME_LIMIT

# Hypothesis reaches corners that uniform draws seldom do, at several times the cost.
_HYPOTHESIS_SHARE = 0.04
_ROUND_SECONDS, _LONGEST_STRUCTURE_SECONDS = 0.3, 0.5
_LARGEST_RECENT = 2000  # Elements.
_LARGEST_ROUND, _REPEATABLE_ROUND = 48, 24
_CANDIDATES, _SMALL_CASE = 5, 100
# A large case costs as much as a hundred structures.
_LARGE_SHARE = 1 / 1500
_RULES_PER_TURN = 2
_FIRST_TRIES, _FIRST_TRIES_SECONDS = 4 * LANES, 0.7

_Drawn = tuple[list[Case], Draw]


class Chunk(msgspec.Struct, frozen=True):
    op: str
    seed: int
    number: int
    cases: int
    deadline: float | None = None
    # Only in a run that need not be repeatable: where known defects cost a process or a wait,
    # each with the share of such structures to pass over.
    costly: tuple[tuple[Route, float], ...] = ()
    is_first: bool = False  # Of its op, in this run.
    # Only in a run that need not be repeatable: the features of its op's cases so far.
    seen: frozenset[tuple[str, str]] = frozenset()
    knowledge: Knowledge | None = None  # Likewise.
    stops_early: bool = False  # After the first round in which a kernel fails.
    seconds_per_call: float | None = None  # The op's pace so far, in a run with a deadline.
    spare_seconds: float = 0.0  # From its own deadline to the search's.


class ChunkResult(msgspec.Struct):
    tally: Tally = msgspec.field(default_factory=lambda: Tally(chunks=1))
    structures: set[int] = set()
    suspects: list[Suspect] = []
    features: set[tuple[str, str]] = set()
    knowledge: Knowledge = msgspec.field(default_factory=Knowledge)
    seconds_per_call: float | None = None  # For the op's next chunk.


def search(
    examiner: Examiner,
    op: Op,
    chunk: Chunk,
    scope: Scope | None = None,
    recent: deque[Args] | None = None,
) -> ChunkResult:
    """`recent` holds the op's latest calls in these processes, and is kept up to date."""
    recent = deque(maxlen=0) if recent is None else recent
    return _Search(examiner, op, chunk, scope or examiner.target.scope, recent).run()


class _Search:
    def __init__(
        self, examiner: Examiner, op: Op, chunk: Chunk, scope: Scope, recent: deque[Args]
    ) -> None:
        self._examiner, self._op, self._chunk, self._recent = examiner, op, chunk, recent
        self._random = random.Random(f"{chunk.seed} {chunk.op} {chunk.number}")
        self._scope = scope
        self._result = ChunkResult()
        self._time_limit: float | None = None
        self._lanes, self._epoch = scope.lanes or LANES, new_epoch()
        self._guide = Guide(chunk.knowledge or Knowledge(), self._random, self._lanes)
        # A compilation costs the same for any number of payloads.
        self._is_paced = chunk.deadline is not None and not scope.is_lowered
        self._seconds_per_call = chunk.seconds_per_call

    def run(self) -> ChunkResult:
        drawn = self._huge() if self._scope.huge else self._drawn()
        wanted: Iterator[_Drawn] = (
            batch for batch in drawn if self._is_late() or not self._is_costly(batch[0][0])
        )
        wanted = self._novel(wanted) if self._scope.is_lowered else wanted
        wanted = itertools.chain(self._opener(), wanted)
        structures_per_round, done = 1, 0
        period = _LARGEST_ROUND if self._chunk.knowledge else _REPEATABLE_ROUND
        while (left := self._chunk.cases - self._result.tally.cases) and self._may_go_on():
            batches = []
            most = min(structures_per_round, period - done % period)
            for cases, draw in itertools.islice(wanted, most):
                batches.append((cases[: min(left, self._most_lanes)], draw))
                if not (left := left - len(batches[-1][0])):
                    break
            started = time.monotonic()
            if not self._has_time_for(batches) or (judged := self._run_in_time(batches)) is None:
                break
            self._take(batches, judged)
            done += len(batches)
            # The size of a round depends on the clock, which a repeatable run must not.
            if self._chunk.knowledge or not done % period:
                self._guide.take_stock()
            # Large rounds are quicker, but a slow kernel must not carry one far past the deadline.
            seconds = time.monotonic() - started
            if seconds < _ROUND_SECONDS / 2 and not self._scope.huge:
                structures_per_round = min(2 * structures_per_round, _LARGEST_ROUND)
            if self._is_paced:
                self._set_pace(seconds, batches, judged)
        self._result.seconds_per_call = self._seconds_per_call
        self._result.suspects.sort(key=lambda each: (len(each.case.calls), each.case.elements))
        self._result.knowledge = self._guide.finish()
        return self._result

    @property
    def _most_lanes(self) -> int:
        if not self._is_paced:
            return self._lanes
        affordable = _LONGEST_STRUCTURE_SECONDS / (self._seconds_per_call or math.inf)
        return max(min(int(affordable), self._lanes), 1)

    def _set_pace(self, seconds: float, batches: list[_Drawn], judged: list[list[Verdict]]) -> None:
        """A refusal says nothing of how long a result takes, and one quick result says little."""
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
        """A round is given up one call's time limit after the search's deadline."""
        chunk, last_moment = self._chunk, None
        is_one_call = len(batches) == len(batches[0][0]) == 1
        if chunk.deadline and self._is_paced and not is_one_call:
            last_moment = chunk.deadline + chunk.spare_seconds + self._examiner.time_limit
        structures = [cases for cases, _ in batches]
        examine = partial(
            self._examiner.examine_all,
            self._op.semantics,
            structures,
            time_limit=self._time_limit,
            epoch=self._epoch,
        )
        return within_deadline(self._examiner, last_moment, examine)

    def _novel(self, drawn: Iterator[_Drawn]) -> Iterator[_Drawn]:
        """Of every few structures, the one with the most that is new for its size."""
        seen, kernels = set(self._chunk.seen), self._examiner.target.kernels
        assert kernels

        def features(batch: _Drawn) -> set[tuple[str, str]]:
            return structural(features_of(self._op, batch[0][0]))

        def merit(batch: _Drawn) -> tuple[bool, int, bool]:
            case, news = batch[0][0], len(features(batch) - seen)
            return kernels.can_express(case), min(news, 2), 1 < case.elements < _SMALL_CASE

        while True:
            best = max(itertools.islice(drawn, _CANDIDATES), key=merit)
            seen |= features(best)
            yield best

    def _may_go_on(self) -> bool:
        """However short an op's first chunk is, it tries to compare something."""
        tally, suspects = self._result.tally, self._result.suspects
        if self._chunk.stops_early and any(each.symptom.path == "kernel" for each in suspects):
            return False
        is_untouched = self._chunk.is_first and not tally.compared and tally.cases < _FIRST_TRIES
        return not self._is_late(_FIRST_TRIES_SECONDS * is_untouched)

    def _is_late(self, grace: float = 0.0) -> bool:
        return self._chunk.deadline is not None and time.time() > self._chunk.deadline + grace

    def _draw(self, draw: Draw) -> _Drawn:
        return draw_batch(draw, self._op, self._scope, self._examiner.results_of), draw

    def _opener(self) -> Iterator[_Drawn]:
        for opener in self._op.openers[self._chunk.number :][:1]:
            draw = RandomDraw(self._random, 1)
            draw.scope = self._scope
            (call,) = split_lanes(self._op.schema.with_defaults(opener(draw)), 1)
            yield [Case(self._op.name, (call,))], RandomDraw(self._random, 1)

    def _from_hypothesis(self) -> Iterator[_Drawn]:
        """A few at first, since a chunk may be short. Its first example is always the same."""
        strategy = hypothesis_bridge.as_strategy(self._draw, lanes=self._lanes)
        for turn in itertools.count():
            seed, most = self._random.getrandbits(64), 3 << min(turn, 4)
            examples = hypothesis_bridge.examples(strategy, seed=seed, most=most)
            yield from examples[bool(turn or self._chunk.number) :] or examples

    def _drawn(self) -> Iterator[_Drawn]:
        source, scope, from_hypothesis = self._random, self._scope, self._from_hypothesis()
        yield from itertools.islice(from_hypothesis, 0 if self._chunk.number else 3)
        illegal = illegal_calls(source, self._op, scope, self._examiner.results_of)
        for turn in itertools.count():
            yield from itertools.islice(illegal, _RULES_PER_TURN if turn > 1 else 0)
            if (dice := source.random()) < _LARGE_SHARE and not scope.is_lowered:
                if large := draw_large(source, self._op, scope, self._examiner.results_of):
                    yield [large[0]], large[1]
            elif dice < _HYPOTHESIS_SHARE:
                yield next(from_hypothesis)
            elif scope.guided:
                yield self._draw(self._guide.next_draw())
            else:
                yield self._draw(RandomDraw(source, self._lanes))

    def _huge(self) -> Iterator[_Drawn]:
        """With an ordinary structure where none comes, so that every op's chunks end."""
        source = self._random
        while True:
            case = draw_huge(source, self._op, self._scope, self._examiner.results_of)
            draw = RandomDraw(source, 1)  # No recording leads to it, and it is never mutated.
            yield ([case], draw) if case else self._draw(draw)

    def _take(self, batches: list[_Drawn], judged: list[list[Verdict]]) -> None:
        for (cases, draw), verdicts in zip(batches, judged, strict=True):
            self._result.structures.add(_fingerprint(cases[0]))
            self._guide.learn_code(draw, verdicts)
            self._guide.count_support(draw, verdicts[0])
            lane = draw.seed % len(cases)
            if verdicts[lane].compared:
                features = features_of(self._op, cases[lane])
                self._result.features.update(features.items())
                self._result.tally.count_reach(reach_of(features))
                answer, size = verdicts[lane].answer, cases[0].elements
                self._guide.learn_features(draw, verdicts, features, answer, size)
            self._count_support(cases[0], verdicts)
            first: dict[Symptom, tuple[int, Problem]] = {}
            for lane, verdict in enumerate(verdicts):
                self._result.tally.count(verdict)
                for problem in verdict.problems:
                    first.setdefault(problem.symptom, (lane, problem))
            self._result.suspects += [self._suspect(cases, draw, *each) for each in first.values()]
            if any(symptom.kind == "hang" for symptom in first):
                self._time_limit = SHORT_TIME_LIMIT
            if cases[0].elements <= _LARGEST_RECENT and not any(s.kind in DEATHS for s in first):
                self._recent += cases[0].calls

    def _suspect(self, cases: list[Case], draw: Draw, lane: int, problem: Problem) -> Suspect:
        earlier: tuple[Args, ...] = ()
        if self._examiner.target.tests(self._op.name, problem.symptom.path):
            payloads = cases[max(lane - 2, 0) : lane]
            earlier = (*self._recent, *(args for case in payloads for args in case.calls))
        suspect = Suspect.of(self._op, cases[lane], problem, self._recording(draw), earlier)
        is_hasty = problem.symptom.kind == "hang" and self._time_limit is not None
        return msgspec.structs.replace(suspect, is_hasty=is_hasty)

    def _recording(self, draw: Draw) -> Recording | None:
        recording = Recording(tuple(draw.choices), draw.seed, draw.lanes, self._scope)
        return recording if draw.can_be_replayed else None

    def _count_support(self, case: Case, verdicts: Sequence[Verdict]) -> None:
        tests, legal = self._examiner.target.tests, [each for each in verdicts if not each.rule]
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
