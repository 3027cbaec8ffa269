"""Writing new keys or values into a cache of the shape [batch, capacity, heads, width]."""

from collections.abc import Callable

import numpy as np

from opwitness.fuzz.generation.strategies import illegal, operands
from opwitness.fuzz.generation.strategies.illegal import BreakableRule, usually
from opwitness.fuzz.generation.strategies.payloads import below
from opwitness.fuzz.generation.strategies.tensors import Payloads, tensors
from opwitness.fuzz.ops.llm import references
from opwitness.fuzz.ops.record import own_op
from opwitness.fuzz.ops.types import Args, Draw, Rule, Shape
from opwitness.model.dtypes import INDEX_DTYPES
from opwitness.oracles.numerics.reference_calls import contiguous
from opwitness.oracles.numerics.tolerances import EXACT
from opwitness.oracles.op_spec import StandIn

_DTYPES = (*operands.FLOATING, "int8")  # A quantized cache holds codes.


def cache_and_value(draw: Draw, *, empty: float) -> Args:
    dtype = draw.pick(_DTYPES)
    batch, heads = draw.size(usual=3, empty=empty, wide=0), draw.size(usual=3, empty=0, wide=0)
    tokens, spare = draw.size(empty=empty, wide=0.03), draw.size(empty=0.15, long=0.01)
    width = draw.size(empty=0, wide=0.1 if spare < 100 else 0)
    return {
        "cache": tensors(draw, dtype, (batch, tokens + spare, heads, width), writable=True),
        "value": tensors(draw, dtype, (batch, tokens, heads, width)),
    }


def distinct_positions(draw: Draw, dtype: str, shape: Shape, capacity: int) -> Payloads:
    """Rows of places in a cache: anywhere, or in a run that may wrap around its end."""
    leading = (draw.n_payloads, *shape[:-1])
    if draw.chance(0.5):
        places = draw.rng.random((*leading, capacity)).argsort()[..., : shape[-1]]
    else:
        places = (below(draw.rng, (*leading, 1), capacity) + np.arange(shape[-1])) % (capacity or 1)
    return tensors(draw, dtype, shape, places.reshape(draw.n_payloads, -1), writable=True)


def _calls(draw: Draw) -> Args:
    index_dtype, args = draw.pick(INDEX_DTYPES), cache_and_value(draw, empty=0.02)
    tokens, capacity = args["value"].spec.shape[:2], args["cache"].spec.shape[1]
    return args | {"positions": distinct_positions(draw, index_dtype, tokens, capacity)}


def fits_cache(name: str, cache: str) -> BreakableRule:
    """The new tokens have the cache's batch, heads and width."""

    def shape(args: Args) -> Shape:
        batch, _, *rest = args[cache].shape
        return (batch, args[name].shape[1], *rest)

    return illegal.has_shape(name, shape)


def are_distinct(name: str) -> Rule:
    """Which of two writes to one place comes last is not specified."""
    return usually(
        f"{name}-distinct", lambda args: np.diff(np.sort(np.atleast_1d(args[name].values))).all()
    )


def position_rules(name: str, capacity: Callable[[Args], int]) -> list[Rule]:
    return [
        illegal.has_shape(name, lambda args: args["value"].shape[:2]),
        *illegal.indices_in_range(name, capacity),
        are_distinct(name),
    ]


CACHE_RULES = (
    illegal.has_rank("cache", 4),
    illegal.has_rank("value", 4),
    fits_cache("value", "cache"),
    illegal.shares_dtype("value", "cache"),
)

OPS = (
    own_op(
        "update_kv_cache(Tensor(a!) cache, Tensor value, Tensor positions) -> ()",
        _calls,
        (
            *CACHE_RULES,
            illegal.has_dtype("positions", INDEX_DTYPES, ("float32",)),
            *position_rules("positions", lambda args: args["cache"].shape[1]),
            usually("cache-does-not-overlap-itself", lambda a: not a["cache"].spec.may_overlap),
        ),
        EXACT,
        StandIn(references.update_kv_cache, references.no_result),
        reference_call=contiguous,
    ),
)
