"""ExecuTorch's updates of a cache."""

from collections.abc import Callable

from opwitness.fuzz.generation.strategies import illegal
from opwitness.fuzz.generation.strategies.illegal import rule, usually
from opwitness.fuzz.ops.executorch.references import llama as references
from opwitness.fuzz.ops.llm.cache import (
    CACHE_RULES,
    cache_and_value,
    distinct_positions,
    position_rules,
)
from opwitness.fuzz.ops.record import llama_op
from opwitness.fuzz.ops.types import Args, Draw, Rule
from opwitness.oracles.numerics.reference_calls import contiguous
from opwitness.oracles.numerics.tolerances import EXACT, UNINITIALIZED
from opwitness.oracles.op_spec import StandIn


def start_rules(
    last: Callable[[Args], int], is_used: Callable[[Args], bool] = lambda _: True
) -> list[Rule]:
    """`last` gives the latest `start_pos` at which the new tokens fit."""
    return [
        rule(
            "start-pos-not-negative",
            lambda args: not is_used(args) or args["start_pos"] >= 0,
            lambda draw, args: {"start_pos": draw.pick((-1, -1, -2, -7))},
        ),
        rule(
            "tokens-fit-the-cache",
            lambda args: not is_used(args) or args["start_pos"] <= last(args),
            lambda draw, args: {"start_pos": last(args) + draw.pick((1, 1, 5, 2**32))},
            repairs=lambda args: {"start_pos": last(args)},
        ),
    ]


def _calls(draw: Draw) -> Args:
    args = cache_and_value(draw, empty=0)
    spare = args["cache"].spec.shape[1] - args["value"].spec.shape[1]
    return args | {"start_pos": spare if draw.chance(0.3) else int(draw.integer(0, spare))}


def _indexed_calls(draw: Draw) -> Args:
    args = cache_and_value(draw, empty=0)
    tokens, capacity = args["value"].spec.shape[:2], args["cache"].spec.shape[1]
    indices = distinct_positions(draw, "int64", tokens, capacity)
    # The indices overrule `start_pos`, which in a ring buffer runs past the capacity.
    return args | {"start_pos": draw.pick((0, 1, 2 * capacity)), "indices": indices}


_RULES = (*CACHE_RULES, usually("not-empty", lambda args: args["value"].numel))

OPS = (
    llama_op(
        "update_cache",
        _calls,
        (*_RULES, *start_rules(lambda args: args["cache"].shape[1] - args["value"].shape[1])),
        (UNINITIALIZED, EXACT),
        StandIn(references.update_cache, references.placeholder),
        reference_call=contiguous,
        may_cast_output=True,
    ),
    llama_op(
        "update_cache_with_indices",
        _indexed_calls,
        (
            *_RULES,
            illegal.has_dtype("indices", ("int64",), ("int32", "float32"), enforced=False),
            *position_rules("indices", lambda args: args["cache"].shape[1]),
            usually("start-pos-not-negative", lambda args: args["start_pos"] >= 0),
        ),
        (UNINITIALIZED, EXACT),
        StandIn(references.update_cache_with_indices, references.placeholder),
        reference_call=contiguous,
        may_cast_output=True,
    ),
)
