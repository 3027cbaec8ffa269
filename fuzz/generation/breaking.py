"""Makes a legal call illegal in exactly one way."""

from collections.abc import Sequence

from opwitness.fuzz.generation.draw import Draw
from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.generation.strategies import illegal
from opwitness.model import argument_roles
from opwitness.model.case import Args, Case, map_tensors, tensors_in
from opwitness.model.dtypes import FLOATS, is_float
from opwitness.model.tensor import Spec

_RULES_TO_TRY = 3  # Not every rule can be broken, and alone, in every call.
_RESHAPED_SHARE = 0.4


def break_any_rule(draw: Draw, op: Op, args: Args) -> Case | None:
    may_plan_wrongly = draw.space.planned and op.schema.returns
    if may_plan_wrongly and draw.chance(0.1) and (planned := _outputs_of(draw, op, args)):
        return _with_a_wrong_output(draw, Case(op.name, (args,)), planned[: op.schema.returns])
    for _ in range(_RULES_TO_TRY if op.breakable_rules else 0):
        if case := break_rule(draw, op, args, draw.pick(op.breakable_rules)):
            return case
    return None


def break_rule(draw: Draw, op: Op, args: Args, rule: illegal.BreakableRule) -> Case | None:
    changes = rule.breaks(draw, args) or {}
    case = Case(op.name, (op.repaired(args | changes, [rule]),))
    broken = op.spec.all_broken(case)
    is_alone = not any(other.enforced for other in broken - {rule})
    if not is_alone or op.spec.broken_rule(case.first_call) is not rule:
        return None
    if draw.chance(_RESHAPED_SHARE):
        varied = case.with_calls(_reshaped(draw, case.first_call, changes))
        return varied if op.spec.all_broken(varied) == broken else case
    return case


def _reshaped(draw: Draw, args: Args, changes: Args) -> Args:
    """Give a tensor in `changes` another size or dimension, since a rule breaks in few ways."""
    if not (made := list(tensors_in(changes))):
        return args
    label, tensor = draw.pick(made)
    if tensor.ndim and draw.chance(0.7):
        at = draw.integer(0, tensor.ndim - 1)
        shape = (*tensor.shape[:at], illegal.any_size(draw), *tensor.shape[at + 1 :])
        other = illegal.with_shape(tensor, shape)
    else:
        other = illegal.with_rank(draw, tensor, tensor.ndim + 1)
    return map_tensors(args, lambda name, given: other if name == label else given)


def _outputs_of(draw: Draw, op: Op, legal: Args) -> Sequence[Spec]:
    if op.spec.plan_illegal:
        return op.spec.plan_illegal(legal)
    # Without rules, nothing says what a kernel must refuse.
    return draw.results_of(op.spec, legal) if draw.results_of and op.spec.rules else ()


def _with_a_wrong_output(draw: Draw, case: Case, planned: Sequence[Spec]) -> Case:
    is_masked = argument_roles.OUTPUT_MASK in case.first_call
    used = [at for at, spec in enumerate(planned) if not at or (spec.numel and not is_masked)]
    dtype = planned[output := draw.pick(used)].dtype
    if not output:
        return case.with_plan(dtypes=(draw.pick([each for each in FLOATS if each != dtype]),))
    # Eager and fake often disagree on the width of a later output, but never on its kind.
    return case.with_plan(dtypes=(*[None] * output, "int32" if is_float(dtype) else "float32"))
