"""Quantizing and dequantizing with a scale for the tensor, for each channel or for each token."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from opwitness.fuzz.generation.strategies import dims, grids, illegal, operands
from opwitness.fuzz.generation.strategies.illegal import rule, usually
from opwitness.fuzz.generation.strategies.payloads import below, choose
from opwitness.fuzz.generation.strategies.tensors import tensors
from opwitness.fuzz.ops.executorch.references import affine as references
from opwitness.fuzz.ops.record import quantized
from opwitness.fuzz.ops.types import Args, Array, Draw, Op, Rule, Shape, Spec, Tensor
from opwitness.model.dtypes import FLOATS, HALVES, INDEX_DTYPES, float_limits
from opwitness.oracles.numerics.reference_calls import contiguous, widened
from opwitness.oracles.numerics.tolerances import Rounded, Tolerance
from opwitness.oracles.op_spec import Function, StandIn

_VALUE_DTYPES = ("float32", *HALVES)
_RANGE = "int quant_min, int quant_max, ScalarType dtype"
# The names of the scale and the zero point, for each kind of op that takes them as tensors.
_GRID_TENSORS = {
    "tensor": ("scale", "zero_point"),
    "channel": ("scales", "zero_points"),
    "token": ("scales", "zero_points"),
}


def _names(args: Args) -> tuple[str, str]:
    return ("scale", "zero_point") if "scale" in args else ("scales", "zero_points")


def _grid_shape(kind: str, shape: Shape, axis: int) -> Shape:
    return {"channel": shape[axis:][:1], "token": (*shape[:-1], 1)}.get(kind, (1,))


def _calls(kind: str, quantizes: bool, draw: Draw) -> Args:
    dtype, low, high = grids.code_ranges(draw)
    value_dtype = draw.pick(("float32", *_VALUE_DTYPES))
    scale_dtype = draw.pick(("float64", "float64", "float32"))
    zero_dtype = draw.pick(("int64", *INDEX_DTYPES))
    shape = operands.any_shapes(draw, int(kind in ("channel", "token")))
    axis = dims.one(draw, len(shape))
    args: Args = {"quant_min": low, "quant_max": high, "dtype": dtype, "axis": axis}
    args |= {"output_dtype": value_dtype, "out_dtype": None if draw.chance(0.5) else value_dtype}
    if kind == "number":
        args["scale"] = draw.pick(grids.SCALES)
        args["zero_point"] = draw.pick((max(low, 0), high, low, low + 1))
    else:
        own = _grid_shape(kind, shape, axis)
        size = (draw.n_payloads, math.prod(own))
        scales = tensors(draw, scale_dtype, own, choose(draw.rng, size, np.array(grids.SCALES)))
        zeros = tensors(draw, zero_dtype, own, low + below(draw.rng, size, high - low + 1))
        is_symmetric = kind == "channel" and not quantizes and draw.chance(0.3)
        args |= zip(_GRID_TENSORS[kind], (scales, None if is_symmetric else zeros), strict=True)
    return args | {"input": tensors(draw, value_dtype if quantizes else dtype, shape)}


def _broadcast(args: Args, name: str) -> Array:
    given, rank = args[name], args["input"].ndim
    if not isinstance(given, Tensor):
        return np.asarray(given or 0)
    if "axis" in args:
        return given.numbers().reshape(-1, *[1] * (rank - 1 - args["axis"] % rank))
    return given.values.reshape(()) if given.numel == 1 else given.values


def _has_no_one_code(kind: str, args: Args, outputs: Sequence[Tensor]) -> Array:
    scale, zero = (_broadcast(args, name) for name in _names(args))
    steps = args["input"].values / scale
    # Dividing by a power of two is exact, and the tie then goes to the even step. For tokens, torch
    # adds the zero point first, and so takes the even code.
    is_exact = (np.frexp(scale)[0] == 0.5) & (kind != "token")
    is_near_tie = grids.is_near_a_tie(steps, np.abs(steps) + np.abs(zero))
    return np.asarray(np.isnan(steps) | (is_near_tie & ~is_exact))


def _result_dtype(args: Args) -> str:
    return str(args.get("out_dtype") or args.get("output_dtype") or "float32")


def _dequantized(args: Args) -> Sequence[Tolerance]:
    """The code and the zero point may each be rounded to the result's dtype first."""
    dtype = _result_dtype(args)

    def rounded_first(wide: Args) -> Array:
        scale, zero = (_broadcast(wide, name) for name in _names(wide))
        sizes = np.abs(wide["input"].values) + np.abs(zero)
        return np.where(sizes * float_limits(dtype).eps > 1, sizes * scale, 0)

    through = "float32" if dtype == "float64" else dtype
    return (Rounded(through=through, steps=3, cancels=rounded_first, free=_wraps_off_its_grid),)


def _wraps_off_its_grid(args: Args, outputs: Sequence[Tensor]) -> Array:
    """No quantizer gives a code outside the stated range, so int32 may be used to subtract."""
    codes = args["input"].values
    is_off_grid = (codes < args["quant_min"]) | (codes > args["quant_max"])
    return np.asarray(is_off_grid & (np.abs(codes - _broadcast(args, _names(args)[1])) >= 2**31))


def _in_float64(args: Args) -> Args:
    return widened(args) | {k: "float64" for k in ("out_dtype", "output_dtype") if k in args}


def _has_usual_grid(args: Args) -> bool:
    scale, zero = (args[name] for name in _names(args))
    if isinstance(scale, Tensor) and (
        scale.dtype not in FLOATS[:2] or (zero and zero.dtype not in INDEX_DTYPES)
    ):
        return False
    scales, zeros = (
        each.numbers() if isinstance(each, Tensor) else np.asarray([] if each is None else each)
        for each in (scale, zero)
    )
    return bool(
        ((scales >= 2**-20) & (scales <= 2**20)).all()
        and ((args["quant_min"] <= zeros) & (zeros <= args["quant_max"])).all()
    )


def _rules(kind: str, quantizes: bool) -> Sequence[Rule]:
    rules = [usually("usual-code-dtype", lambda args: args["dtype"] in grids.CODE_DTYPES)]
    if kind in ("channel", "token"):
        rules.append(usually("input-not-scalar", lambda args: args["input"].ndim))
    if kind == "channel":
        rules.append(dims.in_range("axis", lambda args: args["input"].ndim))

    def grid_shape(args: Args) -> Shape:
        return _grid_shape(kind, args["input"].shape, args.get("axis", 0))

    for name in _GRID_TENSORS.get(kind, ()):
        # Torch's own kernels broadcast, or reshape, some other shapes.
        rules.append(illegal.has_shape(name, grid_shape, enforced=False))
    if quantizes:
        rules += [
            grids.range_fits(enforced=True),
            illegal.has_dtype("input", _VALUE_DTYPES, ("int32", "float64"), enforced=False),
        ]
    else:
        breaks = lambda draw, args: {"input": args["input"].astype(draw.pick(grids.CODE_DTYPES))}  # noqa: E731
        rules += [
            rule(
                "input-has-dtype",
                lambda a: a["input"].dtype == a["dtype"],
                breaks,
                enforced=kind != "token",
            ),
            grids.range_fits(enforced=False),
            usually("usual-result-dtype", lambda args: _result_dtype(args) in FLOATS),
        ]
    return (*rules, usually("usual-grid", _has_usual_grid))


def _quantize(name: str, kind: str, grid: str) -> Op:
    reference = references.quantize_channels if kind == "channel" else references.quantize
    return quantized(
        f"quantize_{name}(Tensor input, {grid}, {_RANGE}) -> Tensor",
        partial(_calls, kind, True),
        _rules(kind, True),
        Tolerance(free=partial(_has_no_one_code, kind)),
        stand_in=StandIn(reference, references.fake_quantize),
        reference_call=contiguous,
        plan_illegal=lambda args: (Spec.contiguous(args["dtype"], args["input"].shape),),
    )


def _dequantize(name: str, kind: str, grid: str) -> Op:
    reference = references.dequantize_channels if kind == "channel" else references.dequantize
    fake: Function = references.fake_dequantize
    result = ", *, ScalarType? out_dtype=None"
    if kind == "token":  # With the dtype last and by position, it looks like the opposite op.
        result, fake = ", ScalarType output_dtype", references.fake_quantize
    return quantized(
        f"dequantize_{name}(Tensor input, {grid}, {_RANGE}{result}) -> Tensor",
        partial(_calls, kind, False),
        _rules(kind, False),
        _dequantized,
        stand_in=StandIn(reference, fake),
        reference_call=_in_float64,
        plan_illegal=lambda args: (Spec.contiguous(_result_dtype(args), args["input"].shape),),
    )


_SHARED = (
    ("per_tensor", "number", "float scale, int zero_point"),
    ("per_tensor.tensor", "tensor", "Tensor scale, Tensor zero_point"),
    ("per_token", "token", "Tensor scales, Tensor zero_points"),
)

OPS = (
    *(record(*each) for record in (_quantize, _dequantize) for each in _SHARED),
    _quantize("per_channel", "channel", "Tensor scales, Tensor zero_points, int axis"),
    _dequantize("per_channel", "channel", "Tensor scales, Tensor? zero_points, int axis"),
)
