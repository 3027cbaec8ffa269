"""The tolerance for an ATen op that has no hand-written record."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from opwitness.model.case import Args, tensors_in, with_label
from opwitness.model.complex_numbers import has_complex
from opwitness.model.dtypes import COMPLEX_PARTS, FLOATS, Array, float_limits
from opwitness.model.tensor import Tensor
from opwitness.oracles.numerics.sensitivity import Sensitivity, finite_size, map_floats
from opwitness.oracles.numerics.tolerances import Conditioned

_NARROW_ULPS, _WIDE_ULPS = 8, 64
_MOST_TERMS = 2048


@dataclass(frozen=True, kw_only=True)
class UnknownFormula(Conditioned):
    """As `Conditioned`, for a formula that may round and cancel in ways that no input shows."""

    narrowest: str  # Of the call's float dtypes. A step may round to it.
    # A sound algorithm errs as if each element of a matrix moved by a share of the largest.
    is_normwise: bool = False
    is_complex: bool = False
    cancels_inputs: bool = False  # Terms as large as the product of its inputs may cancel.
    gain: float = 1.0  # What it multiplies its inputs by before they cancel.
    is_open_at_infinity: bool = False  # Though it is elementwise.
    has_large_input: bool = False  # A product of a few such inputs would overflow.

    @classmethod
    def for_call(cls, args: Args, *, is_elementwise: bool, is_normwise: bool) -> Self:
        given = [tensor for _, tensor in tensors_in(args)]
        named = [each for each in args.values() if type(each) is str]
        dtypes = [COMPLEX_PARTS.get(each, each) for each in (*named, *(t.dtype for t in given))]
        floats = [each for each in dtypes if each in FLOATS] or ["float32"]
        largest = max((each.numel for each in given), default=0)
        narrowest = max(floats, key=lambda each: float_limits(each).eps)
        limit = float_limits(narrowest).largest ** 0.25
        return cls(
            has_large_input=not all((np.abs(each.parts.numbers()) < limit).all() for each in given),
            terms=0 if is_elementwise else min(largest, _MOST_TERMS),
            is_elementwise=is_elementwise,
            is_complex=has_complex(args),
            narrowest=narrowest,
            is_normwise=is_normwise,
        )

    def bound(self, sensitivity: Sensitivity, effort: int) -> Array | float:
        bound = super().bound(sensitivity, effort)
        step = self._step(sensitivity.dtype)
        size = finite_size(sensitivity.exact)
        bound = bound + step * (size + self._scale(sensitivity.args, size))
        if self.is_complex and sensitivity.shape[-1:] == (2,):  # Overflow spreads to both parts.
            overflows = ~(np.abs(sensitivity.exact) < float_limits(sensitivity.dtype).largest)
            bound = np.where(np.repeat(overflows.reshape(-1, 2).any(axis=1), 2), np.inf, bound)
        if effort > 1:
            bound = bound + 2 * sensitivity.spread(step, effort)
        if effort > 1 and self.is_normwise:
            spread = _normwise_spread(sensitivity, step, effort)
            # A matrix that is singular to rounding may give anything, as a determinant's log does.
            bound = np.where(spread < np.maximum(size, 1) / 8, bound + 2 * spread, np.inf)
        return np.asarray(bound)

    def rough_bound(self, args: Args, eager: Tensor) -> Array | float:
        if self.is_normwise:
            return np.inf
        size = finite_size(eager.numbers())
        largest = max((_largest(tensor) for _, tensor in tensors_in(args)), default=1)
        steepness = np.maximum(size, max(largest, 1))
        slack = self._step(eager.dtype) * (size + self._scale(args, size))
        relative = self._step(eager.dtype) + self.terms * float_limits("float32").eps
        return np.asarray(slack + 4 * relative * steepness * np.maximum(size, 1))

    def overflows_past(self, dtype: str) -> float:
        largest = min(float_limits(each).largest for each in (dtype, self.narrowest))
        if self.is_elementwise:
            return largest
        return 0.0 if self.has_large_input else math.sqrt(largest) / 2

    def _step(self, dtype: str) -> float:
        eps = max(float_limits(each).eps for each in (dtype, self.narrowest))
        return eps * (_NARROW_ULPS if eps > float_limits("float32").eps else _WIDE_ULPS)

    def _scale(self, args: Args, size: Array) -> float:
        """The size of the terms that a formula may subtract from one another."""
        numbers = (each for name, value in args.items() for _, each in with_label(name, value))
        sizes = [_largest(each) for each in numbers if isinstance(each, Tensor)]
        sizes = [max(each, 1) for each in sizes]
        scale = math.prod(sizes) if self.cancels_inputs else min(max(sizes, default=1), 16)
        scale *= self.gain
        return scale if self.is_elementwise else max(scale, float(size.max(initial=0)))

    def without_extremes(self, args: Args) -> Sequence[Args]:
        """On extreme inputs, the order of the arithmetic decides whether a step overflows."""
        limit = math.sqrt(float_limits(self.narrowest).largest)

        def is_extreme(values: Array) -> Array:
            sizes = np.abs(values)
            is_finite_extreme = ((sizes > limit) & (sizes < np.inf)) | (
                (sizes > 0) & (sizes < 1 / limit)
            )
            if self.is_elementwise and not (self.is_complex or self.is_open_at_infinity):
                return np.asarray(is_finite_extreme)
            return np.asarray(is_finite_extreme | ~np.isfinite(values))

        given = [t.parts for _, t in tensors_in(args) if t.parts.dtype in FLOATS]
        if not any(is_extreme(each.numbers()).any() for each in given):
            return ()

        def replaced(by: float) -> Args:
            return map_floats(args, lambda x, _: np.where(is_extreme(x), by, x))

        return replaced(0.5), replaced(-3.0), replaced(math.nan)


def _largest(tensor: Tensor) -> float:
    return float(finite_size(tensor.parts.numbers().astype(float)).max(initial=0))


def _normwise_spread(sensitivity: Sensitivity, step: float, tries: int) -> Array:
    spread = np.zeros_like(sensitivity.exact)
    for seed in range(tries):
        rng = np.random.default_rng(seed)

        def moved(values: Array, _: str, rng: np.random.Generator = rng) -> Array:
            reach = step * finite_size(values).max(initial=0)
            return np.asarray(values + reach * rng.uniform(-1, 1, values.size))

        if (result := sensitivity.rerun(map_floats(sensitivity.args, moved))) is None:
            return np.full_like(spread, np.inf)
        spread = np.maximum(spread, np.nan_to_num(np.abs(result - sensitivity.exact), nan=np.inf))
    return spread
