"""Integer options that no rule bounds, such as a step, a shift or a diagonal."""

from opwitness.fuzz.generation.draw import Draw

_WIDE_SHARE = 0.04
# Each is small, or negative, once it is cut to a narrower type or something is added to it.
_PAST_A_WIDTH = (2**8 + 1, 2**16 + 1, 2**31 - 1, 2**31 - 1, 2**31, 2**32, 2**32 + 1)


def unbounded(draw: Draw, usual: int, *, signed: bool = True) -> int:
    """`usual`, or seldom an integer at the end of a narrow type's range."""
    if not draw.chance(_WIDE_SHARE):
        return usual
    size = draw.pick(_PAST_A_WIDTH)
    return -size if signed and draw.chance(0.5) else size


def diagonal(draw: Draw) -> int:
    return unbounded(draw, draw.pick((0, 1, -1, 2, -3, 200)))
