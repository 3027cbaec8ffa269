"""Elementwise ops."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from opwitness.fuzz.generation.strategies import illegal, operands
from opwitness.fuzz.generation.strategies.illegal import rule, setting, usually, with_element
from opwitness.fuzz.generation.strategies.operands import ANY, FLOATING, INTEGRAL, NUMERIC
from opwitness.fuzz.ops.aten.pointwise_family import Family, Option, common_dtype, promoted
from opwitness.fuzz.ops.aten.promotion import (
    changes_order,
    is_inexact,
    leaves_range,
    on_rounded_operands,
    operand,
)
from opwitness.fuzz.ops.types import Args, Array, Draw, Tensor, Trait
from opwitness.model.dtypes import DTYPES, FLOATS, INTEGERS, cast, float_limits, is_float
from opwitness.oracles.numerics.sensitivity import accumulator_of, same
from opwitness.oracles.numerics.tolerances import Conditioned, Freedom, Rounded, Tolerance

Binary = Callable[[Array, Array], Array]


def _values(args: Args, name: str) -> Array:
    value = args[name]
    return value.values if isinstance(value, Tensor) else np.asarray(value)


def _or_out_of_range(freedom: Freedom) -> Freedom:
    return lambda args, outputs: freedom(args, outputs) | leaves_range(args, outputs)


def _smooth(dtype: str) -> Tolerance:
    """Rounding an operand moves it less than the perturbations do."""
    return Conditioned(free=leaves_range, is_elementwise=True)


def _tangent(dtype: str) -> Tolerance:
    """An integer that is rounded may land nearer a pole than any perturbation does."""
    return Conditioned(free=lambda args, outputs: is_inexact(args, dtype), is_elementwise=True)


def _power(dtype: str) -> Tolerance:
    def rounded_number(args: Args) -> Array:
        """The effect of rounding a Python number, which is not perturbed as tensors are."""
        base, exponent = np.abs(operand(args, "self")), operand(args, "exponent")
        slope = base**exponent * exponent * (1 + np.abs(np.log(base)))
        return np.where(is_inexact(args, dtype), slope, 0)

    def changes_sign(args: Args, outputs: Sequence[Tensor]) -> Array:
        """Rounding may make an exponent whole or even, or make a base 1."""
        base, inexact = operand(args, "self"), is_inexact(args, dtype)
        return np.asarray(inexact & ((base < 0) | (cast(base, dtype) == 1)))

    def may_be_a_root(args: Args, outputs: Sequence[Tensor]) -> Array:
        """Eager takes a square root for a number, and so gives NaN where C's `pow` does not."""
        if isinstance(args["exponent"], Tensor) or abs(args["exponent"]) != 0.5:
            return changes_sign(args, outputs)
        base = operand(args, "self")
        is_edge = np.isneginf(base) | ((base == 0) & np.signbit(base))
        as_in_c = same(outputs[0].values, np.abs(base) ** args["exponent"])
        return np.asarray(changes_sign(args, outputs) | (is_edge & as_in_c))

    free = _or_out_of_range(may_be_a_root)
    return Conditioned(cancels=rounded_number, free=free, is_elementwise=True)


def _product(function: Binary, steps: int, free: Freedom, dtype: str) -> Tolerance:
    """A product or a quotient, which takes on the relative error of a rounded operand."""

    def rounded_operands(args: Args) -> Array:
        if not (inexact := is_inexact(args, dtype)).any():
            return inexact
        return np.where(inexact, function(operand(args, "self"), operand(args, "other")), 0)

    return Rounded(through=dtype, steps=steps, cancels=rounded_operands, free=free)


def _remainder(function: Binary, dtype: str) -> Tolerance:
    def follows_rounded_operands(args: Args, outputs: Sequence[Tensor]) -> Array:
        if not (inexact := is_inexact(args, dtype)).any():
            return inexact
        got, limits = outputs[0].values, float_limits(dtype)
        matches = [
            same(got, cast(each, dtype).astype(float))
            | (np.abs(got - each) < 2 * limits.eps * np.abs(each) + limits.smallest)
            for each in on_rounded_operands(function, args, dtype)
        ]
        return np.asarray(inexact & np.any(matches, axis=0))

    return Rounded(through=dtype, steps=1, free=_or_out_of_range(follows_rounded_operands))


def _scaled(name: str, args: Args) -> Array:
    return np.asarray(np.abs(operand(args, name) * args["alpha"]))


def _product_overflows(name: str, args: Args, outputs: Sequence[Tensor]) -> Array:
    """Where `alpha` times the operand overflows, which only a fused multiply-add survives."""
    if abs(args["alpha"]) <= 1:
        return np.zeros((), bool)
    limits = float_limits(outputs[0].dtype)
    overflows = _scaled(name, args) > limits.largest * (1 - limits.eps)
    return np.asarray(overflows & np.isfinite(operand(args, name)))


def _summed(dtype: str, scaled: str = "other") -> Tolerance:
    def rounded_terms(args: Args) -> Array:
        inexact, is_scaled = is_inexact(args, dtype), abs(args["alpha"]) != 1
        product = _scaled(scaled, args) if is_scaled else np.zeros(())
        if not inexact.any():
            return product
        plain = np.abs(operand(args, "self" if scaled == "other" else "other"))
        return np.asarray(product + np.where(inexact, plain + _scaled(scaled, args), 0))

    free = _or_out_of_range(partial(_product_overflows, scaled))
    return Rounded(through=dtype, steps=1, cancels=rounded_terms, free=free)


def _near_a_whole_quotient(args: Args, outputs: Sequence[Tensor]) -> Array:
    """The quotient may round to the other side of an integer before it is truncated."""
    if args.get("rounding_mode", "floor") is None:
        return np.zeros((), bool)
    dividend, divisor = operand(args, "self"), operand(args, "other")
    quotient, inexact = dividend / divisor, is_inexact(args, outputs[0].dtype)
    slack = np.where(inexact, 4, 2) * float_limits(outputs[0].dtype).eps * np.abs(quotient)
    is_near = np.abs(quotient - np.rint(quotient)) <= slack
    # Past 1/eps every quotient is near an integer, and may have overflowed.
    got = outputs[0].values
    is_plausible = (np.abs(got - quotient) <= 1 + 2 * slack) | ~np.isfinite(got)
    return np.asarray(is_near & is_plausible & (inexact | (np.fmod(dividend, divisor) != 0)))


def _power_overflows(args: Args, outputs: Sequence[Tensor]) -> Array:
    """Eager wraps, as repeated products do; a kernel that goes through floats saturates."""
    if is_float(outputs[0].dtype) or outputs[0].dtype == "bool":
        return np.zeros((), bool)
    power = np.abs(_values(args, "self").astype(float)) ** _values(args, "exponent")
    return np.asarray(power > np.iinfo(outputs[0].flat.dtype).max)


def _gelu(dtype: str) -> Tolerance:
    """`x * (1 + erf(x))` cancels in the negative tail."""
    return Conditioned(cancels=lambda args: args["self"].values, is_elementwise=True)


def _silu(dtype: str) -> Tolerance:
    def follows_flushed_sigmoid(args: Args, outputs: Sequence[Tensor]) -> Array:
        """Where the sigmoid is subnormal it may be 0, though its product with `x` is normal."""
        is_subnormal = args["self"].values < np.log(accumulator_of(dtype).smallest_normal)
        return np.asarray(is_subnormal & (outputs[0].values == 0))

    return Conditioned(free=follows_flushed_sigmoid, is_elementwise=True)


def _logit(dtype: str) -> Tolerance:
    """The upper limit, `1 - eps`, is rounded before it is subtracted from 1."""
    return Conditioned(cancels=lambda a: np.asarray(1 / (a["eps"] or 1)), is_elementwise=True)


def _unusual_eps(draw: Draw, args: Args) -> Args:
    """Break `usual-eps`, often with long rows, since a vector loop has a clamp of its own."""
    changes: Args = {"eps": draw.pick((0.75, 2.0, 0.6, -0.25))}
    if draw.chance(0.5):
        changes["self"] = illegal.with_shape(args["self"], (2, draw.size(empty=0, wide=1)))
    return changes


def _zero_a_divisor(draw: Draw, args: Args) -> Args | None:
    divisor = args["other"]
    if not isinstance(divisor, Tensor):
        return {"other": 0}
    at = draw.integer(0, divisor.numel - 1)
    return {"other": with_element(divisor, at, 0)} if divisor.data else None


def _divisors_are_not_zero(args: Args) -> bool:
    if is_float(common_dtype(args)) or args.get("rounding_mode", "floor") is None:
        return True
    is_empty = 0 in (operands.broadcast_shape(args["self"], args["other"]) or ())
    return is_empty or bool(_values(args, "other").all())


def _retype_operands(dtype: str, draw: Draw, args: Args) -> Args:
    given = promoted(args).items()
    return {name: v.astype(dtype) if isinstance(v, Tensor) else bool(v) for name, v in given}


def _alphas(draw: Draw, dtype: str) -> object:
    if dtype == "bool" or not draw.chance(0.5):
        return 1
    return draw.pick((2, 0.5, -1, 0, -1.5, 3) if is_float(dtype) else (2, 0, 3))


def _one_of(*values: object) -> Option:
    return lambda draw, dtype: draw.pick(values)


def _bounds(*values: float) -> Option:
    def option(draw: Draw, dtype: str) -> object:
        whole = [each for each in values if isinstance(each, int) and operands.fits(each, dtype)]
        return draw.pick(values if is_float(dtype) else whole)

    return option


def _not_zero(values: Array) -> Array:
    return np.where(values == 0, np.ones_like(values), values)


def _small_counts(values: Array) -> Array:
    return np.asarray(values.astype(np.int64) % 7)


def _shift_counts(values: Array) -> Array:
    """Counts within the dtype's width, and the nearest ones outside it."""
    return np.where(values == -1, values, np.abs(values) % (8 * values.itemsize + 2))


def _is_outside_width(args: Args) -> Array:
    counts = _values(args, "other")
    return np.asarray((counts < 0) | (counts >= 8 * DTYPES[common_dtype(args)].size))


def _both(names: str) -> str:
    return " ".join(f"{name}.{kind}" for name in names.split() for kind in ("Tensor", "Scalar"))


_NO_BOOL = rule(
    "not-bool",
    lambda args: "bool" not in map(operands.result_dtype, promoted(args).values()),
    partial(_retype_operands, "bool"),
)
# A kernel that handles a dtype which the CPU merely lacks is not wrong.
_NUMBERS = usually("usually-not-bool", lambda args: common_dtype(args) != "bool")
_FLOATS = illegal.has_dtype("self", FLOATS, ("int32", "bool"), enforced=False)
_INTEGRAL = rule(
    "integral-dtype",
    lambda args: not is_float(common_dtype(args)),
    partial(_retype_operands, "float32"),
)
_ALPHA = (
    rule(
        "alpha-is-integral-for-integers",
        lambda args: is_float(common_dtype(args)) or not isinstance(args["alpha"], float),
        setting(alpha=0.5),
    ),
    usually(
        "alpha-is-bool-only-for-bool",
        lambda args: type(args["alpha"]) is not bool or common_dtype(args) == "bool",
    ),
    operands.scalar_fits("alpha", "self", "other"),
)
_DIVISION = (rule("integer-divisor-not-zero", _divisors_are_not_zero, _zero_a_divisor), _NUMBERS)
_MODES = (None, "trunc", "floor")
_QUOTIENT = partial(_product, np.divide, 2, _or_out_of_range(_near_a_whole_quotient))
_SOME_BOUND = rule(
    "some-bound",
    lambda args: args["min"] is not None or args["max"] is not None,
    setting(min=None, max=None),
)
_EXPONENT = rule(
    "integer-exponent-not-negative",
    lambda args: is_float(common_dtype(args)) or args["exponent"] >= 0,
    setting(exponent=-1),
)
_USUAL_EPS = rule(
    "usual-eps",
    lambda args: 0 <= (args["eps"] or 0) < 0.5,
    _unusual_eps,
    enforced=False,
)
_INTEGER_POWER = Tolerance(free=_power_overflows)
_SHIFT = Family(INTEGERS, None, [_INTEGRAL, _NUMBERS], repair=_shift_counts)
_ODD_COUNT = Trait(
    "a-count-outside-the-width", lambda args: _is_outside_width(args).any(), is_rare=True
)
_CONDITION = illegal.has_dtype("condition", ("bool", "uint8"), ("int32", "float32"))

_FAMILIES = {
    "acos acosh asin asinh atan atanh atan2 cos cosh erf exp expm1 log log10 log1p log2 reciprocal "
    "rsqrt sigmoid sin sinh sqrt tanh": Family(ANY, _smooth, to_float=True),
    "tan": Family(ANY, _tangent, to_float=True),
    "abs ceil floor relu round trunc": Family(NUMERIC, rules=[_NUMBERS]),
    "neg": Family(NUMERIC, rules=[_NO_BOOL]),
    "sign isinf isnan logical_not logical_and logical_or logical_xor maximum minimum": Family(),
    _both("eq ne lt le gt ge"): Family(exact=Tolerance(free=changes_order)),
    "bitwise_not " + _both("bitwise_and bitwise_or bitwise_xor"): Family(
        INTEGRAL, None, [_INTEGRAL]
    ),
    _both("add"): Family(ANY, _summed, _ALPHA, {"alpha": _alphas}),
    _both("sub"): Family(NUMERIC, _summed, [_NO_BOOL, *_ALPHA], {"alpha": _alphas}),
    "rsub.Scalar": Family(
        NUMERIC, partial(_summed, scaled="self"), [_NO_BOOL, *_ALPHA], {"alpha": _alphas}
    ),
    "bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar": replace(
        _SHIFT, traits=(_ODD_COUNT,)
    ),
    # PyTorch documents these counts as undefined for a right shift only.
    "bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar": replace(
        _SHIFT, exact=Tolerance(free=lambda args, outputs: _is_outside_width(args))
    ),
    "logit": Family(
        ANY,
        _logit,
        [_USUAL_EPS],
        {"eps": _one_of(None, None, 0.25, 0.1, 2**-6)},
        to_float=True,
    ),
    _both("mul"): Family(ANY, partial(_product, np.multiply, 1, leaves_range)),
    _both("div"): Family(ANY, partial(_product, np.divide, 2, leaves_range), to_float=True),
    "div.Tensor_mode div.Scalar_mode": Family(
        NUMERIC,
        _QUOTIENT,
        [illegal.is_one_of("rounding_mode", _MODES, ("round",)), *_DIVISION],
        {"rounding_mode": _one_of(*_MODES)},
        to_float=True,
        repair=_not_zero,
    ),
    "floor_divide": Family(NUMERIC, _QUOTIENT, _DIVISION, repair=_not_zero),
    _both("fmod"): Family(NUMERIC, partial(_remainder, np.fmod), _DIVISION, repair=_not_zero),
    _both("remainder"): Family(NUMERIC, partial(_remainder, np.mod), _DIVISION, repair=_not_zero),
    "pow.Tensor_Tensor pow.Scalar": Family(
        NUMERIC, _power, [_NUMBERS], repair=_small_counts, exact=_INTEGER_POWER
    ),
    "pow.Tensor_Scalar": Family(
        NUMERIC, _power, [_EXPONENT, _NUMBERS], repair=_small_counts, exact=_INTEGER_POWER
    ),
    "clamp clamp.Tensor": Family(NUMERIC, rules=[_SOME_BOUND, _NUMBERS]),
    "where.self": Family(rules=[_CONDITION]),
    "hardtanh": Family(
        NUMERIC,
        rules=[_NO_BOOL, *(operands.scalar_fits(name, "self") for name in ("min_val", "max_val"))],
        options={"min_val": _bounds(0, -1, -2.5, 1), "max_val": _bounds(1, 6, 2.5, 3)},
    ),
    "leaky_relu": Family(
        FLOATING,
        lambda dtype: Rounded(through=dtype, steps=2),
        [_FLOATS],
        {"negative_slope": _one_of(0.01, 0.5, -2, 0)},
    ),
    "elu": Family(
        FLOATING,
        _smooth,
        [_FLOATS],
        dict.fromkeys(("alpha", "scale", "input_scale"), _one_of(1, 1, 0.5, 2, 1.5)),
    ),
    "silu": Family(FLOATING, _silu, [_FLOATS]),
    "gelu": Family(
        FLOATING,
        _gelu,
        [illegal.is_one_of("approximate", ("none", "tanh"), ("erf",)), _FLOATS],
        {"approximate": _one_of("none", "tanh")},
    ),
}

OPS = tuple(op for names, family in _FAMILIES.items() for op in family.ops(names))
