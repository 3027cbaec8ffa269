"""Turns an op's generator into batches of cases: legal, illegal or derived."""

import numpy as np

from opwitness.fuzz.generation import lowerings
from opwitness.fuzz.generation.breaking import ways_to_break
from opwitness.fuzz.generation.derived import derived_calls
from opwitness.fuzz.generation.draw import Draw, Results
from opwitness.fuzz.generation.fitting import draw_args
from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.generation.strategies.tensors import Payloads, elements_in, split_payloads
from opwitness.model.case import Case, Plan, has_alias
from opwitness.model.contract_inputs import confined
from opwitness.model.search_space import SearchSpace
from opwitness.model.supported import SupportedInputs

# The most cases that share a structure, and so one fake call.
PAYLOADS = 32

# Large structures get fewer payloads, so that no batch costs much more than another.
_ELEMENTS_PER_BATCH = 24_000
_ILLEGAL_SHARE = 0.3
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
        case = Case(op.name, tuple(split_payloads(draw_args(draw, op), 1)))
        (case,) = within_contract(op, space, [case])
        return None if op.spec.all_broken(case) else case


def _enter(
    draw: Draw, op: Op, space: SearchSpace, results_of: Results | None
) -> SupportedInputs | None:
    draw.space, draw.results_of = space, results_of
    if supported := space.supported_by_op.get(op.name, space.supported):
        draw.supported, draw.dtypes = supported, supported.all_dtypes
    return supported


def _draw_batch(draw: Draw, op: Op) -> list[Case]:
    has_dim_orders = draw.space.dim_orders or "channels-last" in draw.supported.all_layouts
    draw.prefers_channels_last = has_dim_orders and draw.chance(0.4)
    with np.errstate(all="ignore"):
        for derived in derived_calls():
            if (cases := derived.draw(draw, op)) is not None:
                break
        else:
            cases = draw_single_calls(draw, op, Plan())
        for derived in derived_calls():
            cases = derived.vary(draw, cases)
        return _with_vector_width(draw, within_contract(op, draw.space, cases))


def _with_vector_width(draw: Draw, cases: list[Case]) -> list[Case]:
    widths = draw.space.vector_bits
    if not widths or (bits := draw.pick(widths)) == widths[0]:
        return cases
    return [case.with_plan(vector_bits=bits) for case in cases]


def within_contract(op: Op, space: SearchSpace, cases: list[Case]) -> list[Case]:
    """Cases of one structure, with inputs that the kernel's contract admits."""
    moved = confined(space.contract_of(op.name, op.spec.contract), op.schema, cases)
    return cases if moved is cases else equally_legal(op, moved, is_edited=True)


def draw_single_calls(draw: Draw, op: Op, plan: Plan) -> list[Case]:
    ways = [] if draw.supported.is_trusting else ways_to_break(op, is_planned=draw.space.planned)
    if ways and draw.chance(_ILLEGAL_SHARE):
        # The rule is chosen first, so that one which few calls can break still gets its share.
        way, draw.n_payloads = draw.in_turn(ways), 1
        if draw.chance(0.4):
            draw.emptiness = 5  # Kernels return early for empty tensors, before their own checks.
        for _ in range(_CALLS_TO_TRY):
            if case := way(draw, op, split_payloads(draw_args(draw, op), 1)[0]):
                return [case]
            draw.emptiness = 1
    args = draw_args(draw, op)
    given = [value for name, value in args.items() if name not in op.schema.outs]
    # More payloads would mostly repeat a call that has no value to judge.
    is_empty = any(type(value) is Payloads and not value.spec.numel for value in given)
    calls = split_payloads(args, 1 if is_empty else payloads_for(draw, elements_in(args)))
    cases = [Case(op.name, (call,), plan) for call in calls]
    # A limit may have changed an option after the values were drawn for it.
    return equally_legal(op, cases, is_edited=bool(draw.supported.limits))


def payloads_for(draw: Draw, elements: int) -> int:
    return max(min(draw.n_payloads, _ELEMENTS_PER_BATCH // (elements + 1)), 1)


def equally_legal(op: Op, cases: list[Case], *, is_edited: bool = False) -> list[Case]:
    """Keep the cases that are as legal as the first, since the runner tests only its rules."""
    op_spec = op.spec
    is_any_in_doubt = is_edited or op.may_break_rules or has_alias(cases[0].first_call)
    rules = [rule for rule in op_spec.rules if is_any_in_doubt or rule.on_payload]
    if not rules or len(cases) == 1:
        return cases
    broken = op_spec.all_broken(cases[0])
    if broken or is_any_in_doubt:
        return [case for case in cases if op_spec.all_broken(case) == broken]
    return [
        case
        for case in cases
        if all(rule.holds(args) for args in map(op_spec.as_ruled, case.calls) for rule in rules)
    ]
