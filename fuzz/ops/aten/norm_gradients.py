"""The gradients of layer and group normalization."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from opwitness.fuzz.generation.strategies import illegal
from opwitness.fuzz.generation.strategies.illegal import usually
from opwitness.fuzz.generation.strategies.payloads import payloads
from opwitness.fuzz.generation.strategies.tensors import (
    Payloads,
    mostly_moderate,
    output_masks,
    tensors,
)
from opwitness.fuzz.ops.aten import normalization, row_norm
from opwitness.fuzz.ops.record import aten
from opwitness.fuzz.ops.types import Args, Array, Draw, Op, Rule, Shape, Spec, Tensor
from opwitness.model.dtypes import FLOATS, HALVES, cast
from opwitness.oracles.numerics.tolerances import Conditioned, Tolerance

_STATISTICS = ("mean", "rstd")


def _statistics_shape(args: Args) -> Shape:
    if "group" in args:
        return args["N"], args["group"]
    rank = len(args["normalized_shape"])
    return (*args["input"].spec.shape[:-rank], *[1] * rank)


def _calls(forward: Callable[[Draw], Args], draw: Draw) -> Args:
    wanted, args = output_masks(draw, 3), forward(draw)
    spec, is_group = args["input"].spec, "group" in args
    if is_group:
        args["grad_out"] = Payloads(spec, payloads(draw, spec.dtype, spec.numel))
    else:
        args["grad_out"] = tensors(draw, spec.dtype, spec.shape)
    limit = _limit(spec.dtype)
    args = mostly_moderate(draw, args, limit / 2, 32 / limit)
    if spec.dtype in HALVES and not draw.chance(0.3):
        # A tiny eps scales up the rounding of a nearly constant row, until any result would pass.
        args["eps"] = 0.5
    parameter = args["weight"] or (None if is_group else args["bias"])
    dtype = parameter.spec.dtype if parameter else spec.dtype
    length = row_norm.row_length(args)
    rows = cast(args["input"].values, "float64").reshape(draw.n_payloads, -1, length)
    for name, each in (("mean", rows.mean(-1)), ("rstd", (rows.var(-1) + args["eps"]) ** -0.5)):
        args[name] = Payloads(Spec.contiguous(dtype, _statistics_shape(args)), cast(each, dtype))
    has = (True, bool(args["weight"]), bool(args["weight" if is_group else "bias"]))
    return args | {"output_mask": tuple(map(min, wanted, has))}


def _by_element(args: Args, name: str) -> Array:
    return row_norm.per_element(args, np.abs(args[name].numbers()))


def _normalized_size(args: Args) -> Array:
    sizes = np.abs(args["input"].values) + _by_element(args, "mean")
    return np.asarray(sizes * _by_element(args, "rstd"))


def _input_terms(args: Args) -> Array:
    def row_mean(values: Array) -> Array:
        means = values.reshape(-1, row_norm.row_length(args)).mean(axis=1)
        return row_norm.per_element(args, means)

    scaled = np.abs(args["grad_out"].values * row_norm.like_input(args, "weight"))
    size = _normalized_size(args)
    terms = scaled + row_mean(scaled) + size * row_mean(scaled * size)
    return np.asarray(_by_element(args, "rstd") * terms)


def _summed_for_parameters(args: Args, terms: Array) -> Array:
    kept = [1] if "group" in args else range(terms.ndim - len(args["normalized_shape"]), terms.ndim)
    return np.asarray(terms.sum(tuple(dim for dim in range(terms.ndim) if dim not in kept)))


def _weight_terms(args: Args) -> Array:
    return _summed_for_parameters(args, np.abs(args["grad_out"].values) * _normalized_size(args))


def _bias_terms(args: Args) -> Array:
    return _summed_for_parameters(args, np.abs(args["grad_out"].values))


def _limit(dtype: str) -> float:
    """The formula multiplies up to seven values, in an order that is the kernel's to choose."""
    return 2.0 ** (140 if dtype == "float64" else 17)


def _is_extreme(args: Args, values: Array) -> Array:
    return normalization.is_beyond(values, _limit(args["input"].dtype))


def _extreme_terms(args: Args) -> Array:
    """Where an element of the input, its gradient or its row's statistics are extreme."""
    by_row = _is_extreme(args, args["mean"].numbers()) | _is_extreme(args, args["rstd"].numbers())
    given = _is_extreme(args, args["input"].values) | _is_extreme(args, args["grad_out"].values)
    return np.asarray(given | row_norm.per_element(args, by_row))


def _extreme_rows(args: Args, outputs: Sequence[Tensor]) -> Array:
    extreme = _extreme_terms(args) | _is_extreme(args, row_norm.like_input(args, "weight"))
    by_row = np.asarray(extreme.reshape(-1, row_norm.row_length(args)).any(axis=1))
    return row_norm.per_element(args, by_row)


def _extreme_parameters(args: Args, outputs: Sequence[Tensor]) -> Array:
    return np.asarray(_summed_for_parameters(args, _extreme_terms(args)) > 0)


def _tolerances(args: Args) -> Sequence[Tolerance]:
    length, count = row_norm.row_length(args), args["input"].numel
    terms = count // max(args["C"] if "group" in args else length, 1)
    return (
        Conditioned(terms=length, cancels=_input_terms, free=_extreme_rows),
        Conditioned(terms=terms, cancels=_weight_terms, free=_extreme_parameters),
        Conditioned(terms=terms, cancels=_bias_terms, free=_extreme_parameters),
    )


def _is_as_forward_gives(args: Args) -> bool:
    given, statistics = args["input"], [args[name] for name in _STATISTICS]
    parameters = [args[name] for name in ("weight", "bias") if args.get(name)]
    dtypes = {each.dtype for each in (*statistics, *parameters)}
    is_mixed = bool(parameters) and dtypes == {"float32"} and given.dtype != "float64"
    return (
        given.dtype in FLOATS
        and (dtypes == {given.dtype} or is_mixed)
        and all(
            each.spec == Spec.contiguous(each.dtype, _statistics_shape(args)) for each in statistics
        )
        and (args["grad_out"].dtype, args["grad_out"].shape) == (given.dtype, given.shape)
        and math.prod(given.shape[1:] if "group" in args else args["normalized_shape"]) > 0
    )


def _unlike_forward(draw: Draw, args: Args) -> Args:
    if draw.chance(0.5):
        return {name: args[name].sliced() for name in _STATISTICS}
    name = draw.pick(("grad_out", *_STATISTICS))
    return {name: illegal.with_other_size(draw, args[name], 0)}


def _refitted(args: Args) -> Args:
    shapes = dict.fromkeys(_STATISTICS, _statistics_shape(args)) | {"grad_out": args["input"].shape}
    return {name: illegal.cropped(args[name], shape) for name, shape in shapes.items()}


def _asks_only_for_what_is_there(args: Args) -> bool:
    has = (True, args["weight"], args["weight" if "group" in args else "bias"])
    return all(given or not wanted for given, wanted in zip(has, args["output_mask"], strict=False))


def _op(name: str, forward: Callable[[Draw], Args], *rules: Rule) -> Op:
    rules = (
        illegal.has_length("output_mask", 3, enforced=False),
        *rules,
        # These ops trust their forward pass, and autograd.
        illegal.rule(
            "as-the-forward-pass-gives",
            _is_as_forward_gives,
            _unlike_forward,
            enforced=False,
            repairs=_refitted,
        ),
        usually("asks-only-for-what-is-there", _asks_only_for_what_is_there),
    )
    return aten(name, "norm", partial(_calls, forward), rules, _tolerances)


OPS = (
    _op(
        "native_layer_norm_backward",
        row_norm.layer_calls,
        *row_norm.LAYER_RULES,
        *map(row_norm.has_parameter_shape, ("weight", "bias")),
    ),
    _op(
        "native_group_norm_backward",
        row_norm.group_calls,
        *(
            dataclasses.replace(each, enforced=False)
            for each in (*row_norm.GROUP_RULES, row_norm.has_parameter_shape("weight"))
        ),
        usually(
            "gradient-laid-out-like-input",
            lambda a: a["grad_out"].spec.strides == a["input"].spec.strides,
        ),
    ),
)
