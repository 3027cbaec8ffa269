"""Layer and group normalization, which both normalize runs of consecutive elements."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from opwitness.fuzz.generation.strategies import illegal, operands
from opwitness.fuzz.generation.strategies.illegal import BreakableRule, other_size, rule, usually
from opwitness.fuzz.generation.strategies.tensors import made_contiguous, tensors
from opwitness.fuzz.ops.aten import normalization
from opwitness.fuzz.ops.record import aten
from opwitness.fuzz.ops.types import Args, Array, Draw, Op, Rule, Shape, Spec, Tensor
from opwitness.model.dtypes import FLOATS, float_limits
from opwitness.model.tensor import channels_last_spec
from opwitness.oracles.numerics.tolerances import Accumulated, Conditioned, Tolerance

_AFFINE = ("weight", "bias")


def _tensors(draw: Draw, shape: Shape, parameter_shape: Shape) -> Args:
    dtype, parameter_dtype = normalization.parameter_dtypes(draw)
    args: Args = {"eps": normalization.epsilons(draw), "input": tensors(draw, dtype, shape)}
    for name in _AFFINE:
        args[name] = tensors(draw, parameter_dtype, parameter_shape) if draw.chance(0.7) else None
    return normalization.seldom_extreme(draw, args)


def layer_calls(draw: Draw) -> Args:
    shape = operands.any_shapes(draw, 1, long=0.04)
    first = draw.integer(0, len(shape) - 1)
    normalized = tuple(max(size, 1) for size in shape[first:])
    args = _tensors(draw, shape[:first] + normalized, normalized)
    return {"normalized_shape": normalized, **args}


def group_calls(draw: Draw) -> Args:
    groups = draw.pick((1, 2, 2, 3))
    batch, per_group, *rest = operands.any_shapes(draw, 2, most=200, long=0.02)
    shape = (batch, groups * max(per_group, 1), *(max(size, 1) for size in rest))
    sizes = {"N": batch, "C": shape[1], "HxW": math.prod(shape[2:]), "group": groups}
    args: Args = sizes | _tensors(draw, shape, shape[1:2])
    if not _is_dense(args["input"].spec):
        args["input"] = made_contiguous(args["input"])
    return args


def _is_dense(spec: Spec) -> bool:
    known = (Spec.contiguous(spec.dtype, spec.shape), channels_last_spec(spec.dtype, spec.shape))
    return any(each and each.strides == spec.strides for each in known)


def row_length(args: Args) -> int:
    if "group" in args:
        return int(args["C"] // args["group"] * args["HxW"])
    return int(math.prod(args["normalized_shape"]))


def _rows(args: Args) -> Array:
    return np.asarray(args["input"].numbers().reshape(-1, row_length(args)))


def per_element(args: Args, by_row: Array) -> Array:
    return np.repeat(by_row, row_length(args)).reshape(args["input"].shape)


def like_input(args: Args, name: str) -> Array:
    """A parameter, shaped to broadcast against the input."""
    parameter = args[name]
    trailing = [1] * (args["input"].ndim - 2) if "group" in args else []
    return parameter.numbers().reshape(*parameter.shape, *trailing) if parameter else np.ones(())


def _is_row_extreme(args: Args) -> Array:
    return np.asarray(normalization.is_extreme(_rows(args), args).any(axis=1))


def _extreme_rows(args: Args, outputs: Sequence[Tensor]) -> Array:
    return _is_row_extreme(args).reshape(outputs[1].shape)


def _extreme_elements(args: Args, outputs: Sequence[Tensor]) -> Array:
    weight, bias = (normalization.is_extreme(like_input(args, name), args) for name in _AFFINE)
    return np.asarray(per_element(args, _is_row_extreme(args)) | weight | bias)


def _shifted_terms(dtype: str, args: Args) -> Array:
    """As in batch norm, the mean may be folded into the bias."""
    rows = _rows(args)
    mean = per_element(args, np.abs(rows.mean(axis=1))) + float_limits(dtype).smallest_normal
    scale = like_input(args, "weight") / per_element(args, np.sqrt(rows.var(axis=1) + args["eps"]))
    return np.asarray((np.abs(args["input"].values) + mean) * scale)


def _tolerances(args: Args) -> Sequence[Tolerance]:
    terms, shifted = row_length(args), partial(_shifted_terms, args["input"].dtype)
    return (
        Conditioned(terms=terms, cancels=shifted, free=_extreme_elements),
        Accumulated(terms=row_length, averages=True, free=_extreme_rows),
        Conditioned(terms=terms, free=_extreme_rows),
    )


def has_parameter_shape(name: str) -> BreakableRule:
    return illegal.has_shape(name, lambda a: (a["C"],) if "group" in a else a["normalized_shape"])


def _ends_in_normalized_shape(args: Args) -> bool:
    normalized = args["normalized_shape"]
    return bool(normalized) and args["input"].shape[-len(normalized) :] == normalized


def _sizes_of_input(args: Args) -> Args:
    batch, channels, *rest = args["input"].shape if args["input"].ndim > 1 else (-1, -1)
    return {"N": batch, "C": channels, "HxW": math.prod(rest)}


def _norm(name: str, draw: Callable[[Draw], Args], *rules: Rule) -> Op:
    general = (
        *map(has_parameter_shape, _AFFINE),
        illegal.has_dtype("input", FLOATS, ("int32",)),
        normalization.usual_dtypes(_AFFINE),
        usually("rows-not-empty", row_length),
        normalization.EPS_POSITIVE,
    )
    return aten(name, "norm", draw, (*rules, *general), _tolerances)


LAYER_RULES = (
    rule(
        "input-ends-in-normalized-shape",
        _ends_in_normalized_shape,
        other_size("input", -1),
        repairs=lambda a: {"normalized_shape": a["input"].shape[-len(a["normalized_shape"]) :]},
    ),
)
GROUP_RULES = (
    # `torch.nn.functional` sees to both, and the op trusts it.
    rule(
        "input-dense",
        lambda args: _is_dense(args["input"].spec),
        lambda draw, args: {"input": args["input"].sliced()},
        enforced=False,
    ),
    rule(
        "sizes-describe-input",
        lambda a: _sizes_of_input(a).items() <= a.items(),
        lambda draw, a: {"HxW": a["HxW"] + 1},
        enforced=False,
        repairs=_sizes_of_input,
    ),
    rule(
        "groups-divide-channels",
        lambda args: args["group"] > 0 and args["C"] % args["group"] == 0,
        lambda draw, args: {"group": args["C"] + 1},
    ),
)

OPS = (
    _norm("native_layer_norm", layer_calls, *LAYER_RULES),
    _norm("native_group_norm", group_calls, *GROUP_RULES),
)
