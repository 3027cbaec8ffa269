"""Ops that reduce, scan, normalize or order along dimensions."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from opwitness.fuzz.generation.strategies import dims, illegal, operands
from opwitness.fuzz.generation.strategies.illegal import rule, usually, with_shape
from opwitness.fuzz.generation.strategies.operands import ANY, FLOATING, NUMERIC
from opwitness.fuzz.generation.strategies.tensors import Payloads, mostly_moderate, tensors
from opwitness.fuzz.ops.record import Tolerances, aten, parameters_of
from opwitness.fuzz.ops.types import Args, Array, Draw, Op, Rule, Spec, Tensor
from opwitness.model.dtypes import FLOATS, cast, float_limits, is_float
from opwitness.oracles.numerics.reference_calls import contiguous, widened
from opwitness.oracles.numerics.sensitivity import accumulator_of, same
from opwitness.oracles.numerics.tolerances import (
    EXACT,
    Accumulated,
    Conditioned,
    Rounded,
    Tolerance,
)


def _reduced(args: Args) -> tuple[int, ...]:
    """The dimensions that are reduced. An empty list means all of them."""
    rank = len(args["self"].spec.shape)
    given = tuple(dims.wrap(dim, rank) for dim in dims.listed(args.get("dim")))
    return given[:rank] or tuple(range(rank))


def _terms(args: Args) -> int:
    return int(math.prod(args["self"].shape[dim] for dim in _reduced(args)))


def _result_dtype(args: Args) -> str:
    own = args["self"].dtype
    return str(args.get("dtype") or (own if is_float(own) else "int64"))


def _calls(name: str, dtypes: Sequence[str], needs_elements: bool, draw: Draw) -> Args:
    parameters = parameters_of(name)
    dtype, shape = draw.pick(dtypes), operands.any_shapes(draw, long=0.06)
    if needs_elements:
        shape = tuple(max(size, 1) for size in shape)
    args: Args = {"half_to_float": False}  # The CPU has no kernel for it.
    for flag in ("keepdim", "descending", "unbiased", "largest", "sorted"):
        if flag in parameters:
            args[flag] = parameters[flag].default != draw.chance(0.4)
    if "correction" in parameters:
        args["correction"] = draw.pick((None, 1, 0, 2, 0.5))
    if "dtype" in parameters and draw.chance(0.2):
        args["dtype"] = operands.promote(dtype, draw.pick(NUMERIC))
    if dim := parameters.get("dim"):
        rank = len(shape)
        chosen = dims.several(draw, rank, least=0) if dim.is_list else dims.one(draw, rank)
        args["dim"] = None if dim.optional and draw.chance(0.15) else chosen
    if "k" in parameters:
        args["k"] = dims.seldom_zero(draw, dims.size_at(shape, args["dim"]))
    return {**args, "self": tensors(draw, dtype, shape)}


def _with_squares_in_range(draw: Draw, args: Args) -> Args:
    return mostly_moderate(draw, args, _largest_to_square(args["self"].spec.dtype))


def _with_product_in_range(draw: Draw, args: Args) -> Args:
    """In most structures, move the factors towards 1 until no partial product overflows."""
    spec, rows = args["self"]
    if not (is_float(spec.dtype) and spec.numel) or draw.chance(0.2):
        return args
    values = cast(rows, "float64")
    exponents = _exponents(values)
    axes = tuple(dim + 1 for dim in _reduced(args))
    totals = np.abs(exponents).reshape(len(rows), *spec.shape).sum(axes)
    excess = totals.reshape(len(rows), -1).max(axis=1, keepdims=True) / _exponent_limit(spec.dtype)
    scaled = values / 2**exponents * 2 ** (exponents * 0.9 / np.maximum(excess, 1))
    return args | {"self": Payloads(spec, cast(np.where(excess > 1, scaled, values), spec.dtype))}


def _empty_a_dimension(draw: Draw, args: Args) -> Args:
    dim = next(iter(_reduced(args)), 0)
    return {"self": with_shape(args["self"], dims.resized(args["self"].shape, dim, 0))}


def _dtype_widens(args: Args) -> bool:
    """Whether `dtype` holds the input. If not, the result depends on when it is narrowed."""
    own, dtype = args["self"].dtype, args["dtype"]
    return dtype is None or (dtype != "bool" and operands.promote(own, dtype) == dtype)


def _in_float64(args: Args) -> Args:
    if not is_float(_result_dtype(args)):
        return contiguous(args)
    return widened({**args, "self": args["self"].astype(_result_dtype(args))})


def _converted_inexactly(args: Args, outputs: Sequence[Tensor]) -> Array:
    """Eager rounds large integers to `dtype` first, and a kernel need not."""
    given = args["self"]
    if is_float(given.dtype):
        return np.zeros((), bool)
    return np.asarray((given.astype(outputs[0].dtype).numbers() != given.numbers()).any())


def _if_float(tolerance: Callable[[Args], Tolerance]) -> Tolerances:
    return lambda args: (tolerance(args) if is_float(_result_dtype(args)) else EXACT,)


def _summed(terms: Callable[[Args], Array | int], *, averages: bool = False) -> Tolerances:
    tolerance = Accumulated(terms=terms, averages=averages, free=_converted_inexactly)
    return _if_float(lambda args: tolerance)


def _prefix_lengths(args: Args) -> Array:
    shape = args["self"].shape
    return np.asarray(np.indices(shape)[args["dim"]].ravel() + 1 if shape else 1)


def _exponents(values: Array) -> Array:
    sizes = np.abs(values)
    return np.asarray(np.log2(np.where(np.isfinite(sizes) & (sizes > 0), sizes, 1)))


def _exponent_limit(dtype: str) -> float:
    return -math.log2(float_limits(dtype).smallest_normal) - 1


def _product_leaves_range(args: Args, outputs: Sequence[Tensor]) -> Array:
    """In some order of its factors, the product overflows or underflows on the way."""
    exponents = _exponents(args["self"].values.astype(float))
    up, down = (np.maximum(sign * exponents, 0).sum(_reduced(args)) for sign in (1, -1))
    limit = _exponent_limit(outputs[0].dtype)
    leaves = np.asarray(np.maximum(up, down) > limit).reshape(outputs[0].shape)
    return np.asarray(leaves | _converted_inexactly(args, outputs))


def _product(args: Args) -> Tolerance:
    # A product's error stays relative, so rounding each step to the output's dtype is sound.
    steps = 2 * _terms(args) + 1
    return Rounded(through=_result_dtype(args), steps=steps, free=_product_leaves_range)


def _largest_to_square(dtype: str) -> float:
    return 2.0 ** (480 if dtype == "float64" else 56)


def _squares_leave_range(args: Args, outputs: Sequence[Tensor]) -> Array:
    is_large = np.abs(args["self"].values) > _largest_to_square(args["self"].dtype)
    return np.asarray(is_large.any(_reduced(args))).reshape(outputs[0].shape)


def _variance(args: Args) -> Sequence[Tolerance]:
    """With no degrees of freedom it is NaN or infinite, and no finite value is near either."""
    correction = args["unbiased"] if "unbiased" in args else args["correction"]
    if _terms(args) <= (1 if correction is None else correction):
        return (Tolerance(free=lambda _, outputs: ~np.isfinite(outputs[0].values)),)
    return (Conditioned(terms=_terms(args), free=_squares_leave_range),)


def _is_not_finite(args: Args, outputs: Sequence[Tensor]) -> Array:
    """A running mean turns an infinity into NaN, and a sum does not."""
    is_finite = np.abs(args["self"].values) < float_limits(args["self"].dtype).largest / 2
    return np.asarray(~is_finite.all(_reduced(args))).reshape(outputs[1].shape)


def _variance_and_mean(args: Args) -> Sequence[Tolerance]:
    mean = Accumulated(terms=lambda a: 3 * _terms(a), averages=True, free=_is_not_finite)
    return *_variance(args), mean


def _gated_calls(draw: Draw) -> Args:
    dtype, shape = draw.pick(FLOATING), operands.any_shapes(draw, 1, most=300)
    dim = dims.one(draw, len(shape))
    return {"self": tensors(draw, dtype, dims.resized(shape, dim, 2 * shape[dim])), "dim": dim}


def _softmax(args: Args) -> Sequence[Tolerance]:
    return (Conditioned(positive_terms=_terms(args)),)


def _gate_underflows(args: Args, outputs: Sequence[Tensor]) -> Array:
    gates = np.split(args["self"].values, 2, args["dim"])[1]
    limit = accumulator_of(args["self"].dtype).smallest_normal
    return np.asarray(gates < math.log(limit))


def _log_softmax(args: Args) -> Sequence[Tolerance]:
    # The logarithm of a sum near 1 keeps that sum's absolute error.
    return (Conditioned(positive_terms=_terms(args), cancels=lambda wide: np.ones(())),)


def _picks_those_values(args: Args, outputs: Sequence[Tensor]) -> Array:
    """Among ties any index is right, if it points at its value and is not given twice."""
    source, wanted, chosen = (np.atleast_1d(t.values) for t in (args["self"], *outputs))
    dim = args["dim"]
    if chosen.shape != wanted.shape:
        return np.zeros((), bool)
    inside = np.clip(chosen, 0, source.shape[dim] - 1)
    is_valid = (chosen == inside) & same(np.take_along_axis(source, inside, dim), wanted)
    is_distinct = np.diff(np.sort(chosen, dim), axis=dim).all(dim, keepdims=True)
    return np.asarray(is_valid & is_distinct).reshape(outputs[1].shape)


def _in_any_order(args: Args, outputs: Sequence[Tensor]) -> Array:
    """Unsorted, the values need only be the right ones."""
    if args["sorted"] or not outputs[0].ndim:
        return np.zeros((), bool)
    dim, k = args["dim"], args["k"]
    ordered = np.sort(args["self"].values, dim)
    best = np.take(ordered, np.arange(k) + (ordered.shape[dim] - k if args["largest"] else 0), dim)
    return np.asarray(same(np.sort(outputs[0].values, dim), best).all(dim, keepdims=True))


def _plan_like_input(args: Args) -> Sequence[Spec]:
    return (Spec.contiguous(_result_dtype(args), args["self"].shape),)


def _plan_reduced(args: Args) -> Sequence[Spec]:
    sizes = enumerate(args["self"].shape)
    reduced, keeps = _reduced(args), args["keepdim"]
    shape = [1 if dim in reduced else size for dim, size in sizes if keeps or dim not in reduced]
    return (Spec.contiguous(_result_dtype(args), shape),)


_HAS_ELEMENTS = rule("reduces-some-elements", lambda args: _terms(args) > 0, _empty_a_dimension)
_FLOAT_RESULT = rule(
    "float-dtype",
    lambda args: is_float(_result_dtype(args)),
    lambda draw, args: {"self": args["self"].astype("int32")},
)
_TIED_INDICES = Tolerance(free=_picks_those_values)
_NOT_BOOL = illegal.has_dtype("self", NUMERIC, ("bool",), enforced=False)
_SOFTMAX_RULES = (
    illegal.has_dtype("self", FLOATS, ("int32",)),
    usually("half-to-float-unset", lambda args: not args["half_to_float"]),
)
_K_IN_RANGE = rule(
    "k-in-range",
    lambda args: 0 <= args["k"] <= dims.size_at(args["self"].shape, args["dim"]),
    lambda draw, args: {"k": draw.pick((dims.size_at(args["self"].shape, args["dim"]) + 1, -1))},
)


def _exact(
    name: str,
    dtypes: Sequence[str],
    tolerances: Tolerances | None,
    *rules: Rule,
    adjust: Callable[[Draw, Args], Args] = lambda draw, args: args,
    **fields: Any,
) -> Op:
    parameters = parameters_of(name)
    general: list[Rule] = [dims.in_range()] if "dim" in parameters else []
    general += [dims.distinct()] if general and parameters["dim"].is_list else []
    usual = [usually("dtype-widens", _dtype_widens)] if "dtype" in parameters else []

    def calls(draw: Draw) -> Args:
        return adjust(draw, _calls(name, dtypes, _HAS_ELEMENTS in rules, draw))

    fields.setdefault("reference_call", contiguous)
    return aten(name, "reduction", calls, [*general, *rules, *usual], tolerances, **fields)


_rounding = partial(_exact, reference_call=_in_float64)
_squaring = partial(_rounding, adjust=_with_squares_in_range)
_MEAN = _summed(_terms, averages=True)

OPS = (
    _rounding("sum.dim_IntList", ANY, _summed(_terms), plan_illegal=_plan_reduced),
    _rounding("cumsum", ANY, _summed(_prefix_lengths), plan_illegal=_plan_like_input),
    *(_rounding(name, FLOATING, _MEAN, _FLOAT_RESULT) for name in ("mean", "mean.dim")),
    *(
        _rounding(name, ANY, _if_float(_product), adjust=_with_product_in_range)
        for name in ("prod", "prod.dim_int")
    ),
    *(_squaring(n, FLOATING, _variance, _FLOAT_RESULT) for n in ("var.dim", "var.correction")),
    _squaring("var_mean.correction", FLOATING, _variance_and_mean, _FLOAT_RESULT),
    _rounding("_softmax", FLOATING, _softmax, *_SOFTMAX_RULES, plan_illegal=_plan_like_input),
    _rounding("_log_softmax", FLOATING, _log_softmax, *_SOFTMAX_RULES),
    *(_exact(name, ANY, None) for name in ("any", "any.dim", "any.dims")),
    # Their documentation promises the first of several extremes.
    *(
        _exact(name, ANY, None, _HAS_ELEMENTS)
        for name in ("amax", "amin", "max.dim", "min.dim", "max", "min")
    ),
    *(_exact(name, NUMERIC, None, _HAS_ELEMENTS, _NOT_BOOL) for name in ("argmax", "argmin")),
    _exact("sort", ANY, (EXACT, _TIED_INDICES)),
    _exact("topk", NUMERIC, (Tolerance(free=_in_any_order), _TIED_INDICES), _K_IN_RANGE, _NOT_BOOL),
    aten(
        "glu",
        "reduction",
        _gated_calls,
        (
            dims.in_range(),
            rule(
                "size-even",
                lambda args: dims.size_at(args["self"].shape, args["dim"]) % 2 == 0,
                lambda draw, a: {
                    "self": with_shape(a["self"], dims.resized(a["self"].shape, a["dim"], 3))
                },
            ),
            illegal.usually_floats("self"),
        ),
        # The gate may vanish while the value that it multiplies is huge.
        Conditioned(free=_gate_underflows),
    ),
)
