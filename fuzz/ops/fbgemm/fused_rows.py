"""Rowwise quantization to FBGEMM's fused rows and back, and torch's bag lookups in them."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from opwitness.fuzz.generation.strategies import illegal
from opwitness.fuzz.generation.strategies.illegal import usual_options, usual_tensor, usually
from opwitness.fuzz.generation.strategies.indices import cuts, row_indices
from opwitness.fuzz.generation.strategies.payloads import below, payloads
from opwitness.fuzz.generation.strategies.tensors import Payloads, mostly_moderate, shapes, tensors
from opwitness.fuzz.ops.fbgemm.references import fused_rows as references
from opwitness.fuzz.ops.fbgemm.references.on_arrays import on_arrays
from opwitness.fuzz.ops.record import library_op
from opwitness.fuzz.ops.types import Args, Array, Draw, Op, Rule, Shape, Tensor
from opwitness.model.dtypes import INDEX_DTYPES, cast, float_limits
from opwitness.oracles.numerics.tolerances import Rounded, Tolerance

_FLOAT, _HALF, _EITHER = ("float32",), ("float16",), ("float32", "float16")
_OUTPUT_DTYPES = {0: "float32", 1: "float16", 5: "bfloat16"}  # By FBGEMM's `SparseType`.
_NEAR_A_TIE = 1e-3


def _bits(fixed: int | None, args: Args) -> int:
    return fixed or int(args["bit_rate"])


def _first(args: Args) -> Tensor:
    first: Tensor = next(iter(args.values()))
    return first


def _bit_rules(fixed: int | None) -> list[Rule]:
    return [] if fixed else [usually("usual-bit-rate", lambda a: a["bit_rate"] in (2, 4))]


def _table_shapes(draw: Draw, bits: int, multiple: int) -> Shape:
    rows = shapes(draw, draw.pick((1, 1, 1, 2)) if bits == 8 else 1, most=12)
    return (*rows, multiple * draw.size(empty=0, wide=0.3 / multiple))


def _quantize_calls(name: str, fixed: int | None, dtypes: Sequence[str], draw: Draw) -> Args:
    dtype, bits = draw.pick(dtypes), fixed or draw.pick((4, 2))
    shape = _table_shapes(draw, bits, 1 if bits == 8 else 16 // bits)
    args = {name: tensors(draw, dtype, shape), "bit_rate": bits}
    # The narrow formats keep a row's minimum and scale in float16.
    most = float_limits("float32" if bits == 8 else "float16").largest / 2
    return mostly_moderate(draw, args, most, keeps_nan=False)


def _undetermined_bytes(fixed: int | None, args: Args, outputs: Sequence[Tensor]) -> Array:
    """Codes near a tie, the sign of a zero minimum, and rows that the format cannot describe."""
    bits, values = _bits(fixed, args), _first(args).array
    grid = references.grid_of(bits, values)
    is_near_tie = np.abs(grid.steps % 1 - 0.5) < _NEAR_A_TIE
    zero = np.zeros_like(grid.scale)
    free = references.pack(bits, is_near_tie, zero, zero) != 0
    has_zeros = (np.signbit(values) & (values == 0)).any(axis=-1, keepdims=True)
    free[..., -references.tail_bytes(bits) :] = has_zeros & (grid.minimum == 0)
    is_finite = np.isfinite(grid.steps).all(axis=-1, keepdims=True) & np.isfinite(grid.scale)
    return np.asarray(free | ~is_finite)


def _quantizer(signature: str, name: str, fixed: int | None, dtypes: Sequence[str]) -> Op:
    def has_whole_rows(args: Args) -> bool:
        bits, columns = _bits(fixed, args), args[name].shape[-1]
        return bool(columns and (bits == 8 or not columns % (16 // bits)))

    rules = [
        illegal.has_dtype(
            name, dtypes, ("float64", "bfloat16", "int32", "float32"), enforced=False
        ),
        usual_tensor(name, dtypes, *((2, 3) if fixed == 8 else (2,))),
        *_bit_rules(fixed),
        usually("usual-row-length", has_whole_rows),
        usually("plain-minimum-and-maximum", lambda args: not args.get("optimized_qparams")),
    ]
    return library_op(
        f"{signature} -> Tensor",
        partial(_quantize_calls, name, fixed, dtypes),
        rules,
        on_arrays(references.quantize, fixed),
        Tolerance(free=partial(_undetermined_bytes, fixed)),
    )


def _fused_rows(draw: Draw, bits: int, shape: Shape) -> Payloads:
    """Packed rows whose codes have this shape."""
    rows, size = shape[:-1], (draw.n_payloads, *shape)
    dtype, count = "float32" if bits == 8 else "float16", int(np.prod(rows))
    scale, minimum = (payloads(draw, dtype, count).reshape(*size[:-1], 1) for _ in range(2))
    packed = references.pack(bits, below(draw.rng, size, 2**bits), scale, minimum)
    return tensors(draw, "uint8", packed.shape[1:], packed.reshape(draw.n_payloads, packed[0].size))


def _dequantize_calls(name: str, fixed: int | None, draw: Draw) -> Args:
    bits = fixed or draw.pick((4, 2))
    output_dtype = draw.pick(tuple(_OUTPUT_DTYPES)[: 3 if bits == 8 else 2])
    rows = _fused_rows(draw, bits, _table_shapes(draw, bits, 8 // bits))
    return {name: rows, "bit_rate": bits, "output_dtype": output_dtype}


def _sizes(fixed: int | None, args: Args) -> Array:
    """How large the two terms of each value are. Infinite if float32 might overflow on the way."""
    scaled, minimum = references.terms(_bits(fixed, args), _first(args).array)
    size = np.abs(scaled) + np.abs(minimum)
    return np.where(size < float_limits("float32").largest / 2, size, np.inf)


def _rounding(sizes: Callable[[Args], Array]) -> Tolerance:
    """For float32 sums of terms with these sizes. Where a size is infinite, any result will do."""
    return Rounded(
        through="float32", steps=2, cancels=sizes, free=lambda args, _: np.isinf(sizes(args))
    )


def _row_rules(name: str, fixed: int | None, *ranks: int) -> list[Rule]:
    def has_codes(args: Args) -> bool:
        return bool(args[name].shape[-1] > references.tail_bytes(_bits(fixed, args)))

    return [
        usual_tensor(name, ("uint8",), *ranks),
        *_bit_rules(fixed),
        usually("rows-hold-codes", has_codes),
    ]


def _dequantizer(signature: str, name: str, fixed: int | None) -> Op:
    def has_usual_options(args: Args) -> bool:
        dtypes = tuple(_OUTPUT_DTYPES)[: 3 if fixed == 8 else 2]
        flags = (args.get(flag, True) for flag in ("scale_bias_last", "quant_padding_float_type"))
        return all(flags) and args.get("output_dtype", 0) in dtypes

    return library_op(
        f"{signature} -> Tensor",
        partial(_dequantize_calls, name, fixed),
        [
            *_row_rules(name, fixed, *((2, 3) if fixed == 8 else (2,))),
            usually("usual-options", has_usual_options),
        ],
        on_arrays(references.dequantize, fixed),
        _rounding(partial(_sizes, fixed)),
    )


def _lookup_calls(bits: int, draw: Draw) -> Args:
    dtype, is_weighted, include_last = draw.pick(INDEX_DTYPES), draw.chance(0.5), draw.chance(0.5)
    rows, columns = draw.size(empty=0, wide=0.02), draw.size(empty=0, wide=0.2) * 8 // bits
    bags, count = draw.size(empty=0, wide=0.02), draw.size(usual=8, long=0.003)
    offsets = cuts(draw, bags, count)[:, : bags + include_last]
    return {
        "weight": _fused_rows(draw, bits, (rows, columns)),
        "indices": tensors(draw, dtype, (count,), row_indices(draw, count, rows)),
        "offsets": tensors(draw, dtype, offsets.shape[1:], offsets),
        "per_sample_weights": tensors(draw, "float32", (count,)) if is_weighted else None,
        "include_last_offset": include_last,
    }


def _bag_sizes(bits: int, args: Args) -> Array:
    """What the roundings of each sum can come to, in float32's units."""
    weights = args["per_sample_weights"] and np.abs(args["per_sample_weights"].numbers())
    bags = args["indices"].array, args["offsets"].array, weights, args["include_last_offset"]
    # A kernel may multiply the weight into the scale. That can overflow whatever the code is, and
    # a code magnifies its underflow.
    full = args["weight"].array.copy()
    full[:, : -references.tail_bytes(bits)] = 0xFF
    largest = references.bag_sums(_sizes(bits, args | {"weight": Tensor.of(full, "uint8")}), *bags)
    underflow = 2**bits * float_limits("float32").smallest_normal
    total = (references.bag_sums(_sizes(bits, args), *bags) + underflow) * (len(bags[0]) + 2)
    return np.where(np.isfinite(cast(2 * largest, "float32")), total, np.inf)


def _offsets_are_like_indices(args: Args) -> bool:
    offsets = args["offsets"]
    return bool(offsets and offsets.dtype == args["indices"].dtype and offsets.ndim == 1)


def _bags_cover_indices(args: Args) -> bool:
    offsets, count = args["offsets"].numbers(), args["indices"].numel
    is_complete = args["include_last_offset"]
    if len(offsets) <= is_complete or offsets[0] or (np.diff(offsets) < 0).any():
        return False
    return bool(offsets[-1] == count if is_complete else offsets[-1] <= count)


def _lookup(name: str, bits: int) -> Op:
    rules = [
        *_row_rules("weight", bits, 2),
        usual_options(mode=0, pruned_weights=False, compressed_indices_mapping=None),
        usual_tensor("indices", INDEX_DTYPES, 1),
        usually("offsets-like-indices", _offsets_are_like_indices),
        usually("bags-cover-indices", _bags_cover_indices),
        usual_tensor("per_sample_weights", _FLOAT, 1),
        illegal.usually_shaped_like("weight-for-each-index", "per_sample_weights", "indices"),
        *illegal.indices_in_range("indices", lambda args: args["weight"].shape[0]),
    ]
    return library_op(
        f"quantized::embedding_bag_{name}_rowwise_offsets(Tensor weight, Tensor indices, "
        "Tensor? offsets=None, bool scale_grad_by_freq=False, int mode=0, "
        "bool pruned_weights=False, Tensor? per_sample_weights=None, "
        "Tensor? compressed_indices_mapping=None, bool include_last_offset=False) -> Tensor",
        partial(_lookup_calls, bits),
        rules,
        on_arrays(references.lookup, bits),
        _rounding(partial(_bag_sizes, bits)),
    )


_SOURCES = {"Float": _FLOAT, "Half": _HALF, "FloatOrHalf": _EITHER}
_8BIT, _NBIT = "Fused8BitRowwiseQuantized", "FusedNBitRowwiseQuantizedSBHalf"
_TORCH_FORMATS = {"byte": 8, "4bit": 4, "2bit": 2}
_SEARCH = ", bool optimized_qparams=False, int nbins=200, float ratio=0.16"
_CHOICE = ", int output_dtype=0, bool scale_bias_last=True"

OPS = (
    *(_quantizer(f"fbgemm::{k}To{_8BIT}(Tensor t)", "t", 8, v) for k, v in _SOURCES.items()),
    *(
        _quantizer(f"fbgemm::{source}To{_NBIT}(Tensor input, int bit_rate)", "input", None, dtypes)
        for source, dtypes in _SOURCES.items()
    ),
    *(
        _dequantizer(f"fbgemm::{_8BIT}To{to}(Tensor input)", "input", 8)
        for to in ("Float", "Half", "Bfloat16")
    ),
    _dequantizer(
        f"fbgemm::{_8BIT}ToFloatOrHalf(Tensor input{_CHOICE}, bool quant_padding_float_type=True)",
        "input",
        8,
    ),
    *(
        _dequantizer(f"fbgemm::{_NBIT}To{to}(Tensor input, int bit_rate{extra})", "input", None)
        for to, extra in (("Float", ""), ("Half", ""), ("FloatOrHalf", _CHOICE))
    ),
    *(
        _quantizer(
            f"quantized::embedding_bag_{name}_prepack(Tensor weight{_SEARCH if bits < 8 else ''})",
            "weight",
            bits,
            _EITHER,
        )
        for name, bits in _TORCH_FORMATS.items()
    ),
    *(
        _dequantizer(f"quantized::embedding_bag_{name}_unpack(Tensor weight)", "weight", bits)
        for name, bits in _TORCH_FORMATS.items()
    ),
    *(_lookup(name, bits) for name, bits in _TORCH_FORMATS.items()),
)
