"""Average pooling to a given size."""

import math
from collections.abc import Sequence
from functools import partial

from opwitness.fuzz.generation.strategies import illegal, operands
from opwitness.fuzz.generation.strategies.illegal import other_size, rule, usually
from opwitness.fuzz.generation.strategies.tensors import tensors
from opwitness.fuzz.generation.strategies.windows import leading_sizes
from opwitness.fuzz.ops.record import aten
from opwitness.fuzz.ops.types import Args, Draw, Op
from opwitness.oracles.numerics.tolerances import Accumulated


def _calls(dims: int, is_gradient: bool, draw: Draw) -> Args:
    dtype, leading = draw.pick(operands.FLOATING), leading_sizes(draw, batched=draw.chance(0.7))
    wide = 0.15 / dims**3 if math.prod(leading) < 10 else 0
    sizes = [draw.size(usual=8 - dims, empty=0, wide=wide) for _ in range(dims)]
    empty = 0 if is_gradient else 0.02
    wanted = tuple(draw.size(usual=5, empty=empty, wide=0) for _ in range(dims))
    args = {"self": tensors(draw, dtype, (*leading, *sizes)), "output_size": wanted}
    if is_gradient:
        args["grad_output"] = tensors(draw, dtype, (*leading, *wanted))
    return args


def _window(sizes: Sequence[int], counts: Sequence[int]) -> int:
    """The most elements under one of `counts` windows that cover `sizes`."""
    pairs = zip(sizes, counts, strict=True)
    return math.prod(min(size // max(count, 1) + 2, size) for size, count in pairs)


def _forward_terms(args: Args) -> int:
    return _window(args["self"].shape[-len(args["output_size"]) :], args["output_size"]) + 2


def _backward_terms(args: Args) -> int:
    return _window(args["grad_output"].shape[-2:], args["self"].shape[-2:]) + 2


def _gradient_of_each_plane(args: Args) -> Args:
    shape = (*args["self"].shape[:-2], *args["grad_output"].shape[-2:])
    return {"grad_output": illegal.cropped(args["grad_output"], shape)}


def _forward(name: str, dims: int) -> Op:
    rules = (
        illegal.has_rank("self", dims + 1, dims + 2),
        illegal.has_length("output_size", dims),
        illegal.sizes_not_negative("output_size"),
        usually("usual-sizes", lambda args: all(args["self"].shape[-dims - 1 :])),
        illegal.usually_floats("self"),
    )
    tolerance = Accumulated(terms=_forward_terms, averages=True)
    return aten(name, "window", partial(_calls, dims, False), rules, tolerance)


OPS = (
    _forward("adaptive_avg_pool1d", 1),
    _forward("_adaptive_avg_pool2d", 2),
    _forward("_adaptive_avg_pool3d", 3),
    aten(
        "_adaptive_avg_pool2d_backward",
        "window",
        partial(_calls, 2, True),
        (
            illegal.has_rank("self", 3, 4),
            illegal.shares_dtype("grad_output", "self"),
            # The op trusts its forward pass.
            rule(
                "gradient-for-each-plane",
                lambda args: args["grad_output"].shape[:-2] == args["self"].shape[:-2],
                other_size("grad_output", 0),
                enforced=False,
                repairs=_gradient_of_each_plane,
            ),
            usually("gradient-not-empty", lambda a: all(a["grad_output"].shape[-3:])),
            usually("usual-sizes", lambda args: all(args["self"].shape[-3:])),
            illegal.usually_floats("self"),
        ),
        Accumulated(terms=_backward_terms, averages=True),
    ),
)
