"""Chooses each structure's draws: fresh ones, or a mutation of some that brought news."""

import random
import zlib
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np

from opwitness.fuzz.feedback.state import MOST_PENDING, POOL_SIZE, FeedbackState
from opwitness.fuzz.generation.choices import Choices, ReplayDraw
from opwitness.fuzz.generation.draw import Draw, RandomDraw
from opwitness.kernels_c.protocol import DTYPE_CODES
from opwitness.model.outcome import Outcome
from opwitness.model.problem import Verdict
from opwitness.model.routes import Features
from opwitness.model.trace import OPERAND_CLASSES, Trace, parse_trace

# The rest are fresh, so that guidance cannot starve what the generator does well.
# A target that supports few of them gets more relatives of those that it does.
_GUIDED_SHARE, _MOST_GUIDED_SHARE = 0.35, 0.8
_WEIGHT_OF_THE_LATEST = 0.1
_BY_CODE_SHARE = 0.6
_SHARE_WITH_CONSTANTS = 0.2
_MOST_ELEMENTS_TO_KEEP = 500  # Unless it reached new code.
_MOST_AIMS = 8  # At one comparison.
_SHARE_AIMED_AGAIN, _DRAWS_AT_A_CONSTANT = 0.1, 40
_PAIR_BITS = 16
_DTYPE_CODES = frozenset(DTYPE_CODES.values())


class Mutator:
    def __init__(self, feedback: FeedbackState, source: random.Random, n_payloads: int) -> None:
        self._known, self._random, self._n_payloads = feedback, source, n_payloads
        packed = np.frombuffer(feedback.pairs.to_bytes(1 << _PAIR_BITS - 3), np.uint8)
        self._pairs = np.unpackbits(packed)
        self._ready: list[Choices] = []
        self.take_stock()

    def take_stock(self) -> None:
        """What has been learned steers the draws only from here on, which keeps runs repeatable."""
        known = self._known
        del known.by_code[:-POOL_SIZE], known.by_features[:-POOL_SIZE]
        self._pools = list(known.by_code), list(known.by_features)
        self._share = min(max(1 - known.support, _GUIDED_SHARE), _MOST_GUIDED_SHARE)
        self._integers = sorted(known.integers)
        self._constants = (*self._integers, *known.reals.values())
        self._ready = (self._ready + known.pending)[-MOST_PENDING:]
        known.pending = []

    def finish(self) -> FeedbackState:
        self.take_stock()
        self._known.pending = self._ready
        self._known.pairs = int.from_bytes(np.packbits(self._pairs).tobytes())
        return self._known

    def next_draw(self) -> Draw:
        source, (by_code, by_features) = self._random, self._pools
        if source.random() >= self._share or not (self._ready or by_code or by_features):
            return RandomDraw(source, self._n_payloads)
        if self._ready and source.random() < 0.6:
            return ReplayDraw(source, self._n_payloads, self._ready.pop())
        pool = (by_code if source.random() < _BY_CODE_SHARE else by_features) or by_code
        if not (pool := pool or by_features):
            return RandomDraw(source, self._n_payloads)
        # What came late was hard to reach.
        parent = pool[-1 - int(len(pool) * source.random() ** 3)]
        draw = ReplayDraw(source, self._n_payloads, parent.mutated(source, self._integers))
        if self._constants and source.random() < _SHARE_WITH_CONSTANTS:
            draw.constants = self._constants
        return draw

    def count_support(self, draw: Draw, verdict: Verdict) -> None:
        if not (verdict.rule or isinstance(draw, ReplayDraw)):
            self._known.support += (verdict.compared - self._known.support) * _WEIGHT_OF_THE_LATEST

    def learn_code(self, draw: Draw, verdicts: Sequence[Verdict]) -> None:
        if not (records := b"".join([verdict.trace for verdict in verdicts])):
            return
        trace, known, choices = parse_trace(records), self._known, Choices.of(draw)
        is_news = not (trace.edges <= known.edges and trace.equalities <= known.comparisons)
        met = {constant for _, constant in trace.equalities - known.comparisons}
        if any(size in met for _, size in choices.forced):
            known.pending += [choices.with_only_its_sizes()] * _DRAWS_AT_A_CONSTANT
        known.edges |= trace.edges
        known.comparisons |= trace.equalities
        known.reals = trace.reals | known.reals
        self._aim(choices, trace)
        if is_news and not _is_wrong(verdicts):
            known.by_code.append(choices)

    def _aim(self, choices: Choices, trace: Trace) -> None:
        known = self._known
        for site, constant, operand in trace.comparisons:
            key = site, constant, operand if 0 <= operand < OPERAND_CLASSES else -1
            # An aim can miss, if its case is illegal or never gets as far.
            is_due = key not in known.comparisons or self._random.random() < _SHARE_AIMED_AGAIN
            if is_due and not {constant, operand} <= _DTYPE_CODES:
                known.comparisons.add(key)
                known.integers.add(constant)
                if (site, constant) not in known.comparisons:
                    known.pending += list(choices.aimed(constant, operand))[:_MOST_AIMS]

    def learn_features(
        self,
        draw: Draw,
        verdicts: Sequence[Verdict],
        features: Features,
        answer: Outcome,
        size: int,
    ) -> None:
        """Of a structure that the target supports."""
        hashes = np.array([*map(_hash, (*features.items(), *_describe(answer)))], np.uint32)
        pairs = np.multiply.outer(hashes, hashes) >> 32 - _PAIR_BITS
        if not self._pairs[pairs].all():
            self._pairs[pairs] = 1
            if size <= _MOST_ELEMENTS_TO_KEEP and not _is_wrong(verdicts):
                self._known.by_features.append(Choices.of(draw))


def _is_wrong(verdicts: Iterable[Verdict]) -> bool:
    """Its relatives would only show the same defect again."""
    return any(
        p.symptom.path == "kernel" or p.symptom.kind == "crash"
        for v in verdicts
        for p in v.problems
    )


def _describe(answer: Outcome) -> list[tuple[str, str]]:
    specs = answer.specs[:2]
    return [("outcome", f"{spec.dtype} {min(spec.numel, 2)} {spec.is_plain}") for spec in specs]


@lru_cache(maxsize=4096)
def _hash(feature: tuple[str, str]) -> int:
    """Odd, so that a product loses nothing; and the same in every process."""
    return zlib.crc32(repr(feature).encode()) | 1
