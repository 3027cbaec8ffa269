"""Ops that copy a tensor into another dtype, layout or container."""

from collections.abc import Sequence

import numpy as np

from opwitness.fuzz.generation.strategies import dims, illegal, operands
from opwitness.fuzz.generation.strategies.illegal import reshaping, rule, usually
from opwitness.fuzz.generation.strategies.tensor_options import (
    NOT_PINNED,
    format_fits,
    memory_formats,
    tensor_options,
)
from opwitness.fuzz.generation.strategies.tensors import dense_tensors, tensors
from opwitness.fuzz.ops.aten.one_tensor import moving
from opwitness.fuzz.ops.record import aten
from opwitness.fuzz.ops.types import Args, Array, Draw, Shape, Spec, Tensor
from opwitness.model.dtypes import COMPLEX_PARTS, DTYPES, HALVES, cast, is_float
from opwitness.model.tensor import channels_last, dense_strides
from opwitness.oracles.numerics.reference_calls import as_given, contiguous
from opwitness.oracles.numerics.tolerances import Tolerance


def _has_no_one_cast(source: Tensor, dtype: str) -> Array:
    values = source.values
    if DTYPES[dtype].kind == "int" and is_float(source.dtype):
        limits, whole = np.iinfo(DTYPES[dtype].numpy), np.trunc(values)
        return np.asarray(~((whole >= limits.min) & (whole < float(limits.max) + 1)))
    if dtype not in HALVES:
        return np.zeros((), bool)
    # Eager goes through float32, which can land on a tie that a direct rounding would miss.
    single = cast(values, "float32")
    down, up = (cast(np.nextafter(single, np.float32(end)), dtype) for end in (-np.inf, np.inf))
    return np.asarray((down != up) & (single.astype(values.dtype) != values))


def _casts(name: str) -> Tolerance:
    return Tolerance(free=lambda args, outputs: _has_no_one_cast(args[name], outputs[0].dtype))


def _conversions(draw: Draw, dtype: str, shape: Shape) -> Args:
    options = {"non_blocking": draw.chance(0.05), "memory_format": memory_formats(draw, len(shape))}
    return options | tensor_options(draw, operands.ANY)


def _sources(draw: Draw, dtype: str, shape: Shape) -> Args:
    source_dtype = draw.pick(operands.ANY) if draw.chance(0.4) else dtype
    return {
        "non_blocking": draw.chance(0.05),
        "self": tensors(draw, dtype, shape, writable=True),
        "src": tensors(draw, source_dtype, operands.broadcasting_to(draw, shape)),
    }


def _fillers(draw: Draw, dtype: str, shape: Shape) -> Args:
    return {"value": tensors(draw, draw.pick(operands.ANY) if draw.chance(0.3) else dtype, ())}


def _resizings(draw: Draw, dtype: str, shape: Shape) -> Args:
    size = operands.any_shapes(draw, most=100, long=0)
    memory_format = memory_formats(draw, len(size), preserves=False)
    return {"self": dense_tensors(draw, dtype, shape), "size": size, "memory_format": memory_format}


def _new_memory(args: Args, outputs: Sequence[Tensor]) -> Array:
    """What lies past the old storage is not initialized."""
    shape = outputs[0].shape
    is_last = (args["memory_format"] or "").startswith("channels_last")
    strides = dense_strides(shape, channels_last(len(shape)) if is_last else None)
    places = sum(index * stride for index, stride in zip(np.indices(shape), strides, strict=True))
    return np.asarray(places >= args["self"].numel)


def _complex_calls(draw: Draw) -> Args:
    return {"self": tensors(draw, draw.pick(list(COMPLEX_PARTS)), operands.any_shapes(draw))}


def _single_elements(draw: Draw) -> Args:
    return {"self": tensors(draw, draw.pick(operands.ANY), (1,) * draw.pick((0, 1, 2)))}


def _plan_conversion(args: Args) -> Sequence[Spec]:
    return (Spec.contiguous(args["dtype"] or args["self"].dtype, args["self"].shape),)


_FORMAT = format_fits(dims.rank_of_self)

OPS = (
    *moving(
        "clone",
        lambda draw, dtype, shape: {"memory_format": memory_formats(draw, len(shape))},
        _FORMAT,
    ),
    *moving(
        "_to_copy",
        _conversions,
        _FORMAT,
        NOT_PINNED,
        tolerances=_casts("self"),
        reference_call=contiguous,
        plan_illegal=_plan_conversion,
    ),
    *moving(
        "copy",
        _sources,
        operands.broadcasts_to("src", lambda args: args["self"].shape),
        usually("self-not-expanded", lambda args: not args["self"].spec.may_overlap),
        tolerances=_casts("src"),
        reference_call=contiguous,
    ),
    *moving(
        "fill.Scalar",
        lambda draw, dtype, shape: {"value": operands.scalars(draw, dtype)},
        operands.scalar_fits("value", "self"),
    ),
    *moving(
        "fill.Tensor",
        _fillers,
        illegal.has_rank("value", 0),
        tolerances=_casts("value"),
        reference_call=contiguous,
    ),
    *moving(
        "resize_",
        _resizings,
        illegal.sizes_not_negative("size"),
        format_fits(lambda args: len(args["size"]), preserves=False),
        usually("self-dense", lambda args: args["self"].spec.is_dense),
        tolerances=Tolerance(free=_new_memory),
        reference_call=as_given,
    ),
    aten("_conj_physical", "movement", _complex_calls, takes_complex=True),
    aten(
        "view_as_real_copy",
        "movement",
        _complex_calls,
        (illegal.has_dtype("self", COMPLEX_PARTS, ("float32",)),),
        takes_complex=True,
    ),
    aten(
        "_local_scalar_dense",
        "movement",
        _single_elements,
        (
            rule("has-an-element", lambda a: a["self"].data, reshaping("self", lambda _: (0,))),
            usually("has-one-element", lambda args: args["self"].numel == 1),
        ),
    ),
)
