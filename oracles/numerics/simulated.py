"""The tolerance for a user's reference, whose rounding is simulated operation by operation."""

from dataclasses import dataclass
from typing import ClassVar

import msgspec
import numpy as np

from opwitness.model.case import Args, tensors_in
from opwitness.model.complex_numbers import has_complex
from opwitness.model.dtypes import FLOATS, Array, float_limits, is_float
from opwitness.model.tensor import Tensor
from opwitness.oracles.numerics.reference_calls import widened
from opwitness.oracles.numerics.sensitivity import (
    Sensitivity,
    accumulator_of,
    finite_size,
    map_floats,
    same,
)
from opwitness.oracles.numerics.tolerances import Conditioned

# The key under which a call holds its `Arithmetic`. No parameter can have this name.
ARITHMETIC = "(arithmetic)"

_TIMES_THE_SPREAD, _TIMES_OWN_ERROR = 2, 4
_FINAL_ULPS, _FINAL_ACCUMULATOR_ULPS = 2, 16
_COMPLEX_ULPS = 128
_LEAST_ERRATIC = 1e-12  # A smaller value may vanish only because a tiny input is flushed.
_GROSS = 1 / 16
_IN_PLACE_OF_NAN = 37.0  # Past what an ordinary maximum or threshold would hide.


class Arithmetic(msgspec.Struct, frozen=True):
    """Asks for every operation of a function to be done in float64, whatever it casts to."""

    dtypes: tuple[str, ...]  # Of the call's tensors, before they were widened.
    seed: int | None = None  # If set, each operation also errs at random, as rounding would.
    accumulator_eps: float = 0.0


def moderate_limit(dtype: str) -> float:
    """The input past which a sum of products of three may overflow. Its inverse may underflow."""
    return 2.0**330 if dtype == "float64" else 2.0**40


@dataclass(frozen=True, kw_only=True)
class Simulated(Conditioned):
    """As far as the reference moves when each of its operations errs by a few ulps."""

    efforts: ClassVar[tuple[int, ...]] = (0, 1, 2, 4, 8, 24)
    moves_integers: ClassVar[bool] = True
    takes_nan_for_infinity: ClassVar[bool] = True

    def reference_call(self, args: Args) -> Args:
        dtypes = tuple(tensor.dtype for _, tensor in tensors_in(args))
        return widened(args) | {ARITHMETIC: Arithmetic(dtypes)}

    def bound(self, sensitivity: Sensitivity, effort: int) -> Array | float:
        exact = sensitivity.exact.astype(np.float64)
        spread = self._spread(sensitivity, exact, effort)
        own_error = _own_error(sensitivity, exact)
        if not is_float(sensitivity.dtype):
            # A code moves by 1 at a tie. An index that moves is at one that others may share.
            moved = np.maximum(spread, own_error)
            most = 0 if sensitivity.dtype in ("int32", "int64") else 1
            return np.where(moved > most, np.inf, moved)
        dtype = sensitivity.dtype
        out, inner = float_limits(dtype), accumulator_of(dtype)
        relative = max(_FINAL_ULPS * out.eps, _FINAL_ACCUMULATOR_ULPS * inner.eps)
        bound = relative * finite_size(exact) + out.smallest + inner.smallest_normal
        bound += _TIMES_THE_SPREAD * spread + _TIMES_OWN_ERROR * own_error
        if has_complex(sensitivity.args):  # Its operations get no errors, so its inputs must.
            step = max(relative, _COMPLEX_ULPS * inner.eps)
            bound += step * finite_size(exact).max(initial=0)
            bound += _TIMES_THE_SPREAD * sensitivity.spread(step, effort)
        if effort and np.isnan(exact).any():
            bound[np.isnan(exact) & ~_follows_a_nan(sensitivity)] = np.inf
        if np.isinf(exact).any() and _has_huge_input(sensitivity.args, dtype):
            bound[np.isinf(exact)] = np.inf  # Even float64 may have overflowed on the way.
        if _has_no_terms_for_a_nan(sensitivity.args):
            bound[:] = np.inf
        if sensitivity.references_own is not None:
            # A reference is not under test, so only a gross error in it is worth a word.
            bound = np.maximum(bound, _GROSS * np.maximum(finite_size(exact), 1))
            if self._is_moderate(sensitivity.args):  # An overflow excuses only the other paths.
                is_held = np.abs(exact) < out.largest / 2
                bound[is_held & ~np.isfinite(sensitivity.references_own)] = 0
        return np.asarray(bound)

    def rough_bound(self, args: Args, eager: Tensor) -> Array | float:
        return np.inf

    def first_runs(self, args: Args, dtype: str) -> list[Args]:
        return [_with_errors(args, 0, accumulator_of(dtype).eps)]

    def _spread(self, sensitivity: Sensitivity, exact: Array, tries: int) -> Array:
        spread, eps = np.zeros(exact.size), sensitivity.accumulator.eps
        has_vanished = np.zeros(exact.size, bool)
        for seed in range(tries):
            result = sensitivity.rerun(_with_errors(sensitivity.args, seed, eps))
            if result is None:
                return np.full(exact.size, np.inf)
            change = np.where(same(result, sensitivity.exact), 0, np.abs(result - exact))
            # Opposite errors that both wipe a value out, as in a softmax of huge scores, are too
            # large for any slope to describe.
            vanishes = np.abs(result) < np.abs(exact) / 2
            is_erratic = vanishes & has_vanished & (np.abs(exact) > _LEAST_ERRATIC)
            has_vanished = vanishes & (seed % 2 == 0)
            spread = np.maximum(spread, np.where(np.isnan(change) | is_erratic, np.inf, change))
        return spread

    def _is_moderate(self, args: Args) -> bool:
        limit = moderate_limit("float32")
        sizes = map(np.abs, _floats_in(args))
        return all(((each < limit) & ((each * limit > 1) | (each == 0))).all() for each in sizes)


def _floats_in(args: Args) -> list[Array]:
    return [t.parts.numbers() for _, t in tensors_in(args) if t.parts.dtype in FLOATS]


def _has_huge_input(args: Args, dtype: str) -> bool:
    sizes = map(finite_size, _floats_in(args))
    return any(each.max(initial=0) > moderate_limit(dtype) for each in sizes)


def _has_no_terms_for_a_nan(args: Args) -> bool:
    """Whether a sum may be empty, and so 0, or else be scaled afterwards by what is not finite."""
    given = [tensor for _, tensor in tensors_in(args)]
    return not all(each.numel for each in given) and not all(
        np.isfinite(each.numbers()).all() for each in given
    )


def _with_errors(args: Args, seed: int, accumulator_eps: float) -> Args:
    arithmetic = msgspec.structs.replace(
        args[ARITHMETIC], seed=seed, accumulator_eps=accumulator_eps
    )
    return args | {ARITHMETIC: arithmetic}


def _own_error(sensitivity: Sensitivity, exact: Array) -> Array:
    """The reference's error in the call's dtypes. It is infinite where only that run overflows."""
    if sensitivity.eager is None:
        return np.zeros(exact.size)
    own = sensitivity.eager.astype(np.float64)
    is_too_large = np.isinf(own) & (np.abs(exact) > _largest(sensitivity.dtype))
    error = np.where(same(own, exact) | is_too_large, 0, np.abs(own - exact))
    return np.where(np.isnan(error), np.inf, error)


def _largest(dtype: str) -> float:
    return float_limits(dtype).largest if is_float(dtype) else np.inf


def _follows_a_nan(sensitivity: Sensitivity) -> Array:
    """The elements that depend on an input that is NaN, and not only through a factor of 0."""
    results = []
    for value in (_IN_PLACE_OF_NAN, -_IN_PLACE_OF_NAN):
        call = map_floats(sensitivity.args, lambda x, _: np.where(np.isnan(x), value, x))  # noqa: B023
        if call == sensitivity.args or (result := sensitivity.rerun(call)) is None:
            return np.zeros(sensitivity.exact.size, bool)
        results.append(result)
    return np.asarray(np.isfinite(results).all(axis=0) & (results[0] != results[1]))
