"""How close an output must be to the float64 result. docs/judging.md gives the reasons."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from opwitness.model.case import Args, map_tensors, tensors_in
from opwitness.model.dtypes import DTYPES, FLOATS, Array, cast, float_limits, is_float
from opwitness.model.error_size import ErrorSize
from opwitness.model.tensor import Shape, Tensor
from opwitness.oracles.numerics.sensitivity import (
    Sensitivity,
    accumulator_of,
    finite_size,
    map_floats,
    perturbed,
)

# Given a call and all of a path's outputs: the elements of one output that need not match.
Freedom = Callable[[Args, Sequence[Tensor]], Array]

_TIMES_EAGERS_ERROR = 4
_SHORT_SUM = 56


@dataclass(frozen=True, kw_only=True)
class Tolerance:
    """Equality, where NaN equals NaN and the sign of a zero is free."""

    rounds: ClassVar[bool] = False  # Whether it allows any error at all.
    efforts: ClassVar[tuple[int, ...]] = (0,)
    moves_integers: ClassVar[bool] = False  # Its bound applies to integers that come of floats.
    takes_nan_for_infinity: ClassVar[bool] = False  # The order of the arithmetic may decide which.

    free: Freedom | None = None
    # The output may be empty: eager leaves it so on some layouts, which a plan cannot foresee.
    omissible: bool = False

    def bound(self, sensitivity: Sensitivity, effort: int) -> Array | float:
        """The error allowed in each element. A mismatch is retried at each of `efforts`."""
        return 0.0

    def rough_bound(self, args: Args, eager: Tensor) -> Array | float:
        """An overestimate of `bound` that runs nothing, from the call and eager's output."""
        return 0.0

    def first_runs(self, args: Args, dtype: str) -> Sequence[Args]:
        """Given the reference's call: the other calls that `bound` starts with, for a `dtype`."""
        return ()

    def overflows_past(self, dtype: str) -> float | None:
        """The size of a right answer from which any NaN or infinity passes, if there is one."""
        return None

    def without_extremes(self, args: Args) -> Sequence[Args]:
        """Calls with the extreme inputs replaced. Elements that change with them are excused."""
        return ()


class SameBits(Tolerance):
    """For encoded data, where the sign of a zero counts too."""


@dataclass(frozen=True, kw_only=True)
class Unspecified(Tolerance):
    """Any value will do."""

    must_be_written: bool = True


@dataclass(frozen=True, kw_only=True)
class Within(Tolerance):
    """For random values, which no reference predicts."""

    # Given a call and all of a path's outputs: the least and the most that each element may be.
    limits: Callable[[Args, Sequence[Tensor]], tuple[Array | float, Array | float]]

    def mismatch(self, args: Args, outputs: Sequence[Tensor], output: int) -> "Mismatch | None":
        got = outputs[output].numbers()
        shape = outputs[output].shape
        low, high = (np.broadcast_to(each, shape).ravel() for each in self.limits(args, outputs))
        wrong = ~((low <= got) & (got <= high)) & ~np.isnan(low)
        if not wrong.any():
            return None
        at = int(wrong.argmax())
        least, most = low[at].item(), high[at].item()
        if least == most:
            return Mismatch(at, got[at].item(), least, 0.0)
        return Mismatch(at, got[at].item(), least / 2 + most / 2, most / 2 - least / 2)


@dataclass(frozen=True, kw_only=True)
class Reconstructs(Tolerance):
    """For factors that are not unique. Together they must give the matrix back."""

    # A function in `oracles/pytorch/residuals.py`, and the options that it takes.
    name: str
    options: tuple[object, ...] = ()
    # Given a call and a path's outputs: the residual and the most that it may be, if that is known.
    measure: Callable[[Args, Sequence[Tensor]], tuple[float, float] | None]

    def mismatch(self, args: Args, outputs: Sequence[Tensor], output: int) -> "Mismatch | None":
        residual, allowed = self.measure(args, outputs) or (0.0, 0.0)
        return Mismatch(0, residual, 0.0, allowed) if residual > allowed else None


# These judge a path's outputs by themselves, and need no reference.
SELF_JUDGING = Within | Reconstructs

EXACT = Tolerance()
UNSPECIFIED = Unspecified()
UNINITIALIZED = Unspecified(must_be_written=False)
SCRATCH = Unspecified(must_be_written=False, omissible=True)


@dataclass(frozen=True, kw_only=True)
class Accumulated(Tolerance):
    """Sums of products, in any order, in an accumulator of at least float32."""

    rounds: ClassVar[bool] = True
    terms: Callable[[Args], Array | int]  # How many terms each element has.
    # The call that gives each element's sum of absolute terms.
    absolute: Callable[[Args], Args] = lambda args: absolute_values(args)
    averages: bool = False

    def bound(self, sensitivity: Sensitivity, effort: int) -> Array | float:
        dtype = sensitivity.dtype
        out, accumulator = float_limits(dtype), sensitivity.accumulator
        magnitude = sensitivity.rerun(self.absolute(sensitivity.args))
        if magnitude is None:
            return np.inf
        terms = self.terms(sensitivity.args)
        magnitude = np.where(terms, magnitude, 0)  # A mean of no terms is NaN in any order.
        size = finite_size(sensitivity.exact)
        # A mean may round its sum and its count to the output's dtype before it divides.
        rounding = out.eps * size * (2 if self.averages else 1)
        # In float64 the reference is no better than the kernel, and errs as much.
        unit = accumulator.eps if dtype == "float64" else accumulator.eps / 2
        underflow = out.smallest + terms * accumulator.smallest
        bound = rounding + (terms + 1) * unit * magnitude + underflow
        if not self.averages and _all_integers(sensitivity.args):
            # No partial sum rounds, so only the final conversion may.
            final_rounding = np.abs(cast(cast(size, dtype), "float64") - size)
            exactly = finite_size(final_rounding)
            bound = np.where(magnitude < 1 / accumulator.eps, exactly, bound)
        # Some order of these terms overflows the accumulator, and so has no right answer.
        total = magnitude * (terms if self.averages else 1)
        return np.where(total * (1 + (terms + 1) * unit) < accumulator.largest, bound, np.inf)

    def first_runs(self, args: Args, dtype: str) -> Sequence[Args]:
        return [self.absolute(args)]

    def rough_bound(self, args: Args, eager: Tensor) -> Array | float:
        accumulator = accumulator_of(eager.dtype)
        factors = [tensor for _, tensor in tensors_in(args) if _is_factor(tensor)]
        factors = factors or [tensor for _, tensor in tensors_in(args)]
        terms = float(np.max(self.terms(args), initial=0)) + 1
        # Each term is at most a product of one value from each input, and a small number.
        magnitude = 4 * terms * math.prod(map(_largest, factors))
        if magnitude >= accumulator.largest:
            return np.inf
        rounding = 2 * float_limits(eager.dtype).eps * finite_size(eager.numbers())
        return np.asarray(rounding + terms * accumulator.eps * magnitude)


def _is_factor(tensor: Tensor) -> bool:
    """Whether it holds values or quantized codes, and not indices."""
    return is_float(tensor.dtype) or DTYPES[tensor.dtype].size == 1


def _largest(tensor: Tensor) -> float:
    """Its largest finite magnitude, or 1 if that is more."""
    sizes = np.abs(tensor.numbers(), dtype=float)
    largest = float(sizes.max(initial=1))
    return largest if math.isfinite(largest) else float(finite_size(sizes).max(initial=1))


@dataclass(frozen=True, kw_only=True)
class Rounded(Tolerance):
    """A few operations, each of which may round to the dtype `through`."""

    rounds: ClassVar[bool] = True
    through: str
    steps: int
    cancels: Callable[[Args], Array] | None = None  # As in `Conditioned`.

    def bound(self, sensitivity: Sensitivity, effort: int) -> Array | float:
        cancelled = _cancelled(self.cancels, sensitivity.args, sensitivity.shape)
        return self._bound(finite_size(sensitivity.exact), cancelled, sensitivity.dtype)

    def rough_bound(self, args: Args, eager: Tensor) -> Array | float:
        cancelled = _cancelled(self.cancels, args, eager.shape)
        return 2 * self._bound(finite_size(eager.numbers()), cancelled, eager.dtype)

    def _bound(self, size: Array, cancelled: Array | float, dtype: str) -> Array:
        out, inner = float_limits(dtype), float_limits(self.through)
        fixed = out.smallest + inner.smallest + inner.eps * cancelled
        bound: Array = (out.eps + self.steps * inner.eps) / 2 * size + fixed
        if inner.largest < out.largest:
            return np.where(size + bound > inner.largest, np.inf, bound)
        return bound


@dataclass(frozen=True, kw_only=True)
class Conditioned(Tolerance):
    """Any other arithmetic: as close as the exact result for slightly different inputs."""

    rounds: ClassVar[bool] = True
    # How many perturbations to try. They can cancel by chance, so a mismatch gets more and more.
    efforts: ClassVar[tuple[int, ...]] = (0, 1, 3, 24)

    terms: int = 0  # The length of the longest sum behind an element, if there is one.
    # The length of a sum of positive terms that only scales the element, as in softmax.
    positive_terms: int = 0
    # The size of terms that a sound formula subtracts from one another on the way to an element.
    # No change to the inputs shows their rounding, since it moves both alike.
    cancels: Callable[[Args], Array] | None = None
    is_elementwise: bool = False

    def bound(self, sensitivity: Sensitivity, effort: int) -> Array | float:
        if _has_no_bound(sensitivity, self.terms):
            return np.inf
        step = _step(sensitivity, self.terms)
        spread = sensitivity.spread(step, effort, is_summed=bool(self.terms))
        if self.is_elementwise:
            spread = np.where(_is_at_a_pole(sensitivity), 0, spread)
        return self._around(sensitivity, spread, step, self.positive_terms)

    def first_runs(self, args: Args, dtype: str) -> Sequence[Args]:
        return [perturbed(args, dtype, _perturbation(dtype, self.terms), 0)]

    def _around(
        self, sensitivity: Sensitivity, spread: Array, step: Array | float, terms: Array | int
    ) -> Array:
        out, accumulator = float_limits(sensitivity.dtype), accumulator_of(sensitivity.dtype)
        relative = step + terms * sensitivity.accumulator.eps / 2
        rounding = (out.eps + relative) * finite_size(sensitivity.exact) + out.smallest
        # As in 1 / (1 + exp(x)), a step may overflow where the result is merely subnormal.
        rounding += accumulator.smallest_normal
        if sensitivity.narrowed_to and (self.terms or np.any(terms)):
            rounding += sensitivity.accumulator.smallest * np.maximum(self.terms, terms)
        rounding += relative * _cancelled(self.cancels, sensitivity.args, sensitivity.shape)
        return np.asarray(rounding + 2 * spread + _TIMES_EAGERS_ERROR * sensitivity.eager_error)

    def rough_bound(self, args: Args, eager: Tensor) -> Array | float:
        """Assume that no op is much steeper than `exp`, or than `tan` near a pole."""
        size = np.maximum(finite_size(eager.numbers()), 1)
        given = [tensor for _, tensor in tensors_in(args)]
        if self.is_elementwise and len(given) == 1:
            steepness = np.maximum(finite_size(given[0].numbers().astype(float)), size)
        else:
            steepness = np.maximum(max(map(_largest, given)), size)
        if self.is_elementwise:
            steepness = np.maximum(steepness, _largest_operand(args))
        relative = _perturbation(eager.dtype, self.terms) + _sum_error(
            eager.dtype, self.positive_terms
        )
        cancelled = _cancelled(self.cancels, args, eager.shape)
        return np.asarray(relative * (4 * steepness * size + 3 * cancelled))


class Measured(Conditioned):
    """For an op whose formula is not known: how many terms each element has is found by trial."""

    def bound(self, sensitivity: Sensitivity, effort: int) -> Array | float:
        if effort <= 1:
            return super().bound(sensitivity, effort)
        terms = sensitivity.fan_in
        spread, steps = np.zeros_like(sensitivity.exact), np.zeros_like(sensitivity.exact)
        # Elements with about as many terms share their perturbations.
        ranks = np.ceil(np.log2(np.maximum(terms, 2)) / 3)
        for rank in np.unique(ranks):
            # `_around` allows for the worst that such a sum can err, so a quarter will do here.
            longest = int(terms[ranks == rank].max())
            step = _step(sensitivity, max(longest // 4, min(longest, _SHORT_SUM)))
            moved = sensitivity.spread(step, effort, is_summed=True)
            spread = np.where(ranks == rank, moved, spread)
            steps[ranks == rank] = step
        bound = self._around(sensitivity, spread, steps, terms)
        return np.where(_has_no_bound(sensitivity, terms), np.inf, bound)

    def rough_bound(self, args: Args, eager: Tensor) -> Array | float:
        return np.inf


class Reordered(Measured):
    """For a reference that runs in the call's own dtypes, and so may overflow as a kernel may."""

    def without_extremes(self, args: Args) -> Sequence[Args]:
        """On extreme inputs, the order of the arithmetic decides whether a result overflows."""
        given = [t.parts for _, t in tensors_in(args) if t.parts.dtype in FLOATS]
        if not any(_is_extreme(each.numbers(), each.dtype).any() for each in given):
            return ()

        def replaced(by: float) -> Args:
            return map_floats(args, lambda x, dtype: np.where(_is_extreme(x, dtype), by, x))

        return replaced(0.5), replaced(math.nan)


def _largest_operand(args: Args) -> float:
    """The largest operand after the first. With a huge exponent, `pow` jumps at a base of 1."""
    later = [each.numbers() if isinstance(each, Tensor) else each for each in args.values()][1:]
    numbers = [each for each in later if isinstance(each, np.ndarray | int | float)]
    sizes = (np.fmax.reduce(np.abs(each, dtype=float), None, initial=0) for each in numbers)
    return float(max(sizes, default=0))


def _is_extreme(values: Array, dtype: str) -> Array:
    return np.asarray(~(np.abs(values) < math.sqrt(float_limits(dtype).largest)))


def _is_at_a_pole(sensitivity: Sensitivity) -> Array:
    """Where exact operands give NaN or an infinity, as in `atanh(1)`, and not by overflowing."""
    if sensitivity.dtype == "float64":  # The reference itself overflows there.
        return np.isnan(sensitivity.exact)
    return np.asarray(~np.isfinite(sensitivity.exact))


def _sum_error(dtype: str, terms: Array | int) -> Array | float:
    """The most that a sum errs in any order, as a fraction of the sum of its terms' sizes."""
    return terms * accumulator_of(dtype).eps / 2


def _perturbation(dtype: str, terms: int) -> float:
    """The fraction by which inputs are perturbed. A short sum gets extra, for other operations."""
    ulps = min(2 * max(terms, 1), 2 * _SHORT_SUM + terms / 2) + 16
    return max(2 * float_limits(dtype).eps, ulps * accumulator_of(dtype).eps)


def _step(sensitivity: Sensitivity, terms: int) -> float:
    """`_perturbation`, or more for a sum that a contract lets a kernel keep in a narrow dtype."""
    step = _perturbation(sensitivity.dtype, terms)
    if not (terms and sensitivity.narrowed_to):
        return step
    return max(step, (min(terms, (_SHORT_SUM + terms) / 2) + 2) * sensitivity.accumulator.eps)


def _has_no_bound(sensitivity: Sensitivity, terms: Array | int) -> Array | bool:
    """Where perturbing the inputs would not show what a narrow accumulator does.

    So many squares may overflow it, and a lone term minus its rounded mean is not 0.
    """
    if not sensitivity.narrowed_to:
        return False
    floats = [tensor.parts for _, tensor in tensors_in(sensitivity.args)]
    largest = max((_largest(each) for each in floats if is_float(each.dtype)), default=1)
    # A distance between two inputs may be twice as large as either.
    return np.asarray(
        (terms * 4 * largest * largest >= sensitivity.accumulator.largest) | (terms == 1)
    )


def _cancelled(cancels: Callable[[Args], Array] | None, args: Args, shape: Shape) -> Array | float:
    if cancels is None:
        return 0.0
    return np.broadcast_to(finite_size(cancels(args)), shape).ravel()


def absolute_values(args: Args) -> Args:
    """The call on magnitudes. Non-finite values become 0, since they decide a sum in any order."""

    def absolute(_: str, tensor: Tensor) -> Tensor:
        if tensor.dtype != "float64":
            return tensor
        return Tensor(tensor.spec, finite_size(tensor.flat).tobytes())

    return map_tensors(args, absolute)


def _all_integers(args: Args) -> bool:
    floats = [tensor.flat for _, tensor in tensors_in(args) if tensor.dtype == "float64"]
    return all((values == np.rint(values)).all() for values in floats)


@dataclass(frozen=True)
class Mismatch:
    position: int  # In logical row-major order.
    got: float | int
    expected: float | int
    tolerance: float
    error: ErrorSize | None = None  # Over all the wrong elements.
    furthest: tuple[int, float | int, float | int] | None = None  # Its position, got and expected.


def differing(got: Tensor, expected: Tensor, tolerance: Tolerance, bound: Array | float) -> Array:
    """Which elements of `got` are further than `bound` from `expected`."""
    mine, theirs = got.numbers(), expected.numbers()
    if not is_float(got.dtype):
        is_near = np.abs(mine - theirs.astype(np.float64)) <= np.where(bound, bound, -1)
        return np.asarray((mine != theirs) & ~is_near)
    if not tolerance.rounds:
        theirs = cast(cast(theirs, got.dtype), "float64")
    close = (mine == theirs) | (np.isnan(mine) & np.isnan(theirs))
    if isinstance(tolerance, SameBits):
        return np.asarray(~close | ((mine == 0) & (np.signbit(mine) != np.signbit(theirs))))
    if tolerance.rounds:
        largest = float_limits(got.dtype).largest
        overflows = np.isinf(mine) & (theirs * np.sign(mine) + bound > largest)
        close |= (np.abs(mine - theirs) <= bound) | overflows | np.isinf(bound)
    if (limit := tolerance.overflows_past(got.dtype)) is not None:
        close |= ~np.isfinite(mine) & ~(np.abs(theirs) < limit)
    if tolerance.takes_nan_for_infinity:
        close |= np.isnan(mine) & np.isinf(theirs)
    return np.asarray(~close)


def useful_bound(results: Array) -> Array:
    """The largest bound that still tells each result from an arbitrary number."""
    return np.asarray(np.fmax(np.abs(results), 1) / 2)


def plainly_agree(got: Tensor, eager: Tensor, tolerance: Tolerance) -> bool:
    """A quick test that spares the float64 run: equal to eager, or next to it in a wide dtype."""
    if isinstance(tolerance, SameBits):
        return False
    if not is_float(got.dtype):
        return bool((got.flat == eager.flat).all())
    if got.dtype != eager.dtype or DTYPES[got.dtype].size < 4 or not tolerance.rounds:
        return not differing(got, eager, EXACT, 0).any()
    mine, theirs = got.flat, eager.flat
    slack = float_limits(got.dtype).eps * np.minimum(np.abs(mine), np.abs(theirs))
    return bool((np.abs(mine - theirs) <= slack).all())
