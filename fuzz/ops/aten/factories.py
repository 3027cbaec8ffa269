"""Ops that make a tensor from sizes and numbers."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from opwitness.fuzz.generation.strategies import dims, operands
from opwitness.fuzz.generation.strategies.illegal import rule, setting, sizes_not_negative, usually
from opwitness.fuzz.generation.strategies.layouts import layouts
from opwitness.fuzz.generation.strategies.operands import ANY, NUMERIC, fits, result_dtype, scalars
from opwitness.fuzz.generation.strategies.tensor_options import (
    NOT_PINNED,
    STRIDE_FOR_EACH_SIZE,
    format_fits,
    memory_formats,
    tensor_options,
)
from opwitness.fuzz.ops.aten.one_tensor import moving
from opwitness.fuzz.ops.record import aten
from opwitness.fuzz.ops.types import Args, Array, Draw, Op, Rule, Shape, Spec
from opwitness.model.dtypes import is_float
from opwitness.model.limits import MAX_ELEMENTS
from opwitness.model.tensor import dense_strides
from opwitness.oracles.numerics.reference_calls import contiguous
from opwitness.oracles.numerics.tolerances import EXACT, UNINITIALIZED, Rounded, Tolerance


def _sized_calls(dtypes: Sequence[str], draw: Draw) -> Args:
    options = tensor_options(draw, dtypes)
    value, size = scalars(draw, options["dtype"] or draw.pick(ANY)), operands.any_shapes(draw)
    options["memory_format"] = memory_formats(draw, len(size), preserves=False)
    return options | {"size": size, "fill_value": value, "s": value}


def _strided_calls(draw: Draw) -> Args:
    args = _sized_calls(ANY, draw)
    spec = layouts(draw, "bool", args["size"])
    # The op would have to allocate a far storage.
    return args | {"stride": dense_strides(spec.shape) if spec.is_far else spec.strides}


def _like_calls(draw: Draw, dtype: str, shape: Shape) -> Args:
    options = tensor_options(draw, ANY, default=0.6)
    value = scalars(draw, options["dtype"] or dtype)
    return options | {"fill_value": value, "memory_format": memory_formats(draw, len(shape))}


def _value_fits(name: str) -> Rule:
    def holds(args: Args) -> bool:
        return fits(args[name], args["dtype"] or result_dtype(args.get("self", args[name])))

    return usually("value-fits-dtype", holds)


def _plan(args: Args) -> Sequence[Spec]:
    dtype = args["dtype"] or result_dtype(args.get("fill_value", 0.0))
    return (Spec.contiguous(dtype, [max(size, 0) for size in args["size"]]),)


def sized(
    name: str, *rules: Rule, dtypes: Sequence[str] = ANY, family: str = "factory", **fields: Any
) -> Op:
    rules, calls = (sizes_not_negative("size"), *rules, NOT_PINNED), partial(_sized_calls, dtypes)
    return aten(name, family, calls, rules, reference_call=contiguous, plan_illegal=_plan, **fields)


def _range_calls(has_start: bool, draw: Draw) -> Args:
    options = tensor_options(draw, NUMERIC, default=0.4)
    dtype = options["dtype"] or draw.pick(("int64", "float32"))
    is_whole = not is_float(dtype) or draw.chance(0.3)
    starts = (0, 1, -3, 7, 2**24 + 1, 2**53 + 1) if is_whole else (0.0, 0.5, -2.25, 0.1, 1000.0)
    steps = (1, 2, -1, 3, -5) if is_whole else (1.0, 0.5, -0.25, 0.1, 1.5)
    start, step = draw.pick(starts), draw.pick(steps)
    if not has_start or not fits(start, dtype):
        start, step = 0, 1
    count, short = draw.size(usual=6, long=0.03), draw.chance(0.4)
    while not fits(start + count * step, dtype):
        count //= 2
    shortfall = 0 if is_whole else 0.0
    if short and count:
        shortfall = step - (1 if step > 0 else -1) if is_whole else step / 2
    end = start + count * step - shortfall
    return options | {"start": start, "step": step, "end": end}


def _range(args: Args) -> tuple[float, float, float]:
    return args.get("start", 0), args["end"], args.get("step", 1)


def _range_dtype(args: Args) -> str:
    return str(args["dtype"] or result_dtype(0, *_range(args)))


def _is_usual_range(args: Args) -> bool:
    """Eager truncates fractions for an integer dtype before it counts the elements."""
    dtype, (start, end, step) = _range_dtype(args), _range(args)
    is_whole = all(type(each) is int for each in (start, end, step))
    is_held = fits(start, dtype) and fits(end, dtype) and (end - start) / step <= MAX_ELEMENTS
    # In any dtype but int64, it counts them in float64.
    is_countable = dtype == "int64" or max(abs(start), abs(end)) < 2**53
    return dtype != "bool" and (is_whole or is_float(dtype)) and is_held and is_countable


def _range_terms(args: Args) -> Array:
    return np.asarray(2.0 * (abs(_range(args)[0]) + abs(args["end"])))


def _range_tolerances(args: Args) -> Sequence[Tolerance]:
    dtype = _range_dtype(args)
    through = "float64" if dtype == "float64" else "float32"
    return (Rounded(through=through, steps=2, cancels=_range_terms) if is_float(dtype) else EXACT,)


def _in_float64(args: Args) -> Args:
    return args | {"dtype": "float64"} if is_float(_range_dtype(args)) else args


def _range_op(name: str, has_start: bool) -> Op:
    rules = (
        rule(
            "ends-finite",
            lambda a: all(map(math.isfinite, _range(a))),
            lambda draw, a: {"end": draw.pick((math.nan, math.inf))},
        ),
        *([rule("step-not-zero", lambda a: a["step"], setting(step=0))] if has_start else []),
        rule(
            "steps-towards-end",
            lambda args: (args["end"] - _range(args)[0]) * _range(args)[2] >= 0,
            lambda draw, args: {"end": _range(args)[0] - 2 * _range(args)[2]},
        ),
        usually("usual-range", _is_usual_range),
        NOT_PINNED,
    )

    calls = partial(_range_calls, has_start)
    return aten(name, "factory", calls, rules, _range_tolerances, reference_call=_in_float64)


_FORMAT = format_fits(dims.rank_of_self)

OPS = (
    sized("ones"),
    sized("zeros"),
    sized("full", _value_fits("fill_value")),
    sized(
        "empty.memory_format",
        format_fits(lambda args: len(args["size"]), preserves=False),
        tolerances=UNINITIALIZED,
    ),
    aten(
        "empty_strided",
        "factory",
        _strided_calls,
        (
            sizes_not_negative("size"),
            STRIDE_FOR_EACH_SIZE,
            usually("usual-strides", lambda a: min(a["stride"], default=0) >= 0),
            NOT_PINNED,
        ),
        UNINITIALIZED,
        reference_call=contiguous,
    ),
    aten(
        "scalar_tensor",
        "factory",
        partial(_sized_calls, ANY),
        (usually("value-fits-dtype", lambda a: fits(a["s"], a["dtype"] or "float32")), NOT_PINNED),
    ),
    *moving("full_like", _like_calls, _FORMAT, _value_fits("fill_value"), NOT_PINNED),
    _range_op("arange", has_start=False),
    _range_op("arange.start_step", has_start=True),
)
