"""ExecuTorch's lookups in quantized tables."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from opwitness.fuzz.generation.strategies import illegal
from opwitness.fuzz.generation.strategies.illegal import other_size, rule, usually
from opwitness.fuzz.generation.strategies.payloads import below
from opwitness.fuzz.generation.strategies.tensors import Payloads, tensors
from opwitness.fuzz.ops.aten.embedding import LOOKUP_RULES, lookups, table_columns, table_rows
from opwitness.fuzz.ops.executorch.references import quantized_embedding as references
from opwitness.fuzz.ops.record import record
from opwitness.fuzz.ops.types import Args, Array, Draw, Op, Rule, Spec, Tensor, Trait
from opwitness.model.dtypes import FLOATS, HALVES, float_limits
from opwitness.oracles.numerics.tolerances import Rounded
from opwitness.oracles.op_spec import StandIn
from opwitness.oracles.pytorch.internals import parse_schema

_SCALE_DTYPES = ("float32", *HALVES)
_GRID = ("weight_scales", "weight_zero_points")

_PARAMETERS = (
    "Tensor weight, Tensor weight_scales, Tensor? weight_zero_points, "
    "int weight_quant_min, int weight_quant_max, Tensor indices"
)


def _quant_range(bits: int, dtype: str) -> tuple[int, int]:
    return (0, 255) if (bits, dtype) == (8, "uint8") else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def _table_and_indices(draw: Draw, dtype: str, width: int) -> tuple[Payloads, Payloads]:
    rows = draw.size(empty=0.02, wide=0.05, long=0.005)
    indices = lookups(draw, rows, long=0.003)
    # Every code matters in a packed byte, which small integers would leave half empty.
    codes = below(draw.rng, (draw.n_payloads, rows * width), 256)
    return tensors(draw, dtype, (rows, width), None if draw.chance(0.2) else codes), indices


def _calls(bits: int, has_dtype: bool, draw: Draw) -> Args:
    weight_dtype = draw.pick(("uint8", "int8") if bits == 8 else ("uint8",))
    scale_dtype, out_dtype = draw.pick(_SCALE_DTYPES), draw.pick((None, *_SCALE_DTYPES))
    has_zero_points, per_group = draw.chance(0.5), draw.chance(0.6)
    groups = draw.size(usual=3, empty=0, wide=0.02) if per_group else 1
    group_size = draw.size(usual=4 if bits == 8 else 8, empty=0.03, wide=0.1 / groups)
    # A group may begin in the middle of a byte, but a row is whole bytes.
    while groups * group_size * bits % 8:
        group_size += 1
    weight, indices = _table_and_indices(draw, weight_dtype, groups * group_size * bits // 8)
    shape = (weight.spec.shape[0], groups) if per_group else weight.spec.shape[:1]
    quant_min, quant_max = _quant_range(bits, weight_dtype)
    return {
        "weight": weight,
        "weight_scales": tensors(draw, scale_dtype, shape),
        "weight_zero_points": tensors(draw, scale_dtype, shape) if has_zero_points else None,
        "weight_quant_min": quant_min,
        "weight_quant_max": quant_max,
        "indices": indices,
        "dtype": out_dtype if has_dtype else None,
    }


def _groups(tensor: Tensor) -> int:
    return tensor.shape[1] if tensor.ndim == 2 else 1


def _both(args: Args, shape: Sequence[int]) -> Args:
    return {name: illegal.with_shape(args[name], shape) for name in _GRID if args.get(name)}


def _retype_scales(draw: Draw, args: Args) -> Args:
    dtype = draw.pick(("float64", "int32", "uint8"))
    return {name: args[name].astype(dtype) for name in _GRID if args.get(name)}


def _zero_points_fit(args: Args) -> bool:
    scales, zeros = args["weight_scales"], args["weight_zero_points"]
    return not zeros or (zeros.shape[0], _groups(zeros)) == (scales.shape[0], _groups(scales))


_TABLE_RULES = (
    illegal.has_rank("weight", 2),
    illegal.has_dtype("weight", ("uint8", "int8"), ("int16", "float32", "int64")),
    rule(
        "weight-scales-dtype", lambda a: a["weight_scales"].dtype in _SCALE_DTYPES, _retype_scales
    ),
    illegal.has_rank("weight_scales", 1, 2),
    rule(
        "scales-for-each-row",
        lambda args: args["weight_scales"].shape[0] == table_rows(args),
        lambda draw, a: _both(a, illegal.with_other_size(draw, a["weight_scales"], 0).shape),
    ),
    *LOOKUP_RULES,
)
# ExecuTorch's own references unpack a signed byte in ways that contradict each other.
_PACKED_WEIGHT = illegal.has_dtype("weight", ("uint8",), ("int8",), enforced=False)


def _rules(bits: int, has_dtype: bool) -> Sequence[Rule]:
    def columns(args: Args) -> int:
        return table_columns(args) * 8 // bits

    def range_fits(args: Args) -> bool:
        low, high = args["weight_quant_min"], args["weight_quant_max"]
        return bool(low <= high if bits == 8 else (low, high) == _quant_range(bits, "uint8"))

    rules = [
        *_TABLE_RULES,
        rule(
            "groups-divide-columns",
            lambda a: _groups(a["weight_scales"]) and not columns(a) % _groups(a["weight_scales"]),
            lambda draw, a: _both(a, (table_rows(a), draw.pick((columns(a) + 1, 0, 3, 5)))),
        ),
        illegal.shares_dtype("weight_zero_points", "weight_scales"),
        illegal.has_rank("weight_zero_points", 1, 2),
        rule("zero-point-for-each-scale", _zero_points_fit, other_size("weight_zero_points")),
    ]
    if has_dtype:  # ExecuTorch's reference casts to any other, and its kernels refuse.
        is_float = illegal.is_one_of("dtype", (None, *FLOATS), ("int32", "uint8"))
        rules.append(replace(is_float, enforced=False))
    if bits < 8:
        rules.append(_PACKED_WEIGHT)
    # The range only describes the table; no result depends on it.
    widen = lambda draw, args: {"weight_quant_min": args["weight_quant_max"] + 1}  # noqa: E731
    return (*rules, rule("usual-quant-range", range_fits, widen, enforced=False))


def _difference_overflows(args: Args, outputs: Sequence[Tensor]) -> Array:
    """ExecuTorch's reference subtracts in the scales' dtype."""
    zeros = args["weight_zero_points"]
    sizes = np.abs(zeros.numbers()) if zeros else np.zeros(0)
    limit = float_limits(args["weight_scales"].dtype).largest
    return np.asarray(((sizes > limit - 256) & np.isfinite(sizes)).any())


def _plan(bits: int, dtype: str | None, args: Args) -> Sequence[Spec]:
    shape = (*args["indices"].shape, table_columns(args) * 8 // bits)
    return (Spec.contiguous(dtype or args.get("dtype") or args["weight_scales"].dtype, shape),)


_SEVERAL_GROUPS = Trait("several-groups-in-a-row", lambda args: _groups(args["weight_scales"]) > 1)
_lookup = partial(record, sets=("embedding", "quantized"), traits=(_SEVERAL_GROUPS,))


def _embedding_op(name: str, bits: int, has_dtype: bool) -> Op:
    overload, extra = (".dtype", ", *, ScalarType? dtype=None") if has_dtype else ("", "")
    eager, fake = partial(references.embedding, bits), partial(references.fake_embedding, bits)
    return _lookup(
        parse_schema(f"quantized_decomposed::{name}{overload}({_PARAMETERS}{extra}) -> Tensor"),
        partial(_calls, bits, has_dtype),
        _rules(bits, has_dtype),
        # A subtraction and a product, each of which may round to the scales' dtype.
        lambda a: (Rounded(through=a["weight_scales"].dtype, steps=2, free=_difference_overflows),),
        plan_illegal=partial(_plan, bits, None),
        stand_in=StandIn(eager, fake),
    )


def _q4gsw_calls(draw: Draw) -> Args:
    scale_dtype, is_linear_weight = draw.pick(_SCALE_DTYPES), draw.chance(0.4)
    group_size = draw.pick((2, 4, 8, 32, 32, 64, 128, 1, 3, 6))
    groups = draw.size(usual=3, empty=0.02, wide=0.03) * (1 + group_size % 2)
    weight, indices = _table_and_indices(draw, "uint8", groups * group_size // 2)
    return {
        "weight": weight,
        "weight_scales": tensors(draw, scale_dtype, (weight.spec.shape[0], groups)),
        "group_size": group_size,
        "indices": indices,
        "is_linear_weight": is_linear_weight,
    }


def _groups_cover_columns(args: Args) -> bool:
    size, groups = args["group_size"], _groups(args["weight_scales"])
    return bool(size > 0 and size * groups == 2 * table_columns(args))


_Q4GSW = _lookup(
    parse_schema(
        "et_vk::embedding_q4gsw(Tensor weight, Tensor weight_scales, int group_size, "
        "Tensor indices, bool is_linear_weight=False) -> Tensor"
    ),
    _q4gsw_calls,
    (
        *_TABLE_RULES,
        rule(
            "groups-cover-columns",
            _groups_cover_columns,
            lambda draw, a: {
                "group_size": draw.pick((a["group_size"] + 1, a["group_size"] - 1, 0))
            },
        ),
        _PACKED_WEIGHT,
        usually("weight-scales-usual-rank", lambda a: a["weight_scales"].ndim == 2),
    ),
    Rounded(through="float32", steps=1),
    plan_illegal=partial(_plan, 4, "float32"),
    stand_in=StandIn(references.embedding_q4gsw, references.fake_embedding_q4gsw),
)

OPS = (
    *(
        _embedding_op(name, bits, has_dtype)
        for name, bits in (("embedding_byte", 8), ("embedding_4bit", 4), ("embedding_2bit", 2))
        for has_dtype in (False, True)
    ),
    _Q4GSW,
)
