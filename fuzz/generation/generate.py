"""Turns an op's generator into batches of cases: legal, illegal or in sequence."""

import math
import random
from collections.abc import Iterator

import numpy as np

from opwitness.fuzz.generation.breaking import break_any_rule, break_rule
from opwitness.fuzz.generation.draw import Draw, RandomDraw, ResizingDraw, Results
from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.generation.strategies.tensors import Payloads, elements_in, split_payloads
from opwitness.model.case import (
    Args,
    Case,
    Lowering,
    Plan,
    first_difference,
    has_alias,
    tensors_in,
    upper_bounds,
)
from opwitness.model.lowering import (
    dynamic_dims,
    has_one_program,
    parameter_labels,
    with_one_set_of_parameters,
)
from opwitness.model.search_space import SearchSpace
from opwitness.model.supported import SupportedInputs

# Cases that share a structure, and so one fake call, which costs as much as ten of them.
PAYLOADS = 32

# Large structures get fewer lanes, so that no batch costs much more than another.
_ELEMENTS_PER_BATCH = 12_000
_SEQUENCE_PAYLOADS = 16
_MOST_CALLS = 4
# A trace with symbols costs as much as five other structures with all their payloads.
_SYMBOLIC_SHARE = 0.03
# A library has few ops, each with a fake kernel that few exports have tried.
_SYMBOLIC_SHARE_OUTSIDE_ATEN = 0.15
_LOWERED_SEQUENCE_SHARE = 0.25
_HEADROOMS = (1, 2, 8, 8)
_TRIES_FOR_SUPPORT = 12
_CALLS_TO_TRY = 6  # Not every rule can be broken, and alone, in every call.


def draw_batch(
    draw: Draw, op: Op, space: SearchSpace, results_of: Results | None = None
) -> list[Case]:
    """Cases of one structure."""
    if (supported := _enter(draw, op, space, results_of)) is None:
        return _draw_batch(draw, op)
    # Decided once, or the calls that one program can serve would mostly be the plainest.
    lowering = draw.pick(space.lowerings or (None,))
    in_sequence = draw.chance(_LOWERED_SEQUENCE_SHARE) if space.is_lowered else None
    for _ in range(_TRIES_FOR_SUPPORT):
        cases = _lowered(op, _draw_batch(draw, op, in_sequence), lowering)
        if supported.admits(cases[0]) and (not space.is_lowered or _can_be_lowered(cases[0])):
            break
    return _with_headroom(cases, draw.pick(_HEADROOMS)) if in_sequence else cases


def _with_headroom(cases: list[Case], factor: int) -> list[Case]:
    """A model is planned for the longest input that it may ever get, not for the usual ones."""
    dims = dynamic_dims(cases[0])
    bounds = tuple(
        (
            label,
            tuple(size * factor if at in dims[label] else size for at, size in enumerate(shape)),
        )
        for label, shape in upper_bounds(cases[0]).items()
        if dims.get(label)
    )
    if factor == 1 or any(math.prod(shape) > _ELEMENTS_PER_BATCH for _, shape in bounds):
        return cases
    return [case.with_plan(bounds=bounds) for case in cases]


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


def _can_be_lowered(case: Case) -> bool:
    """A sequence is worth its lowering only if some size changes."""
    return has_one_program(case) and (len(case.calls) == 1 or any(dynamic_dims(case).values()))


def _lowered(op: Op, cases: list[Case], lowering: Lowering | None) -> list[Case]:
    if lowering is None:
        return cases
    chosen = [case.with_plan(lowering=lowering) for case in cases]
    if lowering == "own-decompositions":
        return chosen
    if not parameter_labels(chosen[0]):
        return cases
    return _equally_legal(op, with_one_set_of_parameters(chosen))


def _draw_batch(draw: Draw, op: Op, in_sequence: bool | None = None) -> list[Case]:
    space, supported = draw.space, draw.supported
    has_dim_orders = space.dim_orders or "channels-last" in supported.layouts
    draw.prefers_channels_last = draw.chance(0.4 * has_dim_orders)
    with np.errstate(all="ignore"):
        if draw.chance(0.08 * (not supported.is_static)) if in_sequence is None else in_sequence:
            return _sequences(draw, op, Plan())
        can_be_traced = op.spec.is_torch_op or op.spec.needs_library
        share = _SYMBOLIC_SHARE if op.schema.is_aten else _SYMBOLIC_SHARE_OUTSIDE_ATEN
        if space.symbolic and can_be_traced and draw.chance(share):
            return _sequences(draw, op, Plan(inference="symbolic"))[:1]
        plan = Plan(inference="meta") if draw.chance(0.5 * space.meta) else Plan()
        is_illegal = draw.chance(0.3 * (not supported.is_trusting))
        if is_illegal and draw.chance(0.4):
            draw.emptiness = 5  # Kernels return early for empty tensors, past their own checks.
        args = op.schema.with_defaults(op.draw(draw))
        if is_illegal and (case := break_any_rule(draw, op, split_payloads(args, 1)[0])):
            return [case]
        given = [value for name, value in args.items() if name not in op.schema.outs]
        # More payloads would mostly repeat a call that has no value to judge.
        is_empty = any(type(value) is Payloads and not value.spec.numel for value in given)
        n_payloads = 1 if is_empty else _payloads_for(draw, elements_in(args))
        return _equally_legal(
            op, [Case(op.name, (call,), plan) for call in split_payloads(args, n_payloads)]
        )


def _payloads_for(draw: Draw, elements: int) -> int:
    return max(min(draw.n_payloads, _ELEMENTS_PER_BATCH // (elements + 1)), 1)


def _equally_legal(op: Op, cases: list[Case]) -> list[Case]:
    """One judgement of legality serves a whole batch."""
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
    """One for each rule, which picking rules by chance would take hundreds of structures to do."""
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


def _sequences(draw: Draw, op: Op, plan: Plan) -> list[Case]:
    resizing = ResizingDraw(draw, symbolic=plan.inference == "symbolic" or draw.space.is_lowered)
    drawn: list[Args] = []
    for _ in range(draw.integer(2, _MOST_CALLS)):
        resizing.rewind()
        drawn.append(op.schema.with_defaults(op.draw(resizing)))
    n_payloads = min(_payloads_for(draw, sum(map(elements_in, drawn))), _SEQUENCE_PAYLOADS)
    calls: list[list[Args]] = []
    for call in (split_payloads(args, n_payloads) for args in drawn):
        # Other sizes can lead a generator to other scalars, which one instance never sees.
        if not calls or not first_difference(op.schema, calls[0][0], call[0]):
            calls.append(call)
    if draw.space.planned and len(calls) > 1 and draw.chance(0.3):
        # The first call is only planned for, so the bound may be one that no call reaches.
        plan = Plan(bounds=tuple((label, t.shape) for label, t in tensors_in(calls.pop(0)[0])))
    cases = [tidy_bounds(Case(op.name, payload, plan)) for payload in zip(*calls, strict=True)]
    return _equally_legal(op, cases)


def tidy_bounds(case: Case) -> Case:
    """Keep only the bounds that exceed what the calls need."""
    if not case.plan.bounds:
        return case
    bounds, needed = upper_bounds(case), upper_bounds(case.with_plan(bounds=()))
    extra = [(label, bounds[label]) for label, shape in needed.items() if bounds[label] != shape]
    return case.with_plan(bounds=tuple(extra))
