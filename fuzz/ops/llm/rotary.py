"""Rotary position embedding, from tables of cosines and sines or from positions."""

import math
from collections.abc import Sequence

import numpy as np

from opwitness.fuzz.generation.strategies import illegal
from opwitness.fuzz.generation.strategies.illegal import BreakableRule, other_size, rule, usually
from opwitness.fuzz.generation.strategies.payloads import below
from opwitness.fuzz.generation.strategies.tensors import tensors
from opwitness.fuzz.ops.llm import references
from opwitness.fuzz.ops.llm.error_bounds import Precision, Propagated, is_extreme, seldom_extreme
from opwitness.fuzz.ops.record import own_op
from opwitness.fuzz.ops.types import Args, Array, Draw, Shape, Tensor, Trait
from opwitness.model.dtypes import FLOATS, HALVES, INDEX_DTYPES
from opwitness.oracles.numerics.sensitivity import finite_size
from opwitness.oracles.op_spec import StandIn

_BASES = (10_000.0, 10_000.0, 500_000.0, 1_000_000.0, 100.0)
_LAST_POSITIONS = (8, 8, 512, 4096, 1 << 15)


def _shared_draws(draw: Draw, dtype: str) -> tuple[Args, Shape, int]:
    """The arguments that both ops have, the shape of their positions, and how many pairs turn."""
    interleaved, is_for_each_sequence = draw.chance(0.5), draw.chance(0.4)
    untouched = draw.pick((2, 4, 1, 16)) if draw.chance(0.25) else 0
    batch, heads = (draw.size(usual=3, empty=0.01, wide=0) for _ in range(2))
    length = draw.size(empty=0.01, wide=0.05)
    pairs = draw.pick((8, 16, 32, 64)) if draw.chance(0.2) else draw.size(empty=0, wide=0.05)
    values = tensors(draw, dtype, (batch, length, heads, 2 * pairs + untouched))
    args = seldom_extreme(draw, {"self": values, "interleaved": interleaved}, dtype)
    return args, (batch, length) if is_for_each_sequence else (length,), pairs


def _table_calls(draw: Draw) -> Args:
    dtype, is_wide = draw.pick(FLOATS), draw.chance(0.4)
    table_dtype = "float32" if is_wide and dtype in HALVES else dtype
    args, positions, pairs = _shared_draws(draw, dtype)
    angles = draw.rng.uniform(0, 2 * np.pi, (draw.n_payloads, math.prod(positions) * pairs))
    for name, values in (("cos", np.cos(angles)), ("sin", np.sin(angles))):
        args[name] = tensors(draw, table_dtype, (*positions, pairs), values)
    return args


def _position_calls(draw: Draw) -> Args:
    dtype, index_dtype, base = draw.pick(FLOATS), draw.pick(INDEX_DTYPES), draw.pick(_BASES)
    last, is_in_order = draw.pick(_LAST_POSITIONS), draw.chance(0.5)
    args, shape, pairs = _shared_draws(draw, dtype)
    positions = below(draw.rng, (draw.n_payloads, *shape), last)
    if is_in_order:
        positions = positions[..., :1] + np.arange(shape[-1])
    args["positions"] = tensors(draw, index_dtype, shape, positions.reshape(draw.n_payloads, -1))
    is_whole = 2 * pairs == args["self"].spec.shape[-1]
    return args | {"base": base, "rotated": None if is_whole else 2 * pairs}


def _pairs(args: Args) -> int:
    if "cos" in args:
        return int(args["cos"].shape[-1])
    return int(args["self"].shape[-1] if args["rotated"] is None else args["rotated"]) // 2


def _split(args: Args, values: Array) -> tuple[Array, Array]:
    """Views of the first and the second members of the pairs."""
    pairs = _pairs(args)
    if args["interleaved"]:
        return values[..., 0 : 2 * pairs : 2], values[..., 1 : 2 * pairs : 2]
    return values[..., :pairs], values[..., pairs : 2 * pairs]


def _turned(args: Args, values: Array, own: Array, other: Array) -> Array:
    """`own` times each element that turns, plus `other` times its partner."""
    result, (x, y) = np.zeros(values.shape), _split(args, values)
    own, other = own[..., None, :], other[..., None, :]
    first, second = _split(args, result)
    first[:], second[:] = own * x + other * y, own * y + other * x
    return result


def _error(args: Args, size: Array, precision: Precision) -> Array:
    stored, summed = precision
    slip: Array | float = stored.smallest
    if "cos" in args:
        cos, sin = args["cos"].values, args["sin"].values
    else:
        steps = np.arange(_pairs(args))
        angles = args["positions"].values[..., None] * args["base"] ** (-steps / len(steps))
        cos, sin = np.cos(angles), np.sin(angles)
        # A frequency may come from `exp`, or from one multiplication for each pair before it.
        slip += summed.eps * (4 + angles * (2 + steps + 2 * math.log(args["base"])))
    # The tables and the two products may each be stored.
    own, other = ((stored.eps + summed.eps) * finite_size(each) + slip for each in (cos, sin))
    return _turned(args, finite_size(args["self"].values), own, other) + stored.smallest


def _extreme_pairs(args: Args, outputs: Sequence[Tensor]) -> Array:
    extreme, ones = is_extreme(args["self"].values, args["self"].dtype), np.ones(_pairs(args))
    return _turned(args, extreme, ones, ones) > 0


def _has_one_for_each_token(name: str, trailing: int) -> BreakableRule:
    def holds(args: Args) -> bool:
        given = args[name].shape[: args[name].ndim - trailing]
        return bool(given == args["self"].shape[2 - len(given) : 2])

    def resized(draw: Draw, args: Args) -> Args:
        dim = draw.integer(0, args[name].ndim - 1 - trailing)
        return {name: illegal.with_other_size(draw, args[name], dim)}

    return rule(f"{name}-for-each-token", holds, resized)


def _has_usual_tables(args: Args) -> bool:
    dtype, tables = args["self"].dtype, (args["cos"], args["sin"])
    is_bounded = all((np.abs(each.numbers()) <= 1).all() for each in tables)
    return is_bounded and args["cos"].dtype in (dtype, "float32" if dtype in HALVES else dtype)


def _rotates_whole_pairs(args: Args) -> bool:
    width = args["self"].shape[-1]
    rotated = width if args["rotated"] is None else args["rotated"]
    return bool(0 <= rotated <= width and rotated % 2 == 0)


def _unpaired(draw: Draw, args: Args) -> Args:
    return {"rotated": draw.pick((2 * _pairs(args) - 1, args["self"].shape[-1] + 2, -2))}


_SELF_RULES = (illegal.has_rank("self", 4), illegal.usually_floats("self"))
_TABLE_RULES = (
    *_SELF_RULES,
    illegal.has_rank("cos", 2, 3),
    _has_one_for_each_token("cos", 1),
    rule(
        "pairs-fit-a-head",
        lambda args: 2 * _pairs(args) <= args["self"].shape[-1],
        other_size("self", -1),
    ),
    illegal.has_shape("sin", lambda args: args["cos"].shape),
    illegal.shares_dtype("sin", "cos"),
    usually("usual-tables", _has_usual_tables),
)
_POSITION_RULES = (
    *_SELF_RULES,
    illegal.has_rank("positions", 1, 2),
    illegal.has_dtype("positions", INDEX_DTYPES, ("float32", "int16"), enforced=False),
    _has_one_for_each_token("positions", 0),
    rule("rotates-whole-pairs", _rotates_whole_pairs, _unpaired),
    usually("positions-not-negative", lambda args: (args["positions"].flat >= 0).all()),
    usually("base-at-least-one", lambda args: 1 <= args["base"] < math.inf),
)
_TOLERANCE = Propagated(error=_error, free=_extreme_pairs)
_TRAITS = (Trait("a-part-that-is-not-rotated", lambda a: 2 * _pairs(a) < a["self"].shape[-1]),)

OPS = (
    own_op(
        "rotary_embedding(Tensor self, Tensor cos, Tensor sin, bool interleaved=False) -> Tensor",
        _table_calls,
        _TABLE_RULES,
        _TOLERANCE,
        StandIn(references.rotary_embedding, references.like_first),
        traits=_TRAITS,
    ),
    own_op(
        "rotary_embedding_at(Tensor self, Tensor positions, float base=10000., "
        "bool interleaved=False, int? rotated=None) -> Tensor",
        _position_calls,
        _POSITION_RULES,
        _TOLERANCE,
        StandIn(references.rotary_embedding_at, references.like_first),
        traits=_TRAITS,
    ),
)
