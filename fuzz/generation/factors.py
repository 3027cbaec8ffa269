"""The factors of a call: the ways in which its operands can relate, each with a few levels.

Kernels choose their fast paths by these. A generator asks its `Draw` for a factor's level, and the
search tries every pair of levels, as a covering array would.
"""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

_USES = 4  # How many of a factor's uses in one call are paired. Later ones are left to chance.


class Level(NamedTuple):
    """The level that one use of a factor took. Each level of each use has a bit of its own."""

    chosen: int
    offered: int  # The bits of the levels that it could have taken.


class Factor:
    _bits_taken = 0

    def __init__(self, weights: Mapping[str, int], uses: int = _USES) -> None:
        """`weights` says how often each level is drawn by chance. The simplest comes first."""
        self.levels, self.uses = tuple(weights), uses
        self.weighted = tuple(name for name, weight in weights.items() for _ in range(weight))
        self._first_bit = Factor._bits_taken
        Factor._bits_taken += uses * len(weights)

    @cache  # noqa: B019 (Factors are constants.)
    def offer(self, use: int, without: frozenset[str]) -> dict[str, Level]:
        """The levels to choose from, by name. None if there is no choice, or it is not paired."""
        first = self._first_bit + use * len(self.levels)
        bits = {name: 1 << first + at for at, name in enumerate(self.levels) if name not in without}
        if use >= self.uses or len(bits) < 2:
            return {}
        return {name: Level(bit, sum(bits.values())) for name, bit in bits.items()}


# A size, beside those that the call has so far.
SIZE = Factor(
    {"free": 78, "one": 4, "equal": 6, "multiple": 4, "divisor": 3, "past a vector": 5}, uses=5
)
# Which dimension an op works along.
DIMENSION = Factor({"first": 2, "last": 5, "inner": 3}, uses=1)
# Which of the result's dimensions an operand has as 1.
BROADCAST = Factor(
    {
        "none": 68,
        "last": 8,
        "first": 6,
        "an inner one": 3,
        "all but the last": 5,
        "all but the first": 3,
        "all but an inner one": 3,
        "all": 3,
        "any": 6,
    },
    uses=3,
)
# Which of the result's leading dimensions an operand lacks.
RANK = Factor({"none": 58, "those of size 1": 29, "one": 6, "several": 4}, uses=3)
LAYOUT = Factor(
    {
        "contiguous": 112,
        "offset": 8,
        "transposed": 9,
        "channels-last": 8,
        "permuted": 4,
        "padded rows": 6,
        "padded rows with an offset": 5,
        "padded columns": 3,
        "padded planes": 4,
        "stepped": 5,
        "expanded": 5,
        "expanded in front": 3,
        "expanded behind": 3,
        "odd unit strides": 3,
        "like the last": 8,
        "mixed": 9,
        "far": 5,
    }
)

# By the upper bound of the choice that draws a level, which tells these apart in a recording.
BY_BOUND = {len(each.weighted) - 1: each for each in (SIZE, BROADCAST, RANK, LAYOUT)}
