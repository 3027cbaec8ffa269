"""How close an output must be to the float64 result. docs/judging.md gives the reasons."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np

from opwitness.model.case import Args, map_tensors, tensors_in
from opwitness.model.dtypes import DTYPES, FLOATS, Array, FloatLimits, cast, float_limits, is_float
from opwitness.model.error_size import ErrorSize
from opwitness.model.tensor import Tensor

# Given a call and all of a path's outputs: the elements of one output that need not match.
Freedom = Callable[[Args, Sequence[Tensor]], Array]


_TIMES_EAGERS_ERROR = 4


class Evidence(Protocol):
    """The float64 run of one output, and the means to run it again on other inputs."""

    args: Args  # Widened.
    exact: Array  # Flat.
    shape: tuple[int, ...]
    accumulator: FloatLimits  # Of the type that a good kernel computes in.
    eager_error: Array | float  # 0 when it is eager that is being judged.

    def rerun(self, args: Args) -> Array | None: ...


@dataclass(frozen=True, kw_only=True)
class Criterion:
    """Equality, where NaN equals NaN and the sign of a zero is free."""

    efforts: ClassVar[tuple[int, ...]] = (0,)

    free: Freedom | None = None
    # Eager leaves it empty on some layouts, which a plan made for several calls cannot foresee.
    omissible: bool = False

    @property
    def rounds(self) -> bool:
        return False

    def bound(self, evidence: Evidence, dtype: str, effort: int) -> Array | float:
        """The error allowed in each element. A mismatch faces each of `efforts` in turn."""
        return 0.0


@dataclass(frozen=True, kw_only=True)
class SameBits(Criterion):
    """For encoded data, where the sign of a zero counts too."""


@dataclass(frozen=True, kw_only=True)
class Unspecified(Criterion):
    """Any value will do."""

    must_be_written: bool = True


@dataclass(frozen=True, kw_only=True)
class Within(Criterion):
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


EXACT = Criterion()
UNSPECIFIED = Unspecified()
UNINITIALIZED = Unspecified(must_be_written=False)


@dataclass(frozen=True, kw_only=True)
class Accumulated(Criterion):
    """Sums of products, in any order, in an accumulator of at least float32."""

    terms: Callable[[Args], Array | int]  # How many terms each element has.
    # The call that gives each element's sum of absolute terms.
    absolute: Callable[[Args], Args] = lambda args: absolute_values(args)
    averages: bool = False

    @property
    def rounds(self) -> bool:
        return True

    def bound(self, evidence: Evidence, dtype: str, effort: int) -> Array | float:
        out, accumulator = float_limits(dtype), evidence.accumulator
        magnitude = evidence.rerun(self.absolute(evidence.args))
        if magnitude is None:
            return np.inf
        terms = self.terms(evidence.args)
        size = _finite_size(evidence.exact)
        # A mean may round its sum and its count to the output's dtype before it divides.
        rounding = out.eps * size * (2 if self.averages else 1)
        # In float64 the arbiter is no better than the kernel, and errs as much.
        unit = accumulator.eps if dtype == "float64" else accumulator.eps / 2
        underflow = out.smallest + terms * accumulator.smallest
        bound = rounding + (terms + 1) * unit * magnitude + underflow
        if not self.averages and _all_integers(evidence.args):
            # No partial sum rounds, so only the final conversion may.
            final_rounding = np.abs(cast(cast(size, dtype), "float64") - size)
            exactly = _finite_size(final_rounding)
            bound = np.where(magnitude < 1 / accumulator.eps, exactly, bound)
        # Some order of these terms overflows the accumulator, and so has no right answer.
        total = magnitude * (terms if self.averages else 1)
        return np.where(total * (1 + (terms + 1) * unit) < accumulator.largest, bound, np.inf)


@dataclass(frozen=True, kw_only=True)
class Rounded(Criterion):
    """A few operations, each of which may round to the dtype `through`."""

    through: str
    steps: int
    cancels: Callable[[Args], Array] | None = None  # As in `Conditioned`.

    @property
    def rounds(self) -> bool:
        return True

    def bound(self, evidence: Evidence, dtype: str, effort: int) -> Array | float:
        out, inner = float_limits(dtype), float_limits(self.through)
        size = _finite_size(evidence.exact)
        bound = (out.eps + self.steps * inner.eps) / 2 * size + out.smallest + inner.smallest
        bound += inner.eps * _cancelled(self.cancels, evidence)
        overflows_inside = (size + bound > inner.largest) & (inner.largest < out.largest)
        return np.where(overflows_inside, np.inf, bound)


@dataclass(frozen=True, kw_only=True)
class Conditioned(Criterion):
    """Any other arithmetic: as close as the exact result for slightly different inputs."""

    # How many perturbations to try. They can cancel by chance, so a mismatch faces many.
    efforts: ClassVar[tuple[int, ...]] = (0, 1, 24)

    terms: int = 1  # The length of the longest sum behind an element.
    # The size of terms that a sound formula subtracts from one another on the way to an element.
    # No change to the inputs shows their rounding, since it moves both alike.
    cancels: Callable[[Args], Array] | None = None

    @property
    def rounds(self) -> bool:
        return True

    def bound(self, evidence: Evidence, dtype: str, effort: int) -> Array | float:
        out = float_limits(dtype)
        wobble = max(2 * out.eps, 2 * (self.terms + 8) * evidence.accumulator.eps)
        spread = np.zeros_like(evidence.exact)
        for seed in range(effort):
            result = evidence.rerun(self._perturb(evidence.args, wobble, out.smallest, seed))
            if result is None:
                return np.inf
            # Stepping out of the op's domain says nothing about its slope.
            same = (result == evidence.exact) | np.isnan(result)
            change = np.nan_to_num(np.abs(result - evidence.exact), nan=np.inf, posinf=np.inf)
            spread = np.maximum(spread, np.where(same, 0, change))
        rounding = (out.eps + wobble) * _finite_size(evidence.exact) + out.smallest
        # As in 1 / (1 + exp(x)), a step may overflow where the result is merely subnormal.
        rounding += evidence.accumulator.smallest_normal
        rounding += wobble * _cancelled(self.cancels, evidence)
        return np.asarray(rounding + 2 * spread + _TIMES_EAGERS_ERROR * evidence.eager_error)

    def _perturb(self, args: Args, wobble: float, smallest: float, seed: int) -> Args:
        return _perturbed(args, {"float64": wobble}, smallest, seed)


@dataclass(frozen=True, kw_only=True)
class Reordered(Conditioned):
    """For a reference that runs in the call's own dtypes, and so rounds as much as its rival."""

    def _perturb(self, args: Args, wobble: float, smallest: float, seed: int) -> Args:
        wobbles = {dtype: max(wobble, 2 * float_limits(dtype).eps) for dtype in FLOATS}
        return _perturbed(args, wobbles, smallest, seed)


def _cancelled(cancels: Callable[[Args], Array] | None, evidence: Evidence) -> Array | float:
    if cancels is None:
        return 0.0
    return np.broadcast_to(_finite_size(cancels(evidence.args)), evidence.shape).ravel()


def _perturbed(args: Args, wobbles: Mapping[str, float], smallest: float, seed: int) -> Args:
    rng = np.random.default_rng(seed)

    def perturb(_: str, tensor: Tensor) -> Tensor:
        if tensor.dtype not in wobbles:
            return tensor
        values = cast(tensor.flat, "float64")
        reach = wobbles[tensor.dtype] * _finite_size(values) + smallest * (values != 0)
        moved = values + reach * rng.uniform(-1, 1, values.size)
        return Tensor(tensor.spec, cast(moved, tensor.dtype).tobytes())

    return map_tensors(args, perturb)


def _finite_size(values: Array) -> Array:
    return np.where(np.isfinite(values), np.abs(values), 0)


def absolute_values(args: Args) -> Args:
    """Non-finite values become 0: they decide the result whatever the order of the terms."""

    def absolute(_: str, tensor: Tensor) -> Tensor:
        if tensor.dtype != "float64":
            return tensor
        return Tensor(tensor.spec, _finite_size(tensor.flat).tobytes())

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


def differing(got: Tensor, expected: Tensor, criterion: Criterion, bound: Array | float) -> Array:
    """Which elements of `got` are further than `bound` from `expected`."""
    mine, theirs = got.numbers(), expected.numbers()
    if not is_float(got.dtype):
        return np.asarray(mine != theirs)
    if not criterion.rounds:
        theirs = cast(cast(theirs, got.dtype), "float64")
    close = (mine == theirs) | (np.isnan(mine) & np.isnan(theirs))
    if isinstance(criterion, SameBits):
        return np.asarray(~close | ((mine == 0) & (np.signbit(mine) != np.signbit(theirs))))
    if criterion.rounds:
        largest = float_limits(got.dtype).largest
        overflows = np.isinf(mine) & (theirs * np.sign(mine) + bound > largest)
        close |= (np.abs(mine - theirs) <= bound) | overflows | np.isinf(bound)
    return np.asarray(~close)


def plainly_agree(got: Tensor, eager: Tensor, criterion: Criterion) -> bool:
    """A quick test that spares the float64 run: equal to eager, or next to it in a wide dtype."""
    if isinstance(criterion, SameBits):
        return False
    if not is_float(got.dtype):
        return bool((got.flat == eager.flat).all())
    if got.dtype != eager.dtype or DTYPES[got.dtype].size < 4 or not criterion.rounds:
        return not differing(got, eager, EXACT, 0).any()
    mine, theirs = got.flat, eager.flat
    slack = float_limits(got.dtype).eps * np.minimum(np.abs(mine), np.abs(theirs))
    return bool((np.abs(mine - theirs) <= slack).all())
