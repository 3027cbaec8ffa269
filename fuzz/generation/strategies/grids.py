"""The grids that values are quantized to: a range of integer codes, and a step."""

import numpy as np

from opwitness.fuzz.generation.draw import Draw
from opwitness.fuzz.generation.strategies.illegal import BreakableRule, rule
from opwitness.fuzz.generation.strategies.operands import fits
from opwitness.model.case import Args
from opwitness.model.dtypes import Array, float_limits

CODE_DTYPES = ("int8", "uint8", "int16", "int32")
SCALES = (1.0, 0.5, 0.1, 2.0, 0.0078125, 0.003, 1.7, 300.0)

_RANGES = (
    ("int8", -128, 127),
    ("uint8", 0, 255),
    ("int8", -127, 127),
    ("uint8", 0, 127),
    ("int8", -8, 7),
    ("int16", -32768, 32767),
    ("int32", -(2**20), 2**20),
)


def code_ranges(draw: Draw) -> tuple[str, int, int]:
    """The codes' dtype, with the least and the largest of them."""
    return draw.pick(_RANGES[:2] + _RANGES)


def range_fits(*, enforced: bool) -> BreakableRule:
    def holds(args: Args) -> bool:
        return all(fits(args[name], args["dtype"]) for name in ("quant_min", "quant_max"))

    def breaks(draw: Draw, args: Args) -> Args:
        return draw.pick(({"quant_max": 2**31}, {"quant_min": -(2**31) - 1}))

    return rule("range-fits-dtype", holds, breaks, enforced=enforced)


def is_near_a_tie(steps: Array, size: Array) -> Array:
    """Whether float32 arithmetic on numbers of this `size` could round `steps` either way."""
    return np.asarray(np.abs(steps % 1 - 0.5) <= 4 * float_limits("float32").eps * size)
