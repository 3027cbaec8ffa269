"""Batch normalization, in its five overloads."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from msgspec.structs import replace

from opwitness.fuzz.generation.strategies import illegal
from opwitness.fuzz.generation.strategies.illegal import rule
from opwitness.fuzz.generation.strategies.payloads import payloads
from opwitness.fuzz.generation.strategies.tensors import Payloads, shapes, tensors
from opwitness.fuzz.ops.aten import normalization
from opwitness.fuzz.ops.types import Args, Array, Draw, Op, Rule, Spec, Tensor, Trait
from opwitness.model.dtypes import FLOATS, float_limits
from opwitness.model.schema import Schema
from opwitness.oracles.numerics.tolerances import EXACT, Accumulated, Conditioned, Tolerance
from opwitness.oracles.op_spec import OpSpec
from opwitness.oracles.pytorch.internals import schema_of

_STATISTICS = ("running_mean", "running_var")
_VECTORS = ("weight", "bias", *_STATISTICS)


def _calls(schema: Schema, draw: Draw) -> Args:
    parameters = {parameter.name: parameter for parameter in schema.parameters}
    dtype, vector_dtype = normalization.parameter_dtypes(draw)
    has_statistics = "running_mean" in parameters
    if has_statistics and parameters["running_mean"].optional:
        has_statistics = not draw.chance(0.25)
    training = "training" in parameters and (draw.chance(0.55) or not has_statistics)
    present = {name: draw.chance(0.7) for name in ("weight", "bias")}
    present |= dict.fromkeys(_STATISTICS, has_statistics)
    momentum, eps = draw.pick((0.1, 0.1, 0.5, 0.0, 1.0)), normalization.epsilons(draw)
    shape = shapes(draw, draw.pick((2, 3, 4, 4, 4, 5)), most=600, long=0.02)
    if training:
        shape = tuple(max(size, 1) for size in shape)

    def vector(name: str) -> Payloads:
        values = payloads(draw, vector_dtype, shape[1])
        if name == "running_var" and not draw.chance(0.05):
            values = np.abs(values)
        return tensors(draw, vector_dtype, shape[1:2], values, writable=name in schema.written)

    vectors = {name: vector(name) if present[name] else None for name in _VECTORS}
    args = {"input": tensors(draw, dtype, shape), **vectors}
    options = {"training": training, "momentum": momentum, "eps": eps}
    return normalization.seldom_extreme(draw, args | options)


def _vectors(args: Args) -> dict[str, Tensor]:
    return {name: args[name] for name in _VECTORS if args.get(name)}


def _channels(args: Args) -> int:
    return int(args["input"].shape[1]) if args["input"].ndim > 1 else 1


def _values_per_channel(args: Args) -> int:
    return int(args["input"].numel // max(_channels(args), 1))


def _has_length(name: str) -> illegal.BreakableRule:
    return rule(
        f"{illegal.label(name)}-length",
        lambda args: args[name] is None or args[name].numel == _channels(args),
        illegal.other_size(name, 0),
    )


def _make_integral(draw: Draw, args: Args) -> Args:
    names = ["input", *_vectors(args)]
    chosen = names if draw.chance(0.5) else [draw.pick(names)]
    return {name: args[name].astype("int32") for name in chosen}


_INPUT_RULES = (
    rule(
        "input-rank",
        lambda args: args["input"].ndim >= 2,
        lambda draw, args: {"input": illegal.with_shape(args["input"], (_channels(args),))},
    ),
    rule(
        "float-dtypes",
        lambda args: all(t.dtype in FLOATS for t in (args["input"], *_vectors(args).values())),
        _make_integral,
    ),
)
_COME_TOGETHER = rule(
    "statistics-come-together",
    lambda args: (args["running_mean"] is None) == (args["running_var"] is None),
    lambda draw, args: {draw.pick(_STATISTICS): None, "training": True},
)
_NEEDS_STATISTICS = rule(
    "inference-needs-statistics",
    lambda args: args["training"] or args.get("running_mean"),
    lambda draw, args: {name: None for name in _STATISTICS if name in args} | {"training": False},
)
_NEEDS_ELEMENTS = rule(
    "training-needs-elements",
    lambda args: not args["training"] or args["input"].data,
    illegal.reshaping("input", lambda shape: (0, *shape[1:])),
)


def _rules(schema: Schema) -> Sequence[Rule]:
    parameters = {parameter.name: parameter for parameter in schema.parameters}
    vectors = [name for name in _VECTORS if name in parameters]
    rules = [*_INPUT_RULES, *map(_has_length, vectors)]
    if "running_mean" not in parameters:
        rules.append(_NEEDS_STATISTICS)
    elif parameters["running_mean"].optional:
        rules += _COME_TOGETHER, _NEEDS_STATISTICS
    if "training" in parameters:
        rules.append(_NEEDS_ELEMENTS)
    ranks = [illegal.has_rank(name, 1, enforced=False) for name in vectors]
    return (*rules, normalization.usual_dtypes(vectors), *ranks, normalization.EPS_POSITIVE)


def _extreme_channels(args: Args, outputs: Sequence[Tensor]) -> Array:
    extreme = np.zeros(_channels(args), bool)
    by_channel = np.moveaxis(args["input"].values, 1, -1)
    for values in (by_channel, *(vector.numbers() for vector in _vectors(args).values())):
        extreme |= normalization.is_extreme(values, args).reshape(-1, _channels(args)).any(axis=0)
    return extreme


def _free_output(args: Args, outputs: Sequence[Tensor]) -> Array:
    return _extreme_channels(args, outputs).reshape(-1, *[1] * (args["input"].ndim - 2))


def _free_variance(args: Args, outputs: Sequence[Tensor]) -> Array:
    """One value has no unbiased variance."""
    return _extreme_channels(args, outputs) | (_values_per_channel(args) == 1)


def _shifted_terms(dtype: str, args: Args) -> Array:
    """Eager folds the mean into the bias, and computes `x * scale + (bias - mean * scale)`."""
    values = np.moveaxis(args["input"].values, 1, -1)
    if args.get("training"):
        rows = values.reshape(-1, _channels(args))
        mean, variance = rows.mean(axis=0), rows.var(axis=0)
    else:
        mean, variance = (args[name].numbers() for name in _STATISTICS)
    scale = (args["weight"].numbers() if args["weight"] else 1) / np.sqrt(variance + args["eps"])
    underflow = float_limits(dtype).smallest_normal  # It keeps the mean in the input's dtype.
    terms: Array = (np.abs(values) + np.abs(mean) + underflow) * np.abs(scale)
    return np.moveaxis(terms, -1, 1)


def _tolerances(args: Args) -> Sequence[Tolerance]:
    shifted = partial(_shifted_terms, args["input"].dtype)
    if not args.get("training"):
        return Conditioned(cancels=shifted, free=_free_output), EXACT, EXACT, EXACT, EXACT
    terms = _values_per_channel(args)
    return (
        Conditioned(terms=terms, cancels=shifted, free=_free_output),
        Accumulated(terms=_values_per_channel, averages=True, free=_extreme_channels),
        Conditioned(terms=terms, free=_extreme_channels),
        Conditioned(terms=terms, free=_extreme_channels),
        Conditioned(terms=terms, free=_free_variance),
    )


def _plan(returns: int, args: Args) -> Sequence[Spec]:
    dtype = args["input"].dtype
    vector_dtype = next(iter(_vectors(args).values()), args["input"]).dtype
    vector = Spec.contiguous(vector_dtype, (_channels(args),))
    return Spec.contiguous(dtype, args["input"].shape), *[vector] * (returns - 1)


_ONE_VALUE = Trait(
    "one-value-per-channel", lambda args: args.get("training") and _values_per_channel(args) == 1
)


def _op(schema: Schema, *sets: str) -> Op:
    op_spec = OpSpec(schema, _rules(schema), _tolerances, partial(_plan, schema.returns))
    return Op(op_spec, partial(_calls, schema), ("norm", *sets), (_ONE_VALUE,))


def _writing_statistics(schema: Schema) -> Schema:
    """Mark the running statistics as written, which `native_batch_norm`'s schema fails to do."""
    parameters = (replace(each, written=each.name in _STATISTICS) for each in schema.parameters)
    return replace(schema, parameters=tuple(parameters))


OPS = (
    _op(_writing_statistics(schema_of("aten.native_batch_norm.default"))),
    _op(schema_of("aten._native_batch_norm_legit.default"), "core"),
    _op(schema_of("aten._native_batch_norm_legit.no_stats"), "core"),
    _op(schema_of("aten._native_batch_norm_legit_no_training.default"), "core"),
    _op(schema_of("aten._native_batch_norm_legit_functional.default")),
)
