"""What running the reference on other inputs shows about each element of one output."""

import copy
from collections.abc import Callable
from functools import cached_property

import numpy as np

from opwitness.model.case import Args, map_tensors, tensors_in
from opwitness.model.dtypes import FLOATS, Array, FloatLimits, cast, float_limits
from opwitness.model.tensor import Tensor


def accumulator_of(dtype: str) -> FloatLimits:
    """The limits of the type in which a good kernel computes a result of this dtype."""
    return float_limits("float64" if dtype == "float64" else "float32")


def finite_size(values: Array) -> Array:
    return np.where(np.isfinite(values), np.abs(values), 0)


def same(first: Array, second: Array) -> Array:
    """Equality, where NaN equals NaN."""
    return np.asarray((first == second) | ((first != first) & (second != second)))


def map_floats(args: Args, change: Callable[[Array, str], Array]) -> Args:
    """A copy of `args` with `change(values, dtype)` in each float or complex tensor."""

    def changed(_: str, tensor: Tensor) -> Tensor:
        parts = tensor.parts
        if parts.dtype not in FLOATS:
            return tensor
        values = change(parts.numbers(), parts.dtype)
        return Tensor(tensor.spec, cast(values, parts.dtype).tobytes())

    return map_tensors(args, changed)


def perturbed(args: Args, dtype: str, step: float, seed: int) -> Args:
    """The call with each float changed by up to the fraction `step`, for a result of `dtype`."""
    rng, smallest = np.random.default_rng(seed), float_limits(dtype).smallest

    def perturb(values: Array, own_dtype: str) -> Array:
        # A reference that runs in the call's own dtypes would round a smaller change away.
        fraction = max(step, 2 * float_limits(own_dtype).eps)
        reach = fraction * finite_size(values) + np.where(values != 0, smallest, 0)
        return np.asarray(values + reach * rng.uniform(-1, 1, values.size))

    return map_floats(args, perturb)


class Sensitivity:
    """The reference's values for one output, and the means to run it again on other inputs."""

    def __init__(
        self,
        args: Args,
        reference: Tensor,
        run: Callable[[Args], Tensor | None],
        dtype: str,
        eager: Tensor | None = None,
    ) -> None:
        """`dtype` is that of the output being judged. Leave out `eager` if it is eager's."""
        self.args = args  # As the reference takes them, which is usually in float64.
        self.shape = reference.shape
        self.exact = reference.numbers()  # Flat.
        self.dtype = dtype
        self.accumulator = accumulator_of(dtype)
        self.narrowed_to: str | None = None  # The accumulator's dtype, if a contract chose it.
        self.eager: Array | None = None
        self.eager_error: Array | float = 0.0
        if eager is not None and eager.numel == self.exact.size:
            self.eager = eager.numbers()
            self.eager_error = finite_size(self.eager - self.exact)
        # If the output being judged is the reference's own, in the call's dtypes: its values.
        self.references_own: Array | None = None
        self._run = run
        self._narrower: dict[str, Sensitivity] = {}
        self._spreads: dict[tuple[float, str], tuple[int, Array]] = {}

    def accumulating_in(self, dtype: str) -> "Sensitivity":
        """The same, for a kernel whose sums may be kept in a narrower dtype than is usual."""
        if dtype not in self._narrower:
            self._narrower[dtype] = narrower = copy.copy(self)
            narrower.accumulator, narrower.narrowed_to = float_limits(dtype), dtype
        return self._narrower[dtype]

    def rerun(self, args: Args) -> Array | None:
        tensor = self._run(args)
        return None if tensor is None or tensor.numel != self.exact.size else tensor.numbers()

    def spread(self, step: float, tries: int, *, is_summed: bool = False) -> Array:
        """How far each element moves, over `tries` or more runs on inputs perturbed by `step`."""
        # What is summed underflows as the accumulator does.
        dtype = self.narrowed_to if is_summed and self.narrowed_to else self.dtype
        done, spread = self._spreads.get((step, dtype)) or (0, np.zeros_like(self.exact))
        for seed in range(done, tries):
            result = self.rerun(perturbed(self.args, dtype, step, seed))
            if result is None:
                return np.full_like(self.exact, np.inf)
            # Stepping out of the op's domain says nothing about its slope.
            is_still = (result == self.exact) | np.isnan(result)
            change = np.where(is_still, 0, np.abs(result - self.exact))
            spread = np.maximum(spread, np.where(np.isnan(change), np.inf, change))
        self._spreads[step, dtype] = max(done, tries), spread
        return spread

    @cached_property
    def fan_in(self) -> Array:
        """About how many input elements each element depends on.

        The inputs are split at random into groups, each holding 1/sqrt(2) as many as the last, and
        one group at a time is changed. An element that depends on `n` inputs moves with about
        `2 * log2(n)` of the groups, and never with more than `n`.
        """
        floats = [t.parts for _, t in tensors_in(self.args) if t.parts.dtype in FLOATS]
        total = sum(tensor.numel for tensor in floats)
        groups = (-2 * np.log2(1 - np.random.default_rng(0).random(total))).astype(np.int64)
        moves = np.zeros(self.exact.size)
        for group in np.unique(groups):
            result = self.rerun(self._with_group_changed(groups == group))
            moves += True if result is None else ~same(result, self.exact)
        estimate = np.minimum(2 * 2 ** (moves / 2), total)
        return np.asarray(np.maximum(estimate, self._longest_index()))

    def _with_group_changed(self, chosen: Array) -> Args:
        """Change the elements that `chosen` marks, counting through all the float inputs."""
        rng, start = np.random.default_rng(0), 0

        def change(values: Array, dtype: str) -> Array:
            nonlocal start
            at = np.flatnonzero(chosen[start : start + values.size])
            start += values.size
            changed, nonzero = values.copy(), np.where(values[at] == 0, 0.25, values[at])
            changed[at] = nonzero * rng.uniform(0.5, 0.75, at.size)
            return changed

        return map_floats(self.args, change)

    def _longest_index(self) -> int:
        """The longest dimension of integers that the op may sum over, as it does a bag's indices.

        Kernels trust their indices, so these cannot be changed to find out.
        """
        integers = [t for _, t in tensors_in(self.args) if t.parts.dtype not in FLOATS and t.data]
        consumed = [tensor for tensor in integers if self.exact.size % tensor.numel]
        return max((n for t in consumed for n in t.shape if n not in self.shape), default=1)
