"""Fourier transforms of real signals, and back."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from opwitness.fuzz.generation.strategies import dims, illegal, operands
from opwitness.fuzz.generation.strategies.illegal import rule, usually
from opwitness.fuzz.generation.strategies.payloads import payloads
from opwitness.fuzz.generation.strategies.tensors import tensors
from opwitness.fuzz.ops.record import aten
from opwitness.fuzz.ops.types import Args, Array, Draw, Op, Rule, Shape, Tensor
from opwitness.model.dtypes import COMPLEX_PARTS, cast, float_limits
from opwitness.oracles.numerics.tolerances import Rounded, Tolerance

_REALS = tuple(COMPLEX_PARTS.values())


def _signals(draw: Draw) -> tuple[Shape, Args]:
    shape = tuple(max(size, 1) for size in operands.any_shapes(draw, 1, most=200, long=0.005))
    dim = tuple(each % len(shape) for each in dims.several(draw, len(shape), most=3))
    return shape, {"dim": dim, "normalization": draw.integer(0, 2)}


def _forward_calls(draw: Draw) -> Args:
    dtype, onesided = draw.pick(_REALS), not draw.chance(0.4)
    shape, args = _signals(draw)
    return args | {"self": tensors(draw, dtype, shape), "onesided": onesided}


def _backward_calls(draw: Draw) -> Args:
    dtype = draw.pick(list(COMPLEX_PARTS))
    shape, args = _signals(draw)
    last = args["dim"][-1]
    half, spectra = dims.resized(shape, last, shape[last] // 2 + 1), None
    if len(args["dim"]) > 1:
        signals = cast(payloads(draw, COMPLEX_PARTS[dtype], math.prod(shape)), "float64")
        axes = [dim + 1 for dim in args["dim"]]
        spectra = np.fft.rfftn(signals.reshape(-1, *shape), axes=axes).reshape(draw.n_payloads, -1)
    given = tensors(draw, dtype, half, spectra, writable=True)
    return args | {"self": given, "last_dim_size": shape[last]}


def _lengths(args: Args) -> list[int]:
    lengths = [args["self"].shape[dim] for dim in args["dim"]]
    return [*lengths[:-1], args.get("last_dim_size", lengths[-1])]


def _total(args: Args) -> Array:
    return np.asarray(np.abs(args["self"].values).sum(args["dim"], keepdims=True))


def _in_output_shape(args: Args, values: Array) -> Array:
    return values if "last_dim_size" in args else values[..., None]


def _terms(args: Args) -> Array:
    """Every output is a sum of every input, through a number of stages that grows slowly."""
    count = math.prod(_lengths(args))
    scale = count ** (-args["normalization"] / 2)
    underflow = float_limits("float32").smallest_normal * count
    return _in_output_shape(args, (_total(args) * scale + underflow) * (8 + 4 * math.log2(count)))


def _has_no_one_answer(args: Args, outputs: Sequence[Tensor]) -> Array:
    limits = float_limits(args["self"].parts.dtype)
    is_free = ~(_total(args) < limits.largest / 4 / math.prod(_lengths(args)))
    if "last_dim_size" in args and len(args["dim"]) > 1:
        # Libraries differ in which half they believe, if no real signal has this spectrum.
        given, axes = args["self"].values, args["dim"]
        nearest = np.fft.rfftn(np.fft.irfftn(given, _lengths(args), axes), axes=axes)
        is_free |= np.abs(nearest - given).sum(axes, keepdims=True) > 8 * limits.eps * _total(args)
    return _in_output_shape(args, np.asarray(is_free))


def _tolerances(args: Args) -> Sequence[Tolerance]:
    through = args["self"].parts.dtype
    return (Rounded(through=through, steps=2, cancels=_terms, free=_has_no_one_answer),)


def _has_usual_dims(args: Args) -> bool:
    axes, shape = args["dim"], args["self"].shape
    are_distinct = len(set(axes)) == len(axes)
    return bool(axes) and are_distinct and set(axes) <= set(range(len(shape))) and all(shape)


def _op(name: str, calls: Callable[[Draw], Args], dtype: Rule, *rules: Rule) -> Op:
    # `torch.fft` sees to the dimensions and the mode, and the ops trust it.
    trusted = (
        usually("usual-dims", _has_usual_dims),
        usually("known-normalization", lambda args: 0 <= args["normalization"] <= 2),
    )
    return aten(name, "fft", calls, (dtype, *trusted, *rules), _tolerances, takes_complex=True)


def _holds_half_a_spectrum(args: Args) -> bool:
    size, shape = args["last_dim_size"], args["self"].shape
    return bool(_has_usual_dims(args) and size > 0 and shape[args["dim"][-1]] == size // 2 + 1)


OPS = (
    _op(
        "_fft_r2c",
        _forward_calls,
        illegal.has_dtype("self", _REALS, ("int32", "float16"), enforced=False),
    ),
    _op(
        "_fft_c2r",
        _backward_calls,
        illegal.has_dtype("self", COMPLEX_PARTS, ("float32",)),
        rule(
            "holds-half-a-spectrum",
            _holds_half_a_spectrum,
            lambda draw, args: {"last_dim_size": args["last_dim_size"] + draw.pick((2, 64))},
            enforced=False,
        ),
    ),
)
