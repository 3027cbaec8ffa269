"""Pooling and resampling over the last two dimensions."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from opwitness.fuzz.draw import Draw
from opwitness.fuzz.op import Trait
from opwitness.fuzz.ops.record import aten
from opwitness.fuzz.strategies import illegal
from opwitness.fuzz.strategies.illegal import rule, with_shape
from opwitness.fuzz.strategies.operands import FLOATING
from opwitness.fuzz.strategies.tensors import tensors
from opwitness.fuzz.strategies.windows import abbreviated, extent, per_dim, size_lists, size_rules
from opwitness.model.case import Args
from opwitness.model.dtypes import FLOATS, Array
from opwitness.model.tensor import Shape, Spec, Tensor
from opwitness.oracles.criteria import Accumulated, Criterion
from opwitness.oracles.semantics import MALFORMED, Rule, contiguous


def _batch_and_channels(draw: Draw, *, batched: bool) -> Shape:
    channels = min(draw.size(usual=3, empty=0), 33)
    return (draw.size(usual=2, wide=0), channels) if batched else (channels,)


def _pool_calls(dilates: bool, draw: Draw) -> Args:
    dtype, batched, has_stride = draw.pick(FLOATING), draw.chance(0.75), draw.chance(0.7)
    kernel, stride = size_lists(draw, 2, (1, 2, 2, 3, 4)), size_lists(draw, 2, (1, 2, 2, 3))
    padding = tuple(draw.integer(0, size // 2) for size in kernel)
    dilation = size_lists(draw, 2, (1, 1, 2) if dilates else (1,))
    args: Args = {
        "kernel_size": abbreviated(draw, kernel),
        "stride": abbreviated(draw, stride) if has_stride else (),
        "padding": abbreviated(draw, padding),
        "dilation": abbreviated(draw, dilation),
        "ceil_mode": draw.chance(0.4),
        "count_include_pad": not draw.chance(0.4),
        "divisor_override": draw.pick((None, None, None, 2, 3)),
    }
    least = [
        max(extent(k, d) - 2 * p, 1) for k, p, d in zip(kernel, padding, dilation, strict=True)
    ]
    sizes = [size - 1 + draw.size(usual=5, empty=0, wide=0) for size in least]
    return args | {
        "self": tensors(draw, dtype, (*_batch_and_channels(draw, batched=batched), *sizes))
    }


def _axes(args: Args) -> Iterator[tuple[int, ...]]:
    """For each spatial axis: its size, kernel, stride, padding and dilation."""
    kernel = args["kernel_size"]
    lists = (kernel, args["stride"] or kernel, args["padding"], args.get("dilation", (1,)))
    return zip(args["self"].shape[-2:], *(per_dim(each, 2) for each in lists), strict=True)


def _pooled_sizes(args: Args) -> list[int]:
    sizes = []
    for size, kernel, stride, padding, dilation in _axes(args):
        room = size + 2 * padding - extent(kernel, dilation) + (stride - 1) * args["ceil_mode"]
        count = room // stride + 1
        # The last window must start inside the input or its leading padding.
        sizes.append(count - (args["ceil_mode"] and (count - 1) * stride >= size + padding))
    return sizes


def _windows(args: Args) -> list[Array]:
    """For each axis, whether each output position's window holds each input position."""
    masks = []
    for (size, kernel, stride, padding, dilation), count in zip(
        _axes(args), _pooled_sizes(args), strict=True
    ):
        taps = np.add.outer(np.arange(count) * stride - padding, np.arange(kernel) * dilation)
        masks.append((taps[..., None] == np.arange(size)).any(axis=1))
    return masks


def _sees_only_padding(args: Args, outputs: Sequence[Tensor]) -> Array:
    """A dilated window can step over the whole input."""
    rows, columns = (mask.any(axis=1) for mask in _windows(args))
    return np.asarray(~np.outer(rows, columns))


def _points_at_a_maximum(args: Args, outputs: Sequence[Tensor]) -> Array:
    """Among ties in a window, any index is right."""
    source, indices = args["self"], outputs[1].array
    if outputs[0].shape != indices.shape:
        return np.zeros((), bool)
    height, width = source.shape[-2:]
    inside = np.clip(indices, 0, height * width - 1)
    planes = source.numbers().reshape(-1, height * width)
    picked = np.take_along_axis(planes, inside.reshape(len(planes), -1), 1).ravel()
    wanted = outputs[0].numbers()
    is_same = ((picked == wanted) | (np.isnan(picked) & np.isnan(wanted))).reshape(indices.shape)
    rows, columns = _windows(args)
    is_near = rows[np.arange(len(rows))[:, None], inside // width]
    is_near &= columns[np.arange(len(columns)), inside % width]
    return np.asarray((is_same & is_near & (inside == indices)) | _sees_only_padding(args, outputs))


def _plan_max_pool(args: Args) -> Sequence[Spec]:
    try:
        shape = (*args["self"].shape[:-2], *(max(size, 0) for size in _pooled_sizes(args)))
    except MALFORMED:
        shape = args["self"].shape
    return Spec.contiguous(args["self"].dtype, shape), Spec.contiguous("int64", shape)


def _two(args: Args) -> int:
    return 2


_ONLY_BATCH_EMPTY = rule(
    "only-the-batch-empty",
    lambda args: all(args["self"].shape[-3:]),
    lambda draw, a: {
        "self": with_shape(a["self"], (*a["self"].shape[:-3], 0, *a["self"].shape[-2:]))
    },
)
_FLOATS = illegal.has_dtype("self", FLOATS, ("int32",), enforced=False)


def _pool_rules(*more: Rule) -> Sequence[Rule]:
    return (
        illegal.has_rank("self", 3, 4),
        *size_rules("kernel_size", 1, _two),
        *size_rules("stride", 1, _two, may_be_empty=True),
        *size_rules("padding", 0, _two),
        *more,
        _ONLY_BATCH_EMPTY,
        rule(
            "padding-within-half-a-kernel",
            lambda args: all(padding <= kernel // 2 for _, kernel, _, padding, _ in _axes(args)),
            lambda draw, args: {"padding": (max(args["kernel_size"]) // 2 + 1,)},
        ),
        rule(
            "output-not-empty",
            lambda args: min(_pooled_sizes(args)) > 0,
            lambda draw, args: {
                "kernel_size": (max(args["self"].shape[-2:]) + 8,),
                "ceil_mode": False,
            },
        ),
        _FLOATS,
    )


def _upsample_calls(draw: Draw) -> Args:
    dtype, by_factor = draw.pick(FLOATING), draw.chance(0.5)
    factors = tuple(draw.pick((2.0, 1.0, 1.5, 0.5, 1.25, 3.0, 0.7)) for _ in range(2))
    leading = _batch_and_channels(draw, batched=True)
    sizes = [draw.size(usual=6, empty=0, wide=0) + (factor < 1) for factor in factors]
    wanted = tuple(draw.size(usual=9, empty=0, wide=0) for _ in range(2))
    return {
        "input": tensors(draw, dtype, (*leading, *sizes)),
        "output_size": None if by_factor else wanted,
        "scale_factors": factors if by_factor else None,
    }


def _upsampled_sizes(args: Args) -> Sequence[float]:
    factors = zip(args["input"].shape[2:], args["scale_factors"] or (), strict=False)
    return args["output_size"] or [size * factor for size, factor in factors]


_TRAITS = (Trait("padding", lambda args: max(args["padding"]) > 0, ("padding",)),)
_AVERAGES = Accumulated(terms=lambda args: max(args["kernel_size"]) ** 2, averages=True)

OPS = (
    aten(
        "max_pool2d_with_indices",
        "window",
        partial(_pool_calls, True),
        _pool_rules(*size_rules("dilation", 1, _two)),
        lambda args: (Criterion(free=_sees_only_padding), Criterion(free=_points_at_a_maximum)),
        traits=_TRAITS,
        arbiter=contiguous,
        plan_illegal=_plan_max_pool,
    ),
    aten(
        "avg_pool2d",
        "window",
        partial(_pool_calls, False),
        _pool_rules(
            rule(
                "divisor-not-zero",
                lambda a: a["divisor_override"] != 0,
                lambda draw, a: {"divisor_override": 0},
            ),
            Rule("usual-divisor", lambda args: (args["divisor_override"] or 1) > 0, enforced=False),
        ),
        lambda args: (_AVERAGES,),
        traits=_TRAITS,
    ),
    aten(
        "upsample_nearest2d.vec",
        "window",
        _upsample_calls,
        (
            illegal.has_rank("input", 4),
            rule(
                "a-size-or-a-factor",
                lambda args: (args["output_size"] is None) != (args["scale_factors"] is None),
                lambda draw, args: {"output_size": (2, 2), "scale_factors": (2.0, 2.0)},
            ),
            rule(
                "two-sizes",
                lambda args: len(args["output_size"] or args["scale_factors"] or ()) == 2,
                lambda draw, args: {"output_size": (2,), "scale_factors": None},
            ),
            rule(
                "sizes-positive",
                lambda args: min(*_upsampled_sizes(args), *args["input"].shape[1:]) >= 1,
                lambda draw, args: {"output_size": (2, 0), "scale_factors": None},
            ),
            illegal.has_dtype("input", FLOATS, ("int32",), enforced=False),
        ),
    ),
)
