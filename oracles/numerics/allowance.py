"""The error that a contract allows on top of an op's own bound, and how much of it is used."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from opwitness.model.contract import ACCUMULATE, ERROR, Contract
from opwitness.model.dtypes import Array, cast, float_limits, is_float
from opwitness.model.tensor import Tensor
from opwitness.oracles.numerics.sensitivity import (
    Sensitivity,
    accumulator_of,
    finite_size,
    map_floats,
    same,
)
from opwitness.oracles.numerics.tolerances import Accumulated, Tolerance, differing

# More perturbations seldom raise a bound by this factor, so an error past it needs the allowance.
_PLAINLY_PAST = 16
_ENOUGH_EFFORT = 2


def extra_error(contract: Contract, expected: Array, dtype: str) -> Array:
    """What `rtol`, `atol` and `ulps` add for each element. In integers an ulp is one code."""
    size = finite_size(expected.astype(np.float64))
    if dtype == "bool":  # Any error in it is the largest that there is.
        return np.zeros_like(size)
    ulp: Array | float = 1.0
    if is_float(dtype):
        limits = float_limits(dtype)
        in_binade = np.ldexp(limits.eps, np.frexp(size)[1] - 1)
        ulp = np.where(size < limits.smallest_normal, limits.smallest, in_binade)
    return np.asarray(contract.atol + contract.rtol * size + contract.ulps * ulp)


def narrower_accumulator(contract: Contract, dtype: str) -> str | None:
    """The contract's accumulator, if it is narrower than the usual one for such a result."""
    narrow = contract.accumulate
    return narrow if narrow and float_limits(narrow).eps > accumulator_of(dtype).eps else None


def narrow_bound(
    tolerance: Tolerance, sensitivity: Sensitivity, accumulator: str, effort: int
) -> Array | float:
    """The op's bound, if its sums may be kept in this dtype."""
    bound = tolerance.bound(sensitivity.accumulating_in(accumulator), effort)
    if not isinstance(tolerance, Accumulated):
        return bound
    # An instruction that sums products in a dtype takes its factors in that dtype too.
    args = map_floats(sensitivity.args, lambda values, _: cast(values, accumulator))
    if args == sensitivity.args or (rounded := sensitivity.rerun(args)) is None:
        return bound
    moved = np.where(same(rounded, sensitivity.exact), 0, np.abs(rounded - sensitivity.exact))
    return np.asarray(bound + np.where(np.isnan(moved), np.inf, moved))


class Allowance(NamedTuple):
    """A contract as it applies to one call."""

    contract: Contract
    used: dict[str, float]  # For each key that has excused something: the largest share it took.

    def note(self, key: str, share: float = 0.0) -> None:
        self.used[key] = max(self.used.get(key, 0.0), share)


class WiderBound:
    """Judges the elements of one output that are past the op's own bound."""

    def __init__(
        self,
        allowance: Allowance,
        tolerance: Tolerance,
        got: Tensor,
        expected: Tensor,
        sensitivity: Callable[[], Sensitivity | None],
    ) -> None:
        self._allowance, self._tolerance, self._sensitivity = allowance, tolerance, sensitivity
        self._got, self._expected = got, expected
        self._errors = _distance(got, expected, tolerance)
        self._extra = extra_error(allowance.contract, expected.numbers(), got.dtype)
        narrow = narrower_accumulator(allowance.contract, got.dtype)
        self._accumulator = narrow if tolerance.rounds else None
        # As of the last call to `excuses`.
        self.bound: Array = self._extra
        self.wrong: Array = np.zeros(got.numel, bool)

    def excuses(self, wrong: Array, own: Array | float, effort: int) -> bool:
        """Whether the contract allows these elements, which are past `own` at this effort.

        It says no while a little more effort may show that the contract is not needed.
        """
        is_last = effort == self._tolerance.efforts[-1]
        if not (effort or is_last):
            return False
        own = narrow = np.broadcast_to(own, wrong.shape)
        self._widen(wrong, own)
        if self.wrong.any() and self._accumulator and (sensitivity := self._sensitivity()):
            summed = narrow_bound(self._tolerance, sensitivity, self._accumulator, effort)
            self._widen(wrong, narrow := np.fmax(own, summed))
        if self.wrong.any():
            return False
        errors = self._errors
        if not (is_last or effort >= _ENOUGH_EFFORT or (errors > _PLAINLY_PAST * own)[wrong].any()):
            return False
        if (past := wrong & (errors > narrow)).any() or narrow is own:
            self._allowance.note(ERROR, _share(errors, narrow, self.bound, past))
        if narrow is not own:
            self._allowance.note(ACCUMULATE, _share(errors, own, narrow, wrong))
        return True

    def _widen(self, wrong: Array, base: Array) -> None:
        self.bound = base + self._extra
        self.wrong = wrong & ~((self._errors <= self.bound) & (self.bound > 0))
        if self._tolerance.rounds and is_float(self._got.dtype):  # It knows of overflows.
            self.wrong &= differing(self._got, self._expected, self._tolerance, self.bound)


def _distance(got: Tensor, expected: Tensor, tolerance: Tolerance) -> Array:
    mine, right = got.numbers(), expected.numbers()
    if mine.dtype.kind == right.dtype.kind == "i":  # The difference may need all 64 bits.
        apart = np.maximum(mine, right).view(np.uint64) - np.minimum(mine, right).view(np.uint64)
        return apart.astype(np.float64)
    right = right if tolerance.rounds else expected.astype(got.dtype).numbers()
    return np.asarray(np.abs(mine - right))


def _share(errors: Array, low: Array, high: Array, among: Array) -> float:
    """How far the worst of these errors is on the way from one bound to the other."""
    shares = ((errors - low) / (high - low))[among]
    return float(np.clip(shares[np.isfinite(shares)], 0, 1).max(initial=0))
