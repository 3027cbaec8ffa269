"""The gradients of convolution, and `col2im`, which adds up windows as they do."""

import math
import sys
from collections.abc import Sequence
from functools import partial

import numpy as np

from opwitness.fuzz.generation.strategies import illegal, operands
from opwitness.fuzz.generation.strategies.illegal import other_size, rule, usually
from opwitness.fuzz.generation.strategies.tensors import mostly_moderate, output_masks, tensors
from opwitness.fuzz.generation.strategies.windows import extent, size_lists
from opwitness.fuzz.ops.aten import convolution
from opwitness.fuzz.ops.record import aten
from opwitness.fuzz.ops.types import Args, Array, Draw, Rule, Tensor
from opwitness.oracles.numerics.tolerances import Accumulated

_LEAST = {"output_size": 1, "kernel_size": 1, "dilation": 1, "padding": 0, "stride": 1}


def _gradient_calls(draw: Draw) -> Args:
    wanted, args = output_masks(draw, 3), convolution.calls(draw)
    shape = convolution.output_shape(args)
    args["grad_output"] = tensors(draw, args["input"].spec.dtype, shape)
    return mostly_moderate(draw, args, sys.float_info.max, keeps_nan=False) | {
        "bias_sizes": shape[1:2] if args["bias"] or wanted[2] else None,
        "output_mask": wanted,
    }


def _multiplies_padding(factor: str, args: Args, outputs: Sequence[Tensor]) -> Array:
    """Each gradient is a product of `grad_output` and another factor, and either may be padded."""
    given = (args[name].numbers() for name in ("grad_output", factor))
    return np.asarray(not all(np.isfinite(each).all() for each in given))


def _places(args: Args) -> int:
    images = args["input"], args["grad_output"]
    return int(max(each.numel // max(each.shape[1], 1) for each in images))


_GRADIENTS = (
    Accumulated(
        terms=lambda a: math.prod(a["weight"].shape[2:]) * a["grad_output"].shape[1],
        free=partial(_multiplies_padding, "weight"),
    ),
    Accumulated(terms=_places, free=partial(_multiplies_padding, "input")),
    Accumulated(terms=_places),
)


def _has_bias_sizes_of_forward(args: Args) -> bool:
    is_unused = args["bias_sizes"] is None and not args["output_mask"][2]
    return is_unused or args["bias_sizes"] == args["grad_output"].shape[1:2]


def _window_counts(args: Args) -> list[int]:
    rows = zip(*(args[name] for name in _LEAST), strict=True)
    return [(size + 2 * p - extent(k, d)) // s + 1 for size, k, d, p, s in rows]


def _column_calls(draw: Draw) -> Args:
    dtype, batched = draw.pick(operands.FLOATING), draw.chance(0.7)
    options = {
        "kernel_size": (1, 2, 2, 3),
        "dilation": (1, 1, 2),
        "padding": (0, 0, 1, 2),
        "stride": (1, 1, 2, 3),
    }
    args: Args = {name: size_lists(draw, 2, each) for name, each in options.items()}
    rows = zip(args["kernel_size"], args["dilation"], args["padding"], strict=True)
    args["output_size"] = tuple(
        max(extent(k, d) - 2 * p, 1) - 1 + draw.size(empty=0, wide=0) for k, d, p in rows
    )
    batch, channels = draw.size(usual=2, wide=0), draw.size(usual=3, empty=0, wide=0)
    shape = (channels * math.prod(args["kernel_size"]), math.prod(_window_counts(args)))
    return args | {"self": tensors(draw, dtype, (batch, *shape) if batched else shape)}


def _is_at_least(name: str, least: int) -> Rule:
    return rule(
        f"{illegal.label(name)}-{'positive' if least else 'not-negative'}",
        lambda args: min(args[name], default=least) >= least,
        lambda draw, args: {name: (args[name][0], least - 1)},
        # Padding can make room for a window in an image that has no pixels.
        enforced=name != "output_size",
    )


def _has_column_for_each_window(args: Args) -> bool:
    counts = _window_counts(args)
    return min(counts) > 0 and args["self"].shape[-1] == math.prod(counts)


def _fitted_columns(args: Args) -> Args:
    *batch, rows, _ = args["self"].shape
    taps, windows = math.prod(args["kernel_size"]), math.prod(_window_counts(args))
    return {"self": illegal.cropped(args["self"], (*batch, max(rows // taps, 1) * taps, windows))}


def _has_row_for_each_tap(args: Args) -> bool:
    rows = args["self"].shape[-2]
    return bool(rows and rows % math.prod(args["kernel_size"]) == 0)


OPS = (
    aten(
        "convolution_backward",
        "window",
        _gradient_calls,
        (
            *convolution.GEOMETRY_RULES,
            illegal.shares_dtype("grad_output", "input"),
            # The op trusts its forward pass.
            illegal.has_shape("grad_output", convolution.output_shape, enforced=False),
            illegal.has_length("output_mask", 3, enforced=False),
            usually("bias-sizes-as-forward", _has_bias_sizes_of_forward),
        ),
        _GRADIENTS,
        traits=convolution.TRAITS,
    ),
    aten(
        "col2im",
        "window",
        _column_calls,
        (
            illegal.has_rank("self", 2, 3),
            *(illegal.has_length(name, 2) for name in _LEAST),
            *(_is_at_least(name, least) for name, least in _LEAST.items()),
            rule(
                "a-row-for-each-tap",
                _has_row_for_each_tap,
                other_size("self", -2),
                repairs=_fitted_columns,
            ),
            rule(
                "a-column-for-each-window",
                _has_column_for_each_window,
                other_size("self", -1),
                repairs=_fitted_columns,
            ),
            illegal.usually_floats("self"),
        ),
        Accumulated(terms=lambda wide: math.prod(wide["kernel_size"])),
    ),
)
