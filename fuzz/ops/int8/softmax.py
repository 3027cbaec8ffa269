"""Quantized softmax. Its result counts 256ths from the lowest code."""

import numpy as np

from opwitness.fuzz.generation.strategies import dims
from opwitness.fuzz.generation.strategies.illegal import rule, usually
from opwitness.fuzz.generation.strategies.tensors import shapes
from opwitness.fuzz.ops.int8 import bounds, codes, fakes, records, references
from opwitness.fuzz.ops.types import Args, Array, Draw
from opwitness.oracles.op_spec import StandIn

# Outside these, TensorFlow Lite's left shift is negative, or 31 bits or more.
_LEAST_SCALE, _SCALE_LIMIT = 2.0**-26, 16.0
# Half a step of its sum of exponentials, which has 19 fractional bits.
_TERM_ERROR = 2.0**-20
_SERIES_ERROR = 2.0**-19  # Relative: two exponentials from a short series, and a reciprocal.


def _calls(draw: Draw) -> Args:
    dtype, rank = codes.code_dtypes(draw), draw.pick((2, 2, 1, 3, 4))
    rank = 4 if draw.prefers_channels_last else rank
    scale = codes.scales(draw, is_binary=draw.chance(0.2))
    args: Args = {
        "dim": dims.one(draw, rank) if draw.chance(0.4) else -1,
        # Steep rows have few results above the lowest code, so most scales are small.
        "input_scale": scale * draw.pick((0.25, 0.25, 0.25, 0.25, 1, 4)),
        "input_zero_point": (zero_point := codes.zero_points(draw, dtype)),
        "output_zero_point": codes.RANGES[dtype][0],
    }
    length = draw.size(usual=10, empty=0, wide=0.15, long=0.04)
    shape = [max(size, 1) for size in shapes(draw, rank, most=max(2000 // length, 1))]
    shape[args["dim"]] = length
    if length > 500 and not draw.keeps_sizes:
        shape = [min(size, 2) for size in shape]
        shape[args["dim"]] = length
    return args | {"self": codes.codes(draw, dtype, tuple(shape), zero_point)}


def _slack(args: Args, exact: Array) -> Array:
    values, dim, scale = args["self"].values, args["dim"], args["input_scale"]
    terms = np.exp((values - values.max(dim, keepdims=True)) * scale)
    total = terms.sum(dim, keepdims=True)
    # A term errs by half a step of the sum, or is lost if it is less than that.
    in_integers = np.minimum(terms, _TERM_ERROR).sum(dim, keepdims=True) / total
    shares = terms / total
    # `exp` makes a logit's error a relative one. It cancels as far as that term makes up the sum.
    logit_error = bounds.sum_error(
        0, (np.abs(values).max() + abs(args["input_zero_point"])) * scale
    )
    in_floats = bounds.sum_error(values.shape[dim], 1) + 2 * logit_error * (1 - shares)
    relative = np.maximum(in_integers, in_floats) + _SERIES_ERROR
    return np.asarray(references.PROBABILITY_STEPS * (shares * relative + _TERM_ERROR / total))


def _lowest(args: Args) -> Args:
    return {"output_zero_point": codes.RANGES[args["self"].dtype][0]}


OPS = (
    records.int8_op(
        "softmax(Tensor self, int dim, float input_scale, int input_zero_point, "
        "int output_zero_point)",
        _calls,
        (
            records.holds_codes("self"),
            usually("has-a-dimension", lambda args: args["self"].ndim),
            records.NOT_EMPTY,
            dims.in_range(),
            *records.grid_rules("input", "self"),
            rule(
                "output-zero-point-is-the-lowest-code",
                lambda args: args | _lowest(args) == args,
                lambda draw, args: {"output_zero_point": codes.middle(args["self"].dtype)},
                repairs=_lowest,
            ),
            usually("scale-in-range", lambda a: _LEAST_SCALE <= a["input_scale"] < _SCALE_LIMIT),
        ),
        bounds.Requantized(slack=_slack),
        StandIn(references.softmax, fakes.softmax),
        shape=lambda args: args["self"].shape,
        traits=(records.off_the_middle("an-input-zero-point", "input_zero_point", "self"),),
    ),
)
