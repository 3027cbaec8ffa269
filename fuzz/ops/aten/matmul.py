"""Matrix products."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from opwitness.fuzz.generation.strategies import illegal, operands
from opwitness.fuzz.generation.strategies.illegal import rule, usually
from opwitness.fuzz.generation.strategies.tensors import tensors
from opwitness.fuzz.ops.record import aten
from opwitness.fuzz.ops.types import Args, Array, Draw, Op, Rule, Spec, Tensor
from opwitness.model.dtypes import is_float
from opwitness.oracles.numerics.sensitivity import accumulator_of, finite_size
from opwitness.oracles.numerics.tolerances import EXACT, Accumulated, Tolerance, absolute_values

_FACTORS = ("alpha", "beta")


def _sizes(draw: Draw) -> tuple[int, int, int]:
    rows, inner, columns = draw.size(), draw.size(long=0.06), draw.size()
    if inner > 130 and not draw.is_fitted:
        return min(rows, 2), inner, min(columns, 3)
    return rows, inner, columns


def _calls(left: str, rank: int, draw: Draw) -> Args:
    dtype = draw.pick(operands.NUMERIC)
    factors = (1, 1, 2, 0, 0.5, -1) if is_float(dtype) else (1, 1, 2, 0)
    args: Args = {name: draw.pick(factors) for name in _FACTORS}
    batch = [draw.size(usual=3, wide=0) for _ in range(rank - 2)]
    rows, inner, columns = _sizes(draw)
    args["self"] = tensors(draw, dtype, operands.broadcasting_to(draw, (rows, columns)))
    args[left] = tensors(draw, dtype, (*batch, rows, inner))
    return args | {"mat2": tensors(draw, dtype, (*batch, inner, columns))}


def _absolute(args: Args) -> Args:
    return absolute_values(args) | {name: abs(args[name]) for name in _FACTORS if name in args}


def _scaled_away(args: Args, outputs: Sequence[Tensor]) -> Array:
    """Where it matters when `alpha` is applied. With 0, BLAS may skip the product and its NaNs."""
    if (alpha := abs(args.get("alpha", 1))) == 1:
        return np.zeros((), bool)
    if alpha:
        left, right = (finite_size(args[name].values) for name in ("mat1", "mat2"))
        factors = np.maximum.outer(left.max(axis=1, initial=0), right.max(axis=0, initial=0))
        first_step = factors * alpha if alpha > 1 else left @ right
        return np.asarray(first_step >= accumulator_of(outputs[0].dtype).largest)
    sizes = np.concatenate([np.abs(args[name].numbers()) for name in ("mat1", "mat2")])
    return np.asarray(not (sizes < 2.0**56).all())


_SUMS = Accumulated(terms=lambda a: a["mat2"].shape[-2] + 3, absolute=_absolute, free=_scaled_away)


def _tolerances(args: Args) -> Sequence[Tolerance]:
    return (_SUMS if is_float(args["mat2"].dtype) else EXACT,)


def _product_spec(left: str, args: Args) -> Spec:
    return Spec.contiguous(args[left].dtype, (*args[left].shape[:-1], *args["mat2"].shape[-1:]))


def _product(name: str, left: str, rank: int, *rules: Rule) -> Op:
    def sizes_match(args: Args) -> bool:
        first, second = args[left].shape, args["mat2"].shape
        return {len(first), len(second)} != {rank} or second[:-1] == (*first[:-2], first[-1])

    def misshape(draw: Draw, args: Args) -> Args:
        return {"mat2": illegal.with_other_size(draw, args["mat2"], draw.integer(0, rank - 2))}

    general = (
        illegal.has_rank(left, rank),
        illegal.has_rank("mat2", rank),
        illegal.shares_dtype("mat2", left),
        rule("sizes-match", sizes_match, misshape),
    )
    not_bool = usually("usually-not-bool", lambda args: args[left].dtype != "bool")
    return aten(
        name,
        "matmul",
        partial(_calls, left, rank),
        (*general, *rules, not_bool),
        _tolerances,
        plan_illegal=lambda args: (_product_spec(left, args),),
    )


def _linear_calls(draw: Draw) -> Args:
    has_bias, leading = draw.chance(0.6), draw.pick((1, 1, 2, 0, 3))
    dtype, (rows, inner, columns) = draw.pick(operands.NUMERIC), _sizes(draw)
    batch = (*(draw.size(usual=3, wide=0) for _ in range(leading - 1)), rows)[:leading]
    return {
        "input": tensors(draw, dtype, (*batch, inner)),
        "weight": tensors(draw, dtype, (columns, inner)),
        "bias": tensors(draw, dtype, (columns,)) if has_bias else None,
    }


_LINEAR_SUMS = Accumulated(terms=lambda args: args["weight"].shape[-1] + 1)
_LINEAR_RULES = (
    rule(
        "no-scalars",
        lambda args: args["input"].ndim and args["weight"].ndim,
        illegal.reshaping("input", lambda _: ()),
    ),
    illegal.has_rank("weight", 2, enforced=False),
    illegal.shares_dtype("weight", "input"),
    rule(
        "sizes-match",
        lambda args: args["input"].shape[-1] == args["weight"].shape[-1],
        illegal.other_size("weight", 1),
    ),
    # Eager broadcasts or promotes other biases on some of its routes.
    illegal.has_shape("bias", lambda args: args["weight"].shape[:1], enforced=False),
    usually("usual-bias-dtype", illegal.shares_dtype("bias", "input").holds),
    usually("usually-not-bool", lambda args: args["input"].dtype != "bool"),
)

OPS = (
    _product("mm", "self", 2),
    _product("bmm", "self", 3),
    _product(
        "addmm",
        "mat1",
        2,
        illegal.shares_dtype("self", "mat1"),
        operands.broadcasts_to("self", lambda args: _product_spec("mat1", args).shape),
    ),
    aten(
        "linear",
        "matmul",
        _linear_calls,
        _LINEAR_RULES,
        lambda args: (_LINEAR_SUMS if is_float(args["input"].dtype) else EXACT,),
    ),
)
