"""Makes a legal call illegal in exactly one way."""

import contextlib
from collections.abc import Callable, Sequence
from functools import partial

from opwitness.errors import MALFORMED
from opwitness.fuzz.generation.draw import Draw
from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.generation.strategies import illegal
from opwitness.fuzz.generation.strategies.layouts import layouts
from opwitness.model import argument_roles
from opwitness.model.case import Args, Case, map_tensors, tensors_in
from opwitness.model.dtypes import FLOATS, is_float
from opwitness.model.tensor import Spec, Tensor

# Given a legal call: an illegal case, or `None` if this call gives it nothing to work on.
Break = Callable[[Draw, Op, Args], Case | None]

_RESHAPED_SHARE = 0.4
_ANY_EDIT_SHARE, _EDITS_TO_TRY = 0.3, 3
# A wrong plan can name any output and dtype, so it takes as many turns as this many rules.
_TURNS_OF_A_WRONG_PLAN = 2
# A fake kernel that forgets to pass on a dtype plans the default one.
_PLANNED_DTYPES = ("float32",) * 3 + FLOATS


def ways_to_break(op: Op, *, is_planned: bool) -> list[Break]:
    """One for each rule, and for an output that is planned in a wrong dtype."""
    ways: list[Break] = [partial(_break_rule, rule) for rule in op.breakable_rules]
    # Without rules, nothing says what a kernel must refuse.
    if is_planned and op.schema.returns and (op.spec.rules or op.spec.plan_illegal):
        ways += [_plan_wrongly] * _TURNS_OF_A_WRONG_PLAN
    return ways


def _break_rule(rule: illegal.BreakableRule, draw: Draw, op: Op, args: Args) -> Case | None:
    # The rule's own edit breaks it in few ways, so edits that know no rule get a try first.
    for _ in range(_EDITS_TO_TRY if draw.chance(_ANY_EDIT_SHARE) else 0):
        edited = _reshaped(draw, args, args)
        with contextlib.suppress(*MALFORMED):
            if not rule.holds(edited) and (case := _breaking_only(rule, op, edited)):
                return case
    changes = rule.breaks(draw, args) or {}
    if not (case := _breaking_only(rule, op, args | changes)):
        return None
    call = _reshaped(draw, case.first_call, changes) if draw.chance(_RESHAPED_SHARE) else None
    varied = case.with_calls(_laid_out_anew(draw, args, call or case.first_call))
    is_as_illegal = varied == case or op.spec.all_broken(varied) == op.spec.all_broken(case)
    return varied if is_as_illegal else case


def _breaking_only(rule: illegal.BreakableRule, op: Op, args: Args) -> Case | None:
    case = Case(op.name, (op.repaired(args, [rule]),))
    is_alone = not any(other.enforced for other in op.spec.all_broken(case) - {rule})
    return case if is_alone and op.spec.broken_rule(case.first_call) is rule else None


def _reshaped(draw: Draw, args: Args, among: Args) -> Args:
    """Give one of the tensors in `among` another size or rank."""
    if not (tensors := list(tensors_in(among))):
        return args
    label, tensor = draw.pick(tensors)
    if not tensor.ndim or draw.chance(0.3):
        other = illegal.with_rank(draw, tensor, abs(tensor.ndim + draw.pick((1, 1, -1))))
    else:
        other = illegal.with_other_size(draw, tensor, draw.integer(0, tensor.ndim - 1))
    return map_tensors(args, lambda name, given: other if name == label else given)


def _laid_out_anew(draw: Draw, legal: Args, args: Args) -> Args:
    """Draw a layout for each tensor whose rank has changed, which left it contiguous."""
    ranks = {label: tensor.ndim for label, tensor in tensors_in(legal)}

    def laid_out(label: str, tensor: Tensor) -> Tensor:
        if ranks.get(label) == tensor.ndim:
            return tensor
        # No elements share a place, so that the values stay as they are.
        return Tensor(layouts(draw, tensor.dtype, tensor.shape, writable=True), tensor.data)

    return map_tensors(args, laid_out)


def _plan_wrongly(draw: Draw, op: Op, legal: Args) -> Case | None:
    planned: Sequence[Spec] = ()
    if op.spec.plan_illegal:
        planned = op.spec.plan_illegal(legal)
    elif draw.results_of:
        planned = draw.results_of(op.spec, legal)
    if not (planned := planned[: op.schema.returns]):
        return None
    case, is_masked = Case(op.name, (legal,)), argument_roles.OUTPUT_MASK in legal
    used = [at for at, spec in enumerate(planned) if not at or (spec.numel and not is_masked)]
    contract = draw.space.contract_of(op.name, op.spec.contract)
    if not (used := [at for at in used if not contract or contract.produces(at)]):
        return None
    dtype = planned[output := draw.pick(used)].dtype
    if not output:
        return case.with_plan(
            dtypes=(draw.pick([each for each in _PLANNED_DTYPES if each != dtype]),)
        )
    # Eager and fake often disagree on the width of a later output, but never on its kind.
    return case.with_plan(dtypes=(*[None] * output, "int32" if is_float(dtype) else "float32"))
