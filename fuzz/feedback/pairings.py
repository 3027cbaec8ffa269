"""Which pairs of factors' levels the search of an op has tried, and draws that add to them."""

import random
from collections.abc import Mapping, Sequence

import msgspec

from opwitness.fuzz.generation.draw import RandomDraw
from opwitness.fuzz.generation.factors import Level

# For the bit of each level, the bits of the levels that it is paired with.
Pairs = dict[int, int]

# After this many covering draws in a row with no new pair, the rest are taken to be out of reach.
_PATIENCE = 12


class Pairings(msgspec.Struct):
    tried: Pairs = {}  # In a case that was compared.
    offered: Pairs = {}  # By the generator, in one call.
    # Drawn in this lap. A defect needs more than its pairing, so all are covered again and again.
    in_this_lap: Pairs = {}
    idle_draws: int = 0

    def count(self, levels: Sequence[Level], *, was_compared: bool, is_covering: bool) -> None:
        chosen, offered = (sum(column) for column in zip((0, 0), *levels, strict=True))
        is_new = False
        for level in levels:
            others = chosen - level.chosen
            is_new |= _add(self.in_this_lap, level.chosen, others)
            if was_compared:
                _add(self.tried, level.chosen, others)
            # The levels that one use offers share an entry, which keeps this quick.
            _add(self.offered, level.offered, offered - level.offered)
        if is_covering:
            self.idle_draws = 0 if is_new else self.idle_draws + 1
        if self.idle_draws > _PATIENCE:
            self.in_this_lap, self.idle_draws = {}, 0

    def absorb(self, other: "Pairings") -> None:
        for mine, theirs in ((self.tried, other.tried), (self.offered, other.offered)):
            for bits, paired in theirs.items():
                _add(mine, bits, paired)
        self.in_this_lap, self.idle_draws = dict(other.in_this_lap), other.idle_draws

    def totals(self) -> tuple[int, int]:
        """How many pairs were tried, and how many were on offer."""
        offered: Pairs = {}
        for bits, paired in self.offered.items():
            while bit := bits & -bits:
                _add(offered, bit, paired)
                bits -= bit
        return _size(self.tried), _size(offered)


def _add(pairs: Pairs, bits: int, paired: int) -> bool:
    before = pairs.get(bits, 0)
    pairs[bits] = before | paired
    return pairs[bits] != before


def _size(pairs: Pairs) -> int:
    return sum(paired.bit_count() for paired in pairs.values()) // 2


class CoveringDraw(RandomDraw):
    """Gives each factor the level that makes the most new pairs with the levels so far."""

    def __init__(self, source: random.Random, n_payloads: int, done: Mapping[int, int]) -> None:
        super().__init__(source, n_payloads)
        self._done = done

    def _preferred(self, offered: Mapping[str, Level]) -> str:
        chosen = sum(level.chosen for level in self.levels)

        def merit(name: str) -> float:
            return (chosen & ~self._done.get(offered[name].chosen, 0)).bit_count() + self._random()

        return max(offered, key=merit)
