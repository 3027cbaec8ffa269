"""Draws the free sizes of a call: mostly small, with one that may be wide or long."""

import math
from collections.abc import Callable, Sequence

from opwitness.fuzz.generation.draw import LONGEST_WIDE, Draw
from opwitness.fuzz.ops.inferred.sizes import FreeSize, Relations, Sizes, Slot, names_a_block

# A call's elements, and the product of its options that follow sizes, stay below these.
_LARGEST_CALL, _LARGEST_LONG_CALL, _LARGEST_GROWN_CALL = 1 << 15, 1 << 17, 1 << 19
_SMALL_CALL, _SMALL_SIZE = 4000, 8
_LONGEST_DRAWN = 5000


def draw_sizes(
    draw: Draw, relations: Relations, usual: Sequence[int] | None, bulk: Callable[[Sizes], int]
) -> dict[Slot, int]:
    """`usual` has the example's free sizes, and `bulk` says how much a call would allocate."""
    free = relations.free
    is_small = usual is not None and bulk(relations.at(usual)) <= _SMALL_CALL
    if usual is not None and is_small and draw.chance(0.1):
        return relations.at(usual)
    focus, keeps_ties = draw.integer(0, len(free) - 1), draw.chance(0.3)
    values: dict[int, int] = {}
    for at in sorted(range(len(free)), key=lambda at: at != focus):
        own = usual[at] if usual else None
        twin = next((each for each in values if usual and usual[each] == own), None)
        is_long = values.get(focus, 0) > LONGEST_WIDE
        if own and _is_block(free[at]):
            values[at] = max(int(own * draw.pick((1, 1, 1, 1, 0.5, 2, 0.25))), 1)
        elif keeps_ties and twin is not None and not is_long:
            values[at] = values[twin]
        elif own and (is_small or own <= _SMALL_SIZE or at == focus) and draw.chance(0.2):
            values[at] = own
        elif at == focus:
            values[at] = _focused(draw, free[at])
        else:
            empty = 0.02 * free[at].may_be_zero
            values[at] = draw.size(usual=5, empty=empty, wide=0 if is_long else 0.3 / len(free))
    fitting = zip(free, _within_limit(draw, relations, values, focus, bulk), strict=True)
    chosen = [size.taken.near(n) if size.taken else n for size, n in fitting]
    if min((sizes := relations.at(chosen)).values(), default=0) < 0:
        # Each term of a sum such as `a+b-1` may be 0, but not all at once.
        sizes = relations.at([max(n, 1) for n in chosen])
    for group in relations.ragged:
        if (most := min(sizes[slot] for slot in group) - 1) > 0 and draw.chance(0.35):
            less = draw.integer(1, min(most, draw.pick((1, 3, 31))))
            sizes |= {slot: sizes[slot] - less for slot in group}
    return sizes


def _is_block(size: FreeSize) -> bool:
    return any(names_a_block(name) for name, _ in size.slots)


def _focused(draw: Draw, size: FreeSize) -> int:
    longest = size.longest or 0
    long = 0.15 * (longest > LONGEST_WIDE)
    value = draw.size(usual=6, empty=0.03 * size.may_be_zero, wide=0.45, long=long)
    if value <= LONGEST_WIDE or draw.is_large:
        return min(value, longest or value)
    if longest > _LONGEST_DRAWN and draw.chance(0.15):
        value *= draw.integer(2, longest // _LONGEST_DRAWN)
    value = LONGEST_WIDE + (value - LONGEST_WIDE) % (max(longest - LONGEST_WIDE, 0) + 1)
    if draw.chance(0.25):  # Blocks are powers of two.
        return (1 << int(math.log2(value))) + draw.integer(-1, 1)
    return value


def _within_limit(
    draw: Draw,
    relations: Relations,
    drawn: dict[int, int],
    focus: int,
    bulk: Callable[[Sizes], int],
) -> list[int]:
    """Halve the largest size until the call fits. A long one is spared for as long as can be."""
    values = [drawn[at] for at in range(len(drawn))]
    is_long = drawn.get(focus, 0) > LONGEST_WIDE
    limit = _LARGEST_LONG_CALL if is_long else _LARGEST_CALL
    limit = _LARGEST_GROWN_CALL if draw.is_large else limit

    def order(at: int) -> tuple[bool, bool, int]:
        return not _is_block(relations.free[at]), not (is_long and at == focus), values[at]

    while bulk(relations.at(values)) > limit and max(values, default=0) > 1:
        largest = max((at for at, value in enumerate(values) if value > 1), key=order)
        values[largest] = (values[largest] + 1) // 2
    return values
