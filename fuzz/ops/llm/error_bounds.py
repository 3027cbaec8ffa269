"""What the error bounds of these ops share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from opwitness.fuzz.generation.strategies.tensors import mostly_moderate
from opwitness.fuzz.ops.types import Args, Array, Draw, Tensor
from opwitness.model.dtypes import FloatLimits, float_limits
from opwitness.oracles.numerics.sensitivity import Sensitivity, accumulator_of, finite_size
from opwitness.oracles.numerics.tolerances import Tolerance


class Precision(NamedTuple):
    """The types that a kernel rounds to."""

    stored: FloatLimits  # The result's. An intermediate tensor may be stored in it too.
    summed: FloatLimits  # That of sums, and of other arithmetic.

    @property
    def smallest(self) -> float:
        """The most that an underflow loses. Fast `exp` routines give 0 for a subnormal result."""
        return self.stored.smallest + self.summed.smallest_normal

    def overflow(self, magnitude: Array) -> Array:
        """Infinite where terms of this total size may overflow a sum that a contract narrows."""
        return np.where(magnitude < self.summed.largest / 2, 0, np.inf)


@dataclass(frozen=True, kw_only=True)
class Propagated(Tolerance):
    """The rounding of each step of a known formula, carried through to its result.

    Perturbing the inputs would allow far more for a long sum, and would take many runs.
    """

    rounds: ClassVar[bool] = True
    # Given a call and its result's magnitudes: each element's error before the last rounding.
    error: Callable[[Args, Array, Precision], Array]

    def bound(self, sensitivity: Sensitivity, effort: int) -> Array | float:
        precision = Precision(float_limits(sensitivity.dtype), sensitivity.accumulator)
        exact = sensitivity.exact.reshape(sensitivity.shape)
        return self._bound(sensitivity.args, finite_size(exact), precision)

    def rough_bound(self, args: Args, eager: Tensor) -> Array | float:
        precision = Precision(float_limits(eager.dtype), accumulator_of(eager.dtype))
        return 2 * self._bound(args, finite_size(eager.values), precision)

    @np.errstate(all="ignore")
    def _bound(self, args: Args, size: Array, precision: Precision) -> Array:
        error = self.error(args, size, precision)
        bound = error + precision.stored.eps * size + precision.smallest
        return np.where(np.isnan(bound), np.inf, bound).ravel()


def _limit(dtype: str) -> float:
    """A sum of products of two values of this size stays far inside the accumulator's range."""
    return 2.0 ** (400 if dtype == "float64" else 48)


def is_extreme(values: Array, dtype: str) -> Array:
    """Where the order of the arithmetic may decide whether a result overflows."""
    return np.asarray(np.abs(values) > _limit(dtype))


def seldom_extreme(draw: Draw, args: Args, dtype: str) -> Args:
    return mostly_moderate(draw, args, _limit(dtype))
