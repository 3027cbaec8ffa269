"""Products of floats with weights that have a scale for each row, or each group of its columns."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from opwitness.fuzz.generation.strategies import illegal
from opwitness.fuzz.generation.strategies.illegal import other_size, rule, usually
from opwitness.fuzz.generation.strategies.payloads import below
from opwitness.fuzz.generation.strategies.tensors import made_contiguous, mostly_moderate, tensors
from opwitness.fuzz.ops.llm import references
from opwitness.fuzz.ops.llm.error_bounds import Precision, Propagated
from opwitness.fuzz.ops.record import aten, own_op
from opwitness.fuzz.ops.types import Args, Array, Draw, Rule, Shape, Tensor, Trait
from opwitness.model.case import map_tensors
from opwitness.model.dtypes import HALVES, float_limits
from opwitness.oracles.op_spec import StandIn

_DTYPES = ("float32", *HALVES)
_BITS = (4, 4, 8, 2)
_INT4_GROUP_SIZES, _INT4_ROWS = (32, 64, 128, 256), 16
_EXTREME = 2.0**36

# The inputs [rows, columns]; and for each weight, its magnitude and that of the terms behind it.
_Factors = tuple[Array, Array, Array]


def _tolerance(factors_of: Callable[[Args], _Factors]) -> Propagated:
    def error(args: Args, size: Array, precision: Precision) -> Array:
        values, weights, terms = (np.nan_to_num(each, posinf=0) for each in factors_of(args))
        stored, summed = precision
        # A weight may be stored once it is dequantized, or its offset be summed apart from it.
        columns = values.shape[1]
        slips = stored.eps * weights + (columns + 4) * summed.eps * terms + stored.smallest
        underflow = summed.smallest * (terms + 1).sum(axis=1)
        return np.asarray(values @ slips.T + underflow + precision.overflow(values @ terms.T))

    def free(args: Args, outputs: Sequence[Tensor]) -> Array:
        """A scale may multiply each weight or their sum, which matters at the ends of the range."""
        values, _, terms = factors_of(args)
        limit = min(2**8 * _EXTREME, float_limits(outputs[0].dtype).largest)
        return np.logical_or.outer((values > _EXTREME).any(axis=1), (terms > limit).any(axis=1))

    return Propagated(error=error, free=free)


def _seldom_extreme(draw: Draw, args: Args, scales: str) -> Args:
    limit = min(_EXTREME, float_limits(args[scales].spec.dtype).largest / 2**9)
    args = mostly_moderate(draw, args, _EXTREME)
    return args | mostly_moderate(draw, {scales: args[scales]}, limit)


def _sizes(draw: Draw, unit: int) -> tuple[int, int, int]:
    """Rows of the input, rows of the weight, and columns. The last are a multiple of `unit`."""
    rows, outputs = draw.size(empty=0.02, wide=0.04), draw.size(empty=0.02, wide=0.08)
    count = draw.size(empty=0.02, long=0.08)
    columns = unit * (count if count * unit <= 512 else -(-count // unit))
    return (min(rows, 2), min(outputs, 5), columns) if columns > 512 else (rows, outputs, columns)


def _group_calls(draw: Draw) -> Args:
    dtype, bits, size = draw.pick(_DTYPES), draw.pick(_BITS), draw.pick((4, 8, 32, 32, 64, 128))
    scale_dtype = draw.pick((dtype, dtype, "float16" if dtype == "float32" else "float32"))
    has_zero_points, is_ragged = draw.chance(0.5), draw.chance(0.15)
    rows, outputs, columns = _sizes(draw, 8 // bits if is_ragged else size)
    grid = (outputs, -(-columns // size))
    zeros = below(draw.rng, (draw.n_payloads, math.prod(grid)), 2**bits)
    args = {
        "input": tensors(draw, dtype, (rows, columns)),
        "weight": tensors(draw, "uint8", (outputs, columns * bits // 8)),
        "scales": tensors(draw, scale_dtype, grid),
        "zero_points": tensors(draw, scale_dtype, grid, zeros) if has_zero_points else None,
    }
    return _seldom_extreme(draw, args, "scales") | {"group_size": size, "bits": bits}


def _group_factors(args: Args) -> _Factors:
    values, bits = np.abs(args["input"].values), args["bits"]
    fields = (args["weight"].values[..., None] >> np.arange(0, 8, bits)) % 2**bits
    codes = fields.reshape(len(fields), values.shape[1])
    groups = np.arange(values.shape[1]) // args["group_size"]
    scales = np.abs(args["scales"].values[:, groups])
    zeros = args["zero_points"].values[:, groups] if args["zero_points"] else 2 ** (bits - 1)
    return values, np.abs(codes - zeros) * scales, (codes + np.abs(zeros) + 1) * scales


def _grid(args: Args) -> Shape:
    return args["weight"].shape[0], -(-args["input"].shape[1] // args["group_size"])


def _are_codes(args: Args) -> bool:
    zeros = args["zero_points"]
    return zeros is None or bool(np.isin(zeros.numbers(), np.arange(2 ** args["bits"])).all())


_GROUP_QUANTIZED = own_op(
    "group_quantized_linear(Tensor input, Tensor weight, Tensor scales, Tensor? zero_points, "
    "int group_size, int bits) -> Tensor",
    _group_calls,
    (
        illegal.has_rank("input", 2),
        illegal.has_rank("weight", 2),
        illegal.is_one_of("bits", _BITS, (0, 3, 16)),
        illegal.at_least("group_size", 1),
        illegal.has_dtype("weight", ("uint8",), ("int32", "float32")),
        rule(
            "code-for-each-column",
            lambda a: a["weight"].shape[1] * 8 == a["input"].shape[1] * a["bits"],
            other_size("weight", 1),
            repairs=lambda a: {
                "weight": illegal.cropped(
                    a["weight"], (a["weight"].shape[0], a["input"].shape[1] * a["bits"] // 8)
                )
            },
        ),
        illegal.has_shape("scales", _grid),
        illegal.has_shape("zero_points", _grid),
        illegal.shares_dtype("zero_points", "scales"),
        illegal.usual_tensor("input", _DTYPES),
        illegal.usual_tensor("scales", _DTYPES),
        usually("zero-points-are-codes", _are_codes),
    ),
    _tolerance(_group_factors),
    StandIn(references.group_quantized_linear, references.fake_group_quantized_linear),
    traits=(Trait("a-short-last-group", lambda a: a["input"].shape[1] % a["group_size"]),),
)


def _in_float32(args: Args) -> Args:
    """ATen has no float64 kernel for these products."""
    return map_tensors(
        args, lambda _, t: (t.astype("float32") if t.dtype in HALVES else t).contiguous()
    )


def _packed_rules(code_dtype: str, per_byte: int, scales: str) -> tuple[Rule, ...]:
    names = ("self", "mat2", scales)
    return (
        illegal.has_rank("self", 2),
        illegal.has_rank("mat2", 2),
        illegal.has_dtype("self", _DTYPES, ("int32",), enforced=False),
        illegal.has_dtype("mat2", (code_dtype,), ("int32", "float32")),
        illegal.shares_dtype(scales, "self"),
        rule(
            "code-for-each-column",
            lambda args: args["mat2"].shape[1] * per_byte == args["self"].shape[1],
            other_size("mat2", 1),
        ),
        rule(
            "contiguous",
            lambda args: all(args[name].spec.strides == _dense(args[name]) for name in names),
            lambda draw, args: {(name := draw.pick(names)): args[name].sliced()},
            enforced=False,
        ),
    )


def _dense(tensor: Tensor) -> Shape:
    return tensor.contiguous().spec.strides


def _packed(draw: Draw, scales: str, args: Args) -> Args:
    dense = {name: made_contiguous(value) for name, value in args.items()}
    return _seldom_extreme(draw, dense, scales)


def _int8_calls(draw: Draw) -> Args:
    dtype = draw.pick(_DTYPES)
    rows, outputs, columns = _sizes(draw, draw.pick((1, 16, 16)))
    args = {
        "self": tensors(draw, dtype, (rows, columns)),
        "mat2": tensors(draw, "int8", (outputs, columns)),
        "scales": tensors(draw, dtype, (outputs,)),
    }
    return _packed(draw, "scales", args)


def _int8_factors(args: Args) -> _Factors:
    codes, scales = np.abs(args["mat2"].values), np.abs(args["scales"].values[:, None])
    return np.abs(args["self"].values), codes * scales, (codes + 1) * scales


def _int4_calls(draw: Draw) -> Args:
    dtype, size = draw.pick(_DTYPES), draw.pick(_INT4_GROUP_SIZES)
    rows, outputs = draw.size(usual=5, empty=0.02, wide=0), draw.size(usual=5, empty=0, wide=0)
    groups = draw.size(usual=3, empty=0, wide=0)
    args = {
        "self": tensors(draw, dtype, (rows, groups * size)),
        "mat2": tensors(draw, "uint8", (outputs * _INT4_ROWS, groups * size // 2)),
        "qScaleAndZeros": tensors(draw, dtype, (groups, outputs * _INT4_ROWS, 2)),
    }
    return _packed(draw, "qScaleAndZeros", args) | {"qGroupSize": size}


def _int4_factors(args: Args) -> _Factors:
    """The order of the codes depends on the CPU, so each is taken to be the largest."""
    largest = np.abs(args["qScaleAndZeros"].values) @ np.array([8.0, 1.0])
    weights = np.repeat(largest.T, args["qGroupSize"], axis=1)
    return np.abs(args["self"].values), weights, weights


_INT8 = aten(
    "_weight_int8pack_mm",
    "matmul",
    _int8_calls,
    (
        *_packed_rules("int8", 1, "scales"),
        illegal.has_shape("scales", lambda args: args["mat2"].shape[:1]),
    ),
    _tolerance(_int8_factors),
    reference_call=_in_float32,
)
_INT4 = aten(
    "_weight_int4pack_mm_for_cpu",
    "matmul",
    _int4_calls,
    (
        *_packed_rules("uint8", 2, "qScaleAndZeros"),
        illegal.is_one_of("qGroupSize", _INT4_GROUP_SIZES, (0, 16, 48)),
        illegal.has_shape(
            "qScaleAndZeros",
            lambda a: (-(-a["self"].shape[1] // a["qGroupSize"]), a["mat2"].shape[0], 2),
        ),
        usually("whole-groups", lambda args: args["self"].shape[1] % args["qGroupSize"] == 0),
        usually("whole-blocks-of-rows", lambda args: args["mat2"].shape[0] % _INT4_ROWS == 0),
    ),
    _tolerance(_int4_factors),
    reference_call=_in_float32,
)

OPS = (_GROUP_QUANTIZED, _INT8, _INT4)
