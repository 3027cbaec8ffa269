"""Convolution, plain and transposed."""

import math
import operator
from collections.abc import Sequence

import numpy as np

from opwitness.errors import MALFORMED
from opwitness.fuzz.generation.strategies import illegal, operands, windows
from opwitness.fuzz.generation.strategies.illegal import rule, usually
from opwitness.fuzz.generation.strategies.tensors import tensors
from opwitness.fuzz.ops.record import aten
from opwitness.fuzz.ops.types import Args, Array, Draw, Shape, Spec, Tensor, Trait
from opwitness.model.dtypes import FLOATS
from opwitness.oracles.numerics.tolerances import Accumulated

_LISTS = {"stride": 1, "padding": 0, "dilation": 1, "output_padding": 0}  # With their least values.
_FEW_CHANNEL_PAIRS, _MOST_CHANNEL_PAIRS = 5, 2400


def calls(draw: Draw) -> Args:
    dtype, spatial = draw.pick(operands.FLOATING), draw.pick((2, 2, 2, 1, 1, 3))
    transposed, has_bias, groups = draw.chance(0.35), draw.chance(0.5), draw.pick((1, 1, 1, 2, 3))
    kernel = windows.size_lists(draw, spatial, (1, 2, 3, 3))
    stride = windows.size_lists(draw, spatial, (1, 1, 2, 3))
    padding = windows.size_lists(draw, spatial, (0, 0, 1, 2))
    dilation = windows.size_lists(draw, spatial, (1, 1, 1, 2))
    extra = tuple(draw.integer(0, max(pair) - 1) for pair in zip(stride, dilation, strict=True))
    extra = extra if transposed else (0,) * spatial
    lists = dict(zip(_LISTS, (stride, padding, dilation, extra), strict=True))
    args: Args = {name: windows.abbreviated(draw, sizes) for name, sizes in lists.items()}

    batch = draw.size(usual=2, empty=0.03, wide=0.01)
    inputs, outputs = (draw.size(usual=3, empty=0, wide=0.05 / spatial) for _ in range(2))
    if batch * inputs * outputs > _MOST_CHANNEL_PAIRS and not draw.is_large:
        batch, outputs = min(batch, 2), min(outputs, 17)
    sizes = []
    for k, s, p, d in zip(kernel, stride, padding, dilation, strict=True):
        # The least size that leaves an output, which is where the mistakes are.
        extent = windows.extent(k, d)
        least = (2 * p - extent) // s + 2 if transposed else extent - 2 * p
        long = 0.02 if spatial == 1 and batch * inputs * outputs < _FEW_CHANNEL_PAIRS else 0
        size = draw.size(usual=5 - spatial, empty=0, wide=0.1 / spatial**3, long=long)
        sizes.append(max(least, 1) - 1 + size)
    channels = (groups * inputs, outputs) if transposed else (groups * outputs, inputs)
    return args | {
        "input": tensors(draw, dtype, (batch, groups * inputs, *sizes)),
        "weight": tensors(draw, dtype, (*channels, *kernel)),
        "bias": tensors(draw, dtype, (groups * outputs,)) if has_bias else None,
        "transposed": transposed,
        "groups": groups,
    }


def _spatial(args: Args) -> int:
    return int(len(args["input"].spec.shape) - 2)


def _channels(args: Args) -> tuple[int, int]:
    """The input's and the output's channels, according to the weight."""
    first, second = args["weight"].spec.shape[0], args["weight"].spec.shape[1] * args["groups"]
    return (first, second) if args["transposed"] else (second, first)


def _output_sizes(args: Args) -> list[int]:
    lists = [windows.per_dim(args[name], _spatial(args)) for name in _LISTS]
    rows = zip(args["input"].spec.shape[2:], args["weight"].spec.shape[2:], *lists, strict=True)
    if args["transposed"]:
        return [(n - 1) * s - 2 * p + windows.extent(k, d) + extra for n, k, s, p, d, extra in rows]
    return [(n + 2 * p - windows.extent(k, d)) // s + 1 for n, k, s, p, d, _ in rows]


def output_shape(args: Args) -> Shape:
    return (args["input"].spec.shape[0], _channels(args)[1], *_output_sizes(args))


def _extra_padding(args: Args) -> tuple[Shape, list[int]]:
    """The output padding for each dimension, and the limit that it must stay below."""
    stride, _, dilation, extra = (windows.per_dim(args[name], _spatial(args)) for name in _LISTS)
    return extra, list(map(max, stride, dilation))


def _pad_just_too_much(draw: Draw, args: Args) -> Args:
    extra, limits = _extra_padding(args)
    at = draw.integer(0, len(extra) - 1)
    return {"output_padding": (*extra[:at], limits[at], *extra[at + 1 :])}


def _extra_is_small(args: Args) -> bool:
    return not args["transposed"] or all(map(operator.lt, *_extra_padding(args)))


def _leave_no_output(draw: Draw, args: Args) -> Args:
    """Empty the output by the least change that does so. Some sizes then come to exactly 0."""
    name = "padding" if args["transposed"] else "dilation"
    sizes = windows.per_dim(args[name], _spatial(args))
    tried = ({name: tuple(size + more for size in sizes)} for more in range(1, 40))
    return next((each for each in tried if min(_output_sizes(args | each)) <= 0), {})


def _drop_spatial_dims(draw: Draw, args: Args) -> Args:
    flat = {k: illegal.with_shape(args[k], args[k].shape[:2]) for k in ("input", "weight")}
    return flat | {name: args[name][:1] for name in _LISTS}


def _plan(args: Args) -> Sequence[Spec]:
    try:
        shape = [max(size, 0) for size in output_shape(args)]
    except MALFORMED:
        shape = args["input"].shape
    return (Spec.contiguous(args["input"].dtype, shape),)


def _multiplies_padding(args: Args, outputs: Sequence[Tensor]) -> Array:
    """An infinite weight gives NaN if padding is multiplied by it, and not if it is skipped."""
    is_non_finite = ~np.isfinite(args["weight"].values)
    if not (is_non_finite.any() and (args["transposed"] or any(args["padding"]))):
        return np.zeros((), bool)
    _, channels, *kernel = is_non_finite.shape
    by_pair = is_non_finite.reshape(args["groups"], -1, channels, math.prod(kernel))
    by_channel = by_pair.any(axis=(1 if args["transposed"] else 2, 3))
    return np.asarray(by_channel).reshape(-1, *[1] * _spatial(args))


_SUMS = Accumulated(
    terms=lambda a: math.prod(a["weight"].shape[2:]) * a["input"].shape[1] // a["groups"] + 1,
    free=_multiplies_padding,
)

GEOMETRY_RULES = (
    rule("input-rank", lambda args: 1 <= _spatial(args) <= 3, _drop_spatial_dims),
    rule(
        "weight-rank",
        lambda args: args["weight"].ndim == args["input"].ndim,
        illegal.reshaping("weight", lambda shape: (*shape, 1)),
    ),
    illegal.shares_dtype("weight", "input"),
    usually("usually-floats", lambda args: args["input"].dtype in FLOATS),
    *(each for name, least in _LISTS.items() for each in windows.size_rules(name, least, _spatial)),
    rule(
        "groups-divide-weight",
        lambda args: args["groups"] > 0 and args["weight"].shape[0] % args["groups"] == 0,
        lambda draw, args: {"groups": draw.pick((0, -1))},
    ),
    usually("usual-sizes", lambda a: a["weight"].data and all(a["input"].shape[2:])),
    rule(
        "channels-match",
        lambda args: args["input"].shape[1] == _channels(args)[0],
        illegal.other_size("input", 1),
    ),
    rule("output-padding-small", _extra_is_small, _pad_just_too_much),
    rule("output-not-empty", lambda args: min(_output_sizes(args)) > 0, _leave_no_output),
)
_RULES = (
    *GEOMETRY_RULES,
    illegal.shares_dtype("bias", "input"),
    illegal.has_shape("bias", lambda args: _channels(args)[1:]),
)

TRAITS = (
    Trait("groups", lambda args: args["groups"] > 1),
    Trait("a-stride", lambda args: max(args["stride"]) > 1),
    Trait("padding", lambda args: max(args["padding"]) > 0),
    Trait("dilation", lambda args: max(args["dilation"]) > 1),
)

OPS = (aten("convolution", "window", calls, _RULES, _SUMS, traits=TRAITS, plan_illegal=_plan),)
