"""FBGEMM's conversions to and from 8-bit floats and bfloat16."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from opwitness.fuzz.generation.strategies.illegal import usual_tensor, usually
from opwitness.fuzz.generation.strategies.operands import any_shapes
from opwitness.fuzz.generation.strategies.payloads import below
from opwitness.fuzz.generation.strategies.tensors import shapes, tensors
from opwitness.fuzz.ops.fbgemm.fp8 import on_the_grid
from opwitness.fuzz.ops.fbgemm.references import narrow_floats as references
from opwitness.fuzz.ops.fbgemm.references.narrow_floats import HFP8_FORMATS
from opwitness.fuzz.ops.fbgemm.references.on_arrays import on_arrays
from opwitness.fuzz.ops.record import library_op
from opwitness.fuzz.ops.types import Args, Array, Draw, Op, Tensor, Trait
from opwitness.model.dtypes import cast, float8_family, float_limits
from opwitness.oracles.numerics.tolerances import SameBits


def _format(args: Args) -> str | None:
    return HFP8_FORMATS.get((args["ebits"], args["exponent_bias"]))


def _is_standard(args: Args) -> bool:
    dtype = _format(args)
    return dtype is not None and args.get("max_pos") in (None, float_limits(dtype).largest)


def _encoding_calls(draw: Draw) -> Args:
    (ebits, bias), dtype = draw.pick(tuple(HFP8_FORMATS.items()))
    shape = shapes(draw, 2)
    values = on_the_grid(draw, math.prod(shape), dtype) if draw.chance(0.3) else None
    options = {"ebits": ebits, "exponent_bias": bias, "max_pos": float_limits(dtype).largest}
    return {"input": tensors(draw, "float32", shape, values), **options}


def _decoding_calls(draw: Draw) -> Args:
    (ebits, bias), shape = draw.pick(tuple(HFP8_FORMATS)), shapes(draw, 2)
    codes = below(draw.rng, (draw.n_payloads, math.prod(shape)), 256)
    return {"input": tensors(draw, "uint8", shape, codes), "ebits": ebits, "exponent_bias": bias}


def _special_codes(args: Args, outputs: Sequence[Tensor]) -> Array:
    """HFP8 has no NaN and no infinity, and reads their codes as numbers."""
    codes = args["input"].array
    return ~np.isfinite(references.from_hfp8(codes, args["ebits"], args["exponent_bias"]))


def _nans(args: Args, outputs: Sequence[Tensor]) -> Array:
    return np.asarray(np.isnan(args["input"].array))


def _ties(args: Args, outputs: Sequence[Tensor]) -> Array:
    """FBGEMM rounds to the nearest bfloat16, and does not say which way at a tie."""
    given = args["input"]
    return np.asarray((given.bits.reshape(given.shape) & 0xFFFF == 0x8000) | _nans(args, outputs))


def _conversion(name: str, source: str, result: str, tolerance: SameBits) -> Op:
    return library_op(
        f"fbgemm::{name}(Tensor input) -> Tensor",
        lambda draw: {"input": tensors(draw, source, any_shapes(draw))},
        (usual_tensor("input", (source,)),),
        on_arrays(partial(cast, dtype=result)),
        tolerance,
    )


_STANDARD = usually("a-standard-format", _is_standard)
_FNUZ = Trait("an-FNUZ-format", lambda args: float8_family(_format(args) or "") == "FNUZ")

OPS = (
    library_op(
        "fbgemm::FloatToHFP8Quantized(Tensor input, int ebits, int exponent_bias, float max_pos) "
        "-> Tensor",
        _encoding_calls,
        (usual_tensor("input", ("float32",), 2), _STANDARD),
        on_arrays(references.to_hfp8),
        SameBits(free=_nans),
        traits=(_FNUZ,),
    ),
    library_op(
        "fbgemm::HFP8QuantizedToFloat(Tensor input, int ebits, int exponent_bias) -> Tensor",
        _decoding_calls,
        (usual_tensor("input", ("uint8",), 2), _STANDARD),
        on_arrays(references.from_hfp8),
        SameBits(free=_special_codes),
        traits=(_FNUZ,),
    ),
    _conversion("FloatToBfloat16Quantized", "float32", "bfloat16", SameBits(free=_ties)),
    _conversion("Bfloat16QuantizedToFloat", "bfloat16", "float32", SameBits()),
)
