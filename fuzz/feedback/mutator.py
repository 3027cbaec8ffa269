"""Decides how each structure is drawn: afresh, or by mutating choices that found something new."""

import itertools
import random
import zlib
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial

import numpy as np

from opwitness.fuzz.feedback.pairings import CoveringDraw
from opwitness.fuzz.feedback.payload_count import payloads_at
from opwitness.fuzz.feedback.state import MOST_PENDING, POOL_SIZE, FeedbackState
from opwitness.fuzz.generation.choices import Choices, ReplayDraw
from opwitness.fuzz.generation.draw import Draw, RandomDraw
from opwitness.kernels_c.protocol import DTYPE_CODES
from opwitness.model.kinds import kind_of
from opwitness.model.outcome import Outcome
from opwitness.model.paths import path_of
from opwitness.model.problem import Verdict
from opwitness.model.routes import Features
from opwitness.model.trace import OPERAND_CLASSES, Trace, parse_trace

# The share of draws that are mutations. The rest are fresh, which keeps the generator's breadth.
# The share rises for a target that supports few fresh draws.
_GUIDED_SHARE, _MOST_GUIDED_SHARE = 0.35, 0.8
_COVERING_SHARE = 0.3  # Of the fresh draws.
# Of the fresh illegal calls. A missing check often lets a worse defect through, for some inputs.
_UNCHECKED_SHARE = 0.35
_WEIGHT_OF_THE_LATEST = 0.1
_BY_CODE_SHARE = 0.6
_SHARE_WITH_CONSTANTS = 0.2
_MOST_ELEMENTS_TO_KEEP = 500  # Unless it reached new code.
_MOST_AIMS = 8  # How many edited choices may try to satisfy one comparison.
_SHARE_AIMED_AGAIN, _DRAWS_AT_A_CONSTANT = 0.1, 40
_PAIR_BITS = 16
_DTYPE_CODES = frozenset(DTYPE_CODES.values())


class Mutator:
    def __init__(
        self, feedback: FeedbackState, source: random.Random, n_payloads: int | None = None
    ) -> None:
        """Without `n_payloads`, their number follows what they reveal."""
        self._state, self._random, self._fixed_payloads = feedback, source, n_payloads
        self._turns = itertools.count(feedback.illegal_turn or source.getrandbits(16))
        packed = np.frombuffer(feedback.pairs.to_bytes(1 << _PAIR_BITS - 3), np.uint8)
        self._pairs = np.unpackbits(packed)
        self._ready: list[Choices] = []
        self.take_stock()

    def take_stock(self) -> None:
        """Let what was learned so far steer the draws. Calls at fixed points keep a run seeded."""
        state = self._state
        del state.by_code[:-POOL_SIZE], state.by_features[:-POOL_SIZE]
        self._pools = list(state.by_code), list(state.by_features)
        self.launches = state.launches
        self._unchecked = sorted(state.unchecked_turns)
        self._share = min(max(1 - state.support, _GUIDED_SHARE), _MOST_GUIDED_SHARE)
        self._payload_level = state.payloads.level
        self._covered = dict(state.pairings.in_this_lap)
        self._integers = sorted(state.integers)
        self._constants = (*self._integers, *state.reals.values())
        self._ready = (self._ready + state.pending)[-MOST_PENDING:]
        state.pending = []

    def finish(self) -> FeedbackState:
        self.take_stock()
        self._state.pending, self._state.illegal_turn = self._ready, next(self._turns)
        self._state.pairs = int.from_bytes(np.packbits(self._pairs).tobytes())
        return self._state

    @property
    def n_payloads(self) -> int:
        return self._fixed_payloads or round(self._payload_level)

    def _draw(self, new: Callable[[random.Random, int], Draw]) -> Draw:
        if self._fixed_payloads:
            return new(self._random, self._fixed_payloads)
        usual, if_wide = payloads_at(self._payload_level, self._random)
        draw = new(self._random, usual)
        draw.payloads_if_wide = if_wide
        return draw

    def fresh_draw(self) -> Draw:
        """A draw that follows no earlier one. Some seek pairings that are still to be covered."""
        is_covering = self._random.random() < _COVERING_SHARE
        draw = self._draw(partial(CoveringDraw, done=self._covered) if is_covering else RandomDraw)
        draw.turns = self._turns
        if self._unchecked and self._random.random() < _UNCHECKED_SHARE:
            draw.turns = itertools.repeat(self._random.choice(self._unchecked))
        return draw

    def next_draw(self) -> Draw:
        source, (by_code, by_features) = self._random, self._pools
        if source.random() >= self._share or not (self._ready or by_code or by_features):
            return self.fresh_draw()
        if self._ready and source.random() < 0.6:
            return self._draw(partial(ReplayDraw, choices=self._ready.pop()))
        preferred = by_code if source.random() < _BY_CODE_SHARE else by_features
        if not (pool := preferred or by_code or by_features):
            return self.fresh_draw()
        # Later entries were harder to reach, so they are preferred.
        parent = pool[-1 - int(len(pool) * source.random() ** 3)]
        draw = self._draw(partial(ReplayDraw, choices=parent.mutated(source, self._integers)))
        if self._constants and source.random() < _SHARE_WITH_CONSTANTS:
            draw.constants = self._constants
        return draw

    def learn(self, draw: Draw, verdicts: Sequence[Verdict]) -> None:
        state, first = self._state, verdicts[0]
        if not (first.rule or isinstance(draw, ReplayDraw)):
            state.support += (first.compared - state.support) * _WEIGHT_OF_THE_LATEST
        if not first.rule:
            is_covering = isinstance(draw, CoveringDraw)
            state.pairings.count(draw.levels, was_compared=first.compared, is_covering=is_covering)
        elif draw.turn is not None and _lacks_a_check(first):
            state.unchecked_turns.add(draw.turn)
        state.note_launches(first.launches)
        later = parse_trace(b"".join([verdict.trace for verdict in verdicts[1:]])).edges
        state.payloads.learn(verdicts, reached_code=not later <= state.edges)
        self._learn_code(draw, verdicts)

    def _learn_code(self, draw: Draw, verdicts: Sequence[Verdict]) -> None:
        if not (records := b"".join([verdict.trace for verdict in verdicts])):
            return
        trace, state, choices = parse_trace(records), self._state, Choices.of(draw)
        is_new = not (trace.edges <= state.edges and trace.equalities <= state.comparisons)
        met = {constant for _, constant in trace.equalities - state.comparisons}
        if any(size in met for _, size in choices.forced):
            state.pending += [choices.with_only_its_sizes()] * _DRAWS_AT_A_CONSTANT
        state.edges |= trace.edges
        state.comparisons |= trace.equalities
        state.reals = trace.reals | state.reals
        self._aim(choices, trace)
        if is_new and not _is_wrong(verdicts):
            state.by_code.append(choices)

    def _aim(self, choices: Choices, trace: Trace) -> None:
        state = self._state
        for site, constant, operand in trace.comparisons:
            key = site, constant, operand if 0 <= operand < OPERAND_CLASSES else -1
            # An attempt misses if its case is illegal or stops earlier, so some are repeated.
            is_due = key not in state.comparisons or self._random.random() < _SHARE_AIMED_AGAIN
            if is_due and not {constant, operand} <= _DTYPE_CODES:
                state.comparisons.add(key)
                state.integers.add(constant)
                if (site, constant) not in state.comparisons:
                    state.pending += list(choices.aimed(constant, operand))[:_MOST_AIMS]

    def learn_features(
        self,
        draw: Draw,
        verdicts: Sequence[Verdict],
        features: Features,
        answer: Outcome,
        size: int,
    ) -> None:
        """Keep a supported structure's choices if it shows a new pair of features."""
        hashes = np.array([*map(_hash, (*features.items(), *_describe(answer)))], np.uint32)
        pairs = np.multiply.outer(hashes, hashes) >> 32 - _PAIR_BITS
        if not self._pairs[pairs].all():
            self._pairs[pairs] = 1
            if size <= _MOST_ELEMENTS_TO_KEEP and not _is_wrong(verdicts):
                self._state.by_features.append(Choices.of(draw))


def _is_wrong(verdicts: Iterable[Verdict]) -> bool:
    """Whether a kernel failed or PyTorch crashed. Mutations would only show that defect again."""
    for symptom in (problem.symptom for verdict in verdicts for problem in verdict.problems):
        kind = kind_of(symptom)
        if not path_of(symptom).is_pytorch or (kind.kills_process and not kind.is_timeout):
            return True
    return False


def _lacks_a_check(verdict: Verdict) -> bool:
    """Whether a kernel mishandled an illegal call, and lived."""
    symptoms = (problem.symptom for problem in verdict.problems)
    return any(each.is_in_kernel and not kind_of(each).kills_process for each in symptoms)


def _describe(answer: Outcome) -> list[tuple[str, str]]:
    specs = answer.specs[:2]
    return [("outcome", f"{spec.dtype} {min(spec.numel, 2)} {spec.is_plain}") for spec in specs]


@lru_cache(maxsize=4096)
def _hash(feature: tuple[str, str]) -> int:
    """A hash that is the same in every process. It is odd, so that a product loses no bits."""
    return zlib.crc32(repr(feature).encode()) | 1
