"""Padding with a constant, a reflection or the edge. A negative amount crops."""

from collections.abc import Sequence
from functools import partial

from opwitness.fuzz.generation.strategies import dims, illegal, operands
from opwitness.fuzz.generation.strategies.illegal import rule
from opwitness.fuzz.generation.strategies.tensors import tensors
from opwitness.fuzz.generation.strategies.windows import leading_sizes, only_batch_empty
from opwitness.fuzz.ops.aten.one_tensor import moving
from opwitness.fuzz.ops.record import aten
from opwitness.fuzz.ops.types import Args, Draw, Op, Rule, Shape, Spec, Trait


def _pad_pair(draw: Draw, croppable: int, most: int, crop_chance: float) -> tuple[int, int]:
    """The amounts before and after a dimension. Together they crop `croppable` at most."""
    before = draw.integer(-min(croppable, 2) if draw.chance(crop_chance) else 0, most)
    left = croppable + min(before, 0)
    return before, draw.integer(-min(left, 2) if draw.chance(crop_chance) else 0, most)


def _pads(draw: Draw, dtype: str, shape: Shape) -> Args:
    pad: list[int] = []
    for size in shape[::-1][: draw.integer(min(len(shape), 1), min(len(shape), 3))]:
        pad += _pad_pair(draw, size, 3, 0.3)
    return {"pad": tuple(pad), "value": operands.scalars(draw, dtype)}


def _amounts(args: Args) -> tuple[int, ...]:
    return tuple(args["pad" if "pad" in args else "padding"])


def _padded_dims(args: Args) -> list[tuple[int, int, int]]:
    """From the last dimension: its size, and the padding before and after it."""
    pad = _amounts(args)
    return list(zip(args["self"].shape[::-1], pad[::2], pad[1::2], strict=False))


def _plan_padded(args: Args) -> Sequence[Spec]:
    shape, sizes = args["self"].shape, [max(sum(each), 0) for each in _padded_dims(args)]
    return (Spec.contiguous(args["self"].dtype, (*shape[: len(shape) - len(sizes)], *sizes[::-1])),)


def _least_kept(args: Args) -> int:
    return min((n + min(a, 0) + min(b, 0) for n, a, b in _padded_dims(args)), default=1)


def _last_size(args: Args) -> int:
    return dims.size_at(args["self"].shape, -1)


def _edge_calls(count: int, reflects: bool, draw: Draw) -> Args:
    dtype, leading = draw.pick(operands.NUMERIC), leading_sizes(draw, batched=draw.chance(0.6))
    sizes = [draw.size(empty=0, wide=0.1 if count == 1 else 0) for _ in range(count)]
    padding: list[int] = []
    for size in sizes[::-1]:
        padding += _pad_pair(draw, size - 1, min(size - 1, 4) if reflects else 4, 0.2)
    return {"self": tensors(draw, dtype, (*leading, *sizes)), "padding": tuple(padding)}


_CROPS = (Trait("a-negative-amount", lambda args: min(_amounts(args), default=0) < 0),)
_REFLECTS_WITHIN = rule(
    "reflects-within-size",
    lambda args: all(max(before, after) < size for size, before, after in _padded_dims(args)),
    lambda draw, a: {
        "padding": (*draw.pick(((_last_size(a), 0), (0, _last_size(a)))), *a["padding"][2:])
    },
)


def _edge_op(kind: str, count: int) -> Op:
    reflects = kind == "reflection"
    rules = (
        illegal.has_rank("self", count + 1, count + 2),
        rule(
            "a-pair-for-each-dim",
            lambda args: len(args["padding"]) == 2 * count,
            lambda draw, a: {"padding": draw.pick((a["padding"][:-1], (*a["padding"], 0, 0)))},
        ),
        only_batch_empty("self", count),
        *([_REFLECTS_WITHIN] if reflects else []),
        # Eager takes some calls that crop everything away and then pad again.
        rule(
            "keeps-an-element",
            lambda args: _least_kept(args) > 0,
            lambda draw, args: {"padding": (-_last_size(args), 0, *args["padding"][2:])},
            enforced=False,
        ),
        illegal.has_dtype("self", operands.NUMERIC, ("bool",), enforced=False),
    )
    calls = partial(_edge_calls, count, reflects)
    name = f"{kind}_pad{count}d"
    return aten(name, "movement", calls, rules, traits=_CROPS, plan_illegal=_plan_padded)


_CONSTANT_RULES: tuple[Rule, ...] = (
    rule(
        "a-pair-for-each-dim",
        lambda args: len(args["pad"]) % 2 == 0 and len(args["pad"]) <= 2 * args["self"].ndim,
        lambda draw, a: {"pad": draw.pick(((*a["pad"], 1), (1, 1) * (a["self"].ndim + 1)))},
    ),
    rule(
        "crops-within-size",
        lambda args: _least_kept(args) >= 0,
        lambda draw, args: {"pad": (-_last_size(args) - 1, 0)},
    ),
    operands.scalar_fits("value", "self"),
)

OPS = (
    *moving(
        "constant_pad_nd",
        _pads,
        *_CONSTANT_RULES,
        grows=True,
        traits=_CROPS,
        plan_illegal=_plan_padded,
    ),
    *(_edge_op(kind, count) for kind in ("reflection", "replication") for count in (1, 2, 3)),
)
