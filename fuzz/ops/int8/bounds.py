"""How far a code may be from the unrounded result. docs/int8.md derives each term."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from opwitness.fuzz.ops.types import Args, Array
from opwitness.oracles.numerics.sensitivity import Sensitivity
from opwitness.oracles.numerics.tolerances import Tolerance

UNIT = 2.0**-24  # Float32's unit roundoff. A Q31 multiplier is closer than that.
# Float32 may round three scales, the steps that combine them, a sum, and the sum's product.
FLOAT_STEPS = 8
# What a float32 sum may lose, in codes. The draws keep its worst case below this.
MOST_SUM_ERROR = 0.25
# The multipliers that both a shift of under 31 bits and XNNPACK's kernels can apply.
LEAST_MULTIPLIER, MULTIPLIER_LIMIT = 2.0**-31, 256.0

_LARGEST_CODE = 255


@dataclass(frozen=True, kw_only=True)
class Requantized(Tolerance):
    """The nearest code to a number that is within `slack` of the unrounded result."""

    rounds: ClassVar[bool] = True
    moves_integers: ClassVar[bool] = True
    # Given a call and its unrounded result: the error before the last rounding, in codes.
    slack: Callable[[Args, Array], Array | float]

    def bound(self, sensitivity: Sensitivity, effort: int) -> Array | float:
        slack = self.slack(sensitivity.args, sensitivity.exact.reshape(sensitivity.shape))
        # A kernel may scale the result, and add the zero point, in float32.
        last_steps = (FLOAT_STEPS + 1) * UNIT * _LARGEST_CODE
        return np.broadcast_to(0.5 + slack + last_steps, sensitivity.shape).ravel()


def first_rounding(multiplier: Array | float) -> Array:
    """What gemmlowp's product errs by, in codes, when it is rounded before its right shift."""
    # A multiplier near a power of two may come out on either side of it.
    shifts = [-np.frexp(multiplier * (1 + side * FLOAT_STEPS * UNIT))[1] for side in (-1, 1)]
    return np.asarray(np.maximum(*(np.where(n > 0, np.ldexp(0.5, -n), 0) for n in shifts)))


def sum_error(terms: int, magnitude: Array | float) -> Array | float:
    """The most that a float32 sum of dequantized terms loses, if their sizes total `magnitude`."""
    return (terms + FLOAT_STEPS) * UNIT * magnitude
