"""Turns an op's generator into batches of cases: legal, illegal or derived."""

import random
from collections.abc import Iterator

import numpy as np

from opwitness.fuzz.generation import lowerings
from opwitness.fuzz.generation.breaking import break_any_rule, break_rule
from opwitness.fuzz.generation.derived import derived_calls
from opwitness.fuzz.generation.draw import Draw, RandomDraw, Results
from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.generation.strategies.tensors import Payloads, elements_in, split_payloads
from opwitness.model.case import Case, Plan, has_alias
from opwitness.model.search_space import SearchSpace
from opwitness.model.supported import SupportedInputs

# Cases that share a structure, and so one fake call, which costs as much as ten of them.
PAYLOADS = 32

# Large structures get fewer payloads, so that no batch costs much more than another.
_ELEMENTS_PER_BATCH = 12_000
_TRIES_FOR_SUPPORT = 12
_CALLS_TO_TRY = 6  # Not every rule can be broken, and alone, in every call.


def draw_batch(
    draw: Draw, op: Op, space: SearchSpace, results_of: Results | None = None
) -> list[Case]:
    """Cases of one structure."""
    if (supported := _enter(draw, op, space, results_of)) is None:
        return _draw_batch(draw, op)
    if space.lowerings:
        return _draw_for_compiler(draw, op, supported)
    for _ in range(_TRIES_FOR_SUPPORT):
        if supported.admits((cases := _draw_batch(draw, op))[0]):
            break
    return cases


def _draw_for_compiler(draw: Draw, op: Op, supported: SupportedInputs) -> list[Case]:
    # Decided once, or the calls that one program can serve would mostly be the plainest.
    lowering = draw.pick(draw.space.lowerings)
    draw.in_sequence = draw.chance(lowerings.SEQUENCE_SHARE)
    for _ in range(_TRIES_FOR_SUPPORT):
        cases = equally_legal(op, lowerings.lowered(_draw_batch(draw, op), lowering))
        if supported.admits(cases[0]) and lowerings.can_be_lowered(cases[0]):
            break
    if draw.in_sequence:
        return lowerings.with_headroom(cases, draw.pick(lowerings.HEADROOMS))
    return cases


def draw_legal_call(draw: Draw, op: Op, space: SearchSpace, results_of: Results) -> Case | None:
    _enter(draw, op, space, results_of)
    with np.errstate(all="ignore"):
        case = Case(op.name, tuple(split_payloads(op.schema.with_defaults(op.draw(draw)), 1)))
        return None if op.spec.all_broken(case) else case


def _enter(
    draw: Draw, op: Op, space: SearchSpace, results_of: Results | None
) -> SupportedInputs | None:
    draw.space, draw.results_of = space, results_of
    if supported := space.supported_by_op.get(op.name, space.supported):
        draw.supported, draw.dtypes = supported, supported.all_dtypes
    return supported


def _draw_batch(draw: Draw, op: Op) -> list[Case]:
    has_dim_orders = draw.space.dim_orders or "channels-last" in draw.supported.layouts
    draw.prefers_channels_last = has_dim_orders and draw.chance(0.4)
    with np.errstate(all="ignore"):
        for derived in derived_calls():
            if (cases := derived.draw(draw, op)) is not None:
                return cases
        return draw_single_calls(draw, op, Plan())


def draw_single_calls(draw: Draw, op: Op, plan: Plan) -> list[Case]:
    is_illegal = not draw.supported.is_trusting and draw.chance(0.3)
    if is_illegal and draw.chance(0.4):
        draw.emptiness = 5  # Kernels return early for empty tensors, before their own checks.
    args = op.schema.with_defaults(op.draw(draw))
    if is_illegal and (case := break_any_rule(draw, op, split_payloads(args, 1)[0])):
        return [case]
    given = [value for name, value in args.items() if name not in op.schema.outs]
    # More payloads would mostly repeat a call that has no value to judge.
    is_empty = any(type(value) is Payloads and not value.spec.numel for value in given)
    calls = split_payloads(args, 1 if is_empty else payloads_for(draw, elements_in(args)))
    return equally_legal(op, [Case(op.name, (call,), plan) for call in calls])


def payloads_for(draw: Draw, elements: int) -> int:
    return max(min(draw.n_payloads, _ELEMENTS_PER_BATCH // (elements + 1)), 1)


def equally_legal(op: Op, cases: list[Case]) -> list[Case]:
    """Keep the cases that are as legal as the first, since the runner tests only its rules."""
    op_spec, is_any_in_doubt = op.spec, op.may_break_rules or has_alias(cases[0].first_call)
    rules = [rule for rule in op_spec.rules if is_any_in_doubt or rule.on_payload]
    if not rules or len(cases) == 1:
        return cases
    broken = op_spec.all_broken(cases[0])
    if broken or is_any_in_doubt:
        return [case for case in cases if op_spec.all_broken(case) == broken]
    return [case for case in cases if all(r.holds(args) for args in case.calls for r in rules)]


def illegal_calls(
    source: random.Random, op: Op, space: SearchSpace, results_of: Results
) -> Iterator[tuple[list[Case], Draw]]:
    """An illegal call for each rule. Picking rules by chance would take hundreds of draws."""
    if (supported := space.supported_by_op.get(op.name, space.supported)) and supported.is_trusting:
        return
    for rule in source.sample(op.breakable_rules, len(op.breakable_rules)):
        for _ in range(_CALLS_TO_TRY):
            legal = draw_legal_call(draw := RandomDraw(source, 1), op, space, results_of)
            with np.errstate(all="ignore"):
                case = legal and break_rule(draw, op, legal.first_call, rule)
            if case:
                yield [case], RandomDraw(source, 1)  # No recording leads to it.
                break
