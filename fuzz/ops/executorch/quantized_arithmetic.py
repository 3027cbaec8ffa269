"""ExecuTorch's sum of quantized tensors, and its products with quantized weights."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from opwitness.fuzz.generation.strategies import grids, illegal, operands
from opwitness.fuzz.generation.strategies.illegal import other_size, rule, usually
from opwitness.fuzz.generation.strategies.tensors import mostly_moderate, tensors
from opwitness.fuzz.ops.executorch.references import affine as references
from opwitness.fuzz.ops.record import quantized
from opwitness.fuzz.ops.types import Args, Array, Draw, Op, Spec, Tensor
from opwitness.oracles.numerics.reference_calls import contiguous
from opwitness.oracles.numerics.tolerances import Accumulated, Tolerance, absolute_values
from opwitness.oracles.op_spec import StandIn

_GRIDS = ("a", "b", "out")
# The first of each is the dtype's whole range.
_CODE_RANGES = {
    "uint8": ((0, 255), (0, 255), (0, 127)),
    "int8": ((-128, 127), (-128, 127), (-127, 127)),
}
_EXTREME = 2.0**36
_VALUE_DTYPES = ("float32", "float16")


def _sum_calls(draw: Draw) -> Args:
    dtype = draw.pick(tuple(_CODE_RANGES))
    args: Args = {}
    for name in _GRIDS:
        low, high = draw.pick(_CODE_RANGES[dtype])
        args[f"{name}_scale"] = draw.pick(grids.SCALES)
        args[f"{name}_zero_point"] = draw.pick((0, 127, 3, low or high))
        args |= {f"{name}_quant_min": low, f"{name}_quant_max": high}
    shape = operands.any_shapes(draw)
    return args | {name: tensors(draw, dtype, shape) for name in "ab"}


def _sum_is_near_a_tie(args: Args, outputs: Sequence[Tensor]) -> Array:
    terms = [
        (args[n].values - args[f"{n}_zero_point"]) * args[f"{n}_scale"] / args["out_scale"]
        for n in "ab"
    ]
    return grids.is_near_a_tie(terms[0] + terms[1], np.abs(terms[0]) + np.abs(terms[1]))


def _has_usual_grids(args: Args) -> bool:
    least, most = _CODE_RANGES[args["a"].dtype][0]

    def is_usual(name: str) -> bool:
        low, zero, high = (args[f"{name}_{k}"] for k in ("quant_min", "zero_point", "quant_max"))
        has_usual_scale = 2**-20 <= args[f"{name}_scale"] <= 2**20
        return bool(least <= low <= zero <= high <= most and has_usual_scale)

    return all(map(is_usual, _GRIDS))


def _grid_parameters(name: str) -> str:
    return f"float {name}_scale, int {name}_zero_point, int {name}_quant_min, int {name}_quant_max"


_ADD = quantized(
    f"add(Tensor a, {_grid_parameters('a')}, Tensor b, {_grid_parameters('b')}, "
    f"{_grid_parameters('out')}) -> Tensor",
    _sum_calls,
    (
        # Nothing says whether the operands broadcast.
        illegal.has_shape("b", lambda args: args["a"].shape, enforced=False),
        illegal.has_dtype("a", tuple(_CODE_RANGES), ("int16", "float32"), enforced=False),
        rule(
            "b-dtype",
            lambda args: args["b"].dtype == args["a"].dtype,
            lambda draw, args: {"b": args["b"].astype(draw.pick((*_CODE_RANGES, "float32")))},
            enforced=False,
        ),
        usually("usual-grids", _has_usual_grids),
    ),
    Tolerance(free=_sum_is_near_a_tie),
    stand_in=StandIn(references.add, references.fake_add),
    reference_call=contiguous,
    plan_illegal=lambda args: (Spec.contiguous(args["a"].dtype, args["a"].shape),),
)


def _product_calls(is_linear: bool, draw: Draw) -> Args:
    dtype, result_dtype = draw.pick(_VALUE_DTYPES), draw.pick((None, None, *_VALUE_DTYPES))
    has_zero_points, is_grouped = draw.chance(0.1), is_linear and draw.chance(0.5)
    groups = draw.size(usual=3, empty=0, wide=0) if is_grouped else 1
    rows, inner = draw.size(wide=0.03), groups * draw.size(empty=0.02, long=0.02)
    columns = draw.size(wide=0.03)
    if inner > 130 and not draw.is_fitted:
        rows, columns = min(rows, 2), min(columns, 3)
    weight_shape = (columns, inner) if is_linear else (inner, columns)
    shape = (weight_shape[0], groups) if is_grouped else weight_shape[:1]
    args = {
        "input": tensors(draw, dtype, (rows, inner)),
        "weight": tensors(draw, "int8", weight_shape),
        "weight_scales": tensors(draw, dtype, shape),
        "weight_zero_points": tensors(draw, dtype, shape) if has_zero_points else None,
        "dtype": result_dtype,
    }
    return mostly_moderate(draw, args, _EXTREME / 2, 2 / _EXTREME, keeps_nan=False)


def _absolute(args: Args) -> Args:
    sizes = absolute_values(args) | {"weight": Tensor.of(np.abs(args["weight"].values), "int16")}
    zeros = sizes["weight_zero_points"]
    return sizes | {"weight_zero_points": zeros and Tensor.of(-zeros.array, zeros.dtype)}


def _is_extreme(args: Args, outputs: Sequence[Tensor]) -> Array:
    """The scale may multiply each term or their sum, which matters at the ends of the range."""
    given = [args[name] for name in ("input", "weight_scales", "weight_zero_points") if args[name]]
    sizes = np.abs(np.concatenate([each.numbers() for each in given]))
    return np.asarray(not ((sizes < _EXTREME) & ((sizes == 0) | (sizes > 1 / _EXTREME))).all())


def _groups_divide_columns(args: Args) -> bool:
    groups = (*args["weight_scales"].shape, 1)[1]
    return bool(groups and args["weight"].shape[1] % groups == 0)


def _product(is_linear: bool) -> Op:
    name, extra = ("mixed_linear", ", ScalarType? dtype=None") if is_linear else ("mixed_mm", "")
    rules = (
        illegal.has_rank("input", 2),
        illegal.has_rank("weight", 2),
        illegal.has_rank("weight_scales", *((1, 2) if is_linear else (1,))),
        rule(
            "sizes-match",
            lambda args: args["input"].shape[1] == args["weight"].shape[1 if is_linear else 0],
            other_size("input", 1),
        ),
        rule(
            "scales-for-each-row",
            lambda args: args["weight_scales"].shape[0] == args["weight"].shape[0],
            other_size("weight_scales", 0),
        ),
        illegal.has_shape("weight_zero_points", lambda args: args["weight_scales"].shape),
        illegal.shares_dtype("weight_scales", "input"),
        illegal.shares_dtype("weight_zero_points", "input"),
        illegal.has_dtype("weight", ("int8",), ("uint8", "float32"), enforced=False),
        usually(
            "usual-dtypes", lambda a: {a["input"].dtype, a.get("dtype")} <= {None, *_VALUE_DTYPES}
        ),
        usually("groups-divide-columns", _groups_divide_columns),
    )

    def plan(args: Args) -> Sequence[Spec]:
        sizes = (*args["input"].shape, 1)[0], (*args["weight"].shape, 1, 1)[0 if is_linear else 1]
        return (Spec.contiguous(args.get("dtype") or args["input"].dtype, sizes),)

    return quantized(
        f"{name}(Tensor input, Tensor weight, Tensor weight_scales, "
        f"Tensor? weight_zero_points{extra}) -> Tensor",
        partial(_product_calls, is_linear),
        rules,
        Accumulated(terms=lambda a: a["input"].shape[1] + 3, absolute=_absolute, free=_is_extreme),
        stand_in=StandIn(
            references.mixed_linear if is_linear else references.mixed_mm,
            references.fake_mixed_linear if is_linear else references.fake_mixed_mm,
        ),
        plan_illegal=plan,
    )


OPS = (_ADD, _product(is_linear=False), _product(is_linear=True))
