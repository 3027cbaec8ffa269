"""Rowwise quantization to the OCP and FNUZ 8-bit floats, and back."""

from collections.abc import Sequence

import numpy as np

from opwitness.fuzz.generation.strategies import illegal
from opwitness.fuzz.generation.strategies.illegal import rule, with_other_size, with_shape
from opwitness.fuzz.generation.strategies.payloads import choose, payloads
from opwitness.fuzz.generation.strategies.tensors import shapes, tensors
from opwitness.fuzz.ops.fbgemm.references import fp8 as references
from opwitness.fuzz.ops.record import record
from opwitness.fuzz.ops.types import Args, Array, Draw, Shape, Spec, Tensor, Trait
from opwitness.fuzz.triage.diagnosis import taken_for_twin
from opwitness.model.dtypes import DTYPES, FLOAT8_TWINS, FLOAT8S, FLOATS, HALVES, cast, float_limits
from opwitness.oracles.numerics.reference_calls import contiguous
from opwitness.oracles.numerics.tolerances import Rounded, SameBits
from opwitness.oracles.op_spec import StandIn
from opwitness.oracles.pytorch.internals import parse_schema

_WIDE_DTYPES = ("float32", *HALVES)


def _row_shapes(draw: Draw) -> Shape:
    return shapes(draw, draw.pick((2, 2, 2, 1, 3)), long=0.01)


def on_the_grid(draw: Draw, count: int, dtype: str) -> Array:
    """The format's own values and the ties between them, which a scale of 1 leaves as they are."""
    grid = cast(np.arange(256, dtype=np.uint8).view(DTYPES[dtype].numpy), "float64")
    grid = np.unique(grid[np.isfinite(grid)])
    ties = (grid[1:] + grid[:-1]) / 2
    return choose(draw.rng, (draw.n_payloads, count), np.concatenate([grid, ties]))


def _quantize_calls(draw: Draw) -> Args:
    input_dtype, dtype, shape = draw.pick(_WIDE_DTYPES), draw.pick(FLOAT8S), _row_shapes(draw)
    count = int(np.prod(shape))
    values = payloads(draw, input_dtype, count)
    rows = values.reshape(draw.n_payloads, *shape)
    if draw.chance(0.25):
        values[:] = cast(on_the_grid(draw, count, dtype), input_dtype)
        rows[..., :1] = float_limits(dtype).largest
    if draw.chance(0.2):
        rows[draw.rng.random(rows.shape[:-1]) < 0.4] = 0
    return {"self": tensors(draw, input_dtype, shape, values), "dtype": dtype}


def _dequantize_calls(draw: Draw) -> Args:
    code_dtype, dtype, shape = draw.pick(FLOAT8S), draw.pick(FLOATS), _row_shapes(draw)
    codes, scales = tensors(draw, code_dtype, shape), tensors(draw, "float32", shape[:-1])
    return {"self": codes, "scales": scales, "dtype": dtype}


def _codes_for(args: Args, outputs: Sequence[Tensor], dtype: str) -> Array | None:
    """The bytes that go with the scales which a kernel chose, whether or not those are right."""
    values, scales = args["self"], outputs[1]
    if (scales.dtype, scales.shape) != ("float32", values.shape[:-1]):
        return None
    limit = float_limits(dtype).largest
    divisors = np.where(scales.array == 0, np.float32(1), scales.array)[..., None]
    return cast(np.clip(cast(values.array, "float32") / divisors, -limit, limit), dtype)


def _follows_own_scale(args: Args, outputs: Sequence[Tensor]) -> Array:
    """A scale that is off by one rounding may move a code, and is judged by itself."""
    codes = _codes_for(args, outputs, args["dtype"])
    return np.asarray(codes is not None and codes.view(np.uint8) == outputs[0].array.view(np.uint8))


def _zero_rows(args: Args) -> Array:
    return np.asarray(~args["self"].values.any(axis=-1))


def _scales_zeros(args: Args, outputs: Sequence[Tensor]) -> Array:
    """Any finite scale restores a row of zeros; kernels variously give 0, 1 or an epsilon."""
    return np.asarray(_zero_rows(args) & np.isfinite(outputs[1].array))


def _uses_twin_format(args: Args, outputs: Sequence[Tensor]) -> str | None:
    dtype = args["dtype"]
    twin = FLOAT8_TWINS[dtype]
    expected = _codes_for(args, outputs, twin)
    if expected is None or expected.size != outputs[0].numel:
        return None
    got = outputs[0].bits.view(expected.dtype)
    if not np.array_equal(cast(got, "float64"), cast(expected, "float64").ravel(), equal_nan=True):
        return None
    return taken_for_twin(dtype)


_HAS_ROWS = rule(
    "self-rank",
    lambda args: args["self"].ndim >= 1,
    lambda draw, args: {k: with_shape(args[k], ()) for k in ("self", "scales") if k in args},
)

_ZERO_ROW = Trait("a-row-of-zeros", lambda args: args["self"].data and _zero_rows(args).any())
_QUANTIZE = record(
    parse_schema(
        "opwitness::quantize_fp8_rowwise(Tensor self, ScalarType dtype) -> (Tensor, Tensor)"
    ),
    _quantize_calls,
    (
        _HAS_ROWS,
        illegal.has_dtype("self", FLOATS, ("int32", "uint8")),
        illegal.is_one_of("dtype", FLOAT8S, ("float16", "uint8", "float32")),
        # Whether float64 is narrowed before or after the division decides some ties.
        illegal.has_dtype("self", _WIDE_DTYPES, ("float64",), enforced=False),
    ),
    (SameBits(free=_follows_own_scale), Rounded(through="float32", steps=2, free=_scales_zeros)),
    sets=("fp8", "quantized"),
    traits=(_ZERO_ROW,),
    diagnoses=(_uses_twin_format,),
    plan_illegal=lambda args: (
        Spec.contiguous(args["dtype"], args["self"].shape),
        Spec.contiguous("float32", args["self"].shape[:-1]),
    ),
    stand_in=StandIn(references.quantize, references.fake_quantize),
    reference_call=contiguous,  # The codes are defined by float32 arithmetic.
)


def _misshape_scales(draw: Draw, args: Args) -> Args:
    scales = args["scales"]
    if not scales.ndim or draw.chance(0.3):
        return {"scales": with_shape(scales, (*scales.shape, 2))}
    return {"scales": with_other_size(draw, scales, draw.integer(0, scales.ndim - 1))}


_DEQUANTIZE = record(
    parse_schema(
        "opwitness::dequantize_fp8_rowwise(Tensor self, Tensor scales, ScalarType dtype) -> Tensor"
    ),
    _dequantize_calls,
    (
        _HAS_ROWS,
        illegal.has_dtype("self", FLOAT8S, ("uint8", "float16")),
        illegal.has_dtype("scales", ("float32",), ("float16", "float64", "int32")),
        rule(
            "scale-for-each-row",
            lambda args: args["scales"].shape == args["self"].shape[:-1],
            _misshape_scales,
        ),
        illegal.is_one_of("dtype", FLOATS, ("int32", "float8_e4m3fn")),
    ),
    Rounded(through="float32", steps=1),
    sets=("fp8", "quantized"),
    plan_illegal=lambda args: (Spec.contiguous(args["dtype"], args["self"].shape),),
    stand_in=StandIn(references.dequantize, references.fake_dequantize),
)

OPS = (_QUANTIZE, _DEQUANTIZE)
