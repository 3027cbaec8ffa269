"""Makes a legal call illegal in exactly one way."""

from collections.abc import Sequence

from opwitness.fuzz.draw import Draw
from opwitness.fuzz.op import Op
from opwitness.fuzz.strategies.illegal import BreakableRule
from opwitness.model.case import (
    Args,
    Case,
)
from opwitness.model.dtypes import FLOATS, is_float
from opwitness.model.tensor import Spec

_RULES_TO_TRY = 3  # Not every rule can be broken, and alone, in every call.


def break_any_rule(draw: Draw, op: Op, args: Args) -> Case | None:
    if draw.scope.planned and op.semantics.plan_illegal and draw.chance(0.1):
        return _with_a_wrong_output(
            draw, Case(op.name, (args,)), op.semantics.plan_illegal(args)[: op.schema.returns or 1]
        )
    for _ in range(_RULES_TO_TRY if op.breakable_rules else 0):
        if case := break_rule(draw, op, args, draw.pick(op.breakable_rules)):
            return case
    return None


def break_rule(draw: Draw, op: Op, args: Args, rule: BreakableRule) -> Case | None:
    case = Case(op.name, (op.mended(args | (rule.breaks(draw, args) or {}), [rule]),))
    others = op.semantics.all_broken(case) - {rule}
    is_alone = not any(other.enforced for other in others)
    return case if is_alone and op.semantics.broken_rule(case.calls[0]) is rule else None


def _with_a_wrong_output(draw: Draw, case: Case, planned: Sequence[Spec]) -> Case:
    is_masked = "output_mask" in case.calls[0]
    used = [at for at, spec in enumerate(planned) if not at or (spec.numel and not is_masked)]
    dtype = planned[output := draw.pick(used)].dtype
    if not output:
        return case.with_plan(dtypes=(draw.pick([each for each in FLOATS if each != dtype]),))
    # Eager and fake often disagree on the width of a later output, but never on its kind.
    return case.with_plan(dtypes=(*[None] * output, "int32" if is_float(dtype) else "float32"))
