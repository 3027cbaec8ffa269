"""Checks that a path answers legal calls, and refuses illegal ones."""

from collections.abc import Iterator

import numpy as np

from opwitness.model import kinds
from opwitness.model.names import is_backward
from opwitness.model.outcome import FILL
from opwitness.model.problem import Problem
from opwitness.oracles.numerics.sensitivity import map_floats
from opwitness.oracles.observation import Observation, breaking


def refuses_illegal_calls(seen: Observation) -> Iterator[Problem]:
    rule = seen.call.rule
    # A decomposition inherits what eager lets through, which is then eager's defect.
    # That of a backward op is reached only through a forward pass, which has made the checks.
    is_excused = seen.path.is_composite and (
        seen.call.eager.ok or is_backward(seen.call.op.schema.op)
    )
    if rule and rule.enforced and seen.outcome.ok and not is_excused:
        detail = f"accepted a call that breaks the rule `{rule.name}`"
        yield seen.problem(kinds.ACCEPTS_INVALID, detail, rule=rule.name)


def refuses_what_eager_does(seen: Observation) -> Iterator[Problem]:
    """A decomposition must not turn values that eager refuses into a number.

    It leaves out the checks on shapes and options, since tracing has made those.
    """
    call, op = seen.call, seen.call.op
    is_refused = op.is_seeded and not op.functional and call.eager.status == "rejected"
    if not (is_refused and seen.outcome.ok) or is_backward(op.schema.op):
        return
    plain = map_floats(call.args, lambda values, _: np.full(values.size, 0.5))
    is_silent = all(np.isfinite(each.numbers()).all() for each in seen.outcome.outputs)
    if is_silent and plain != call.args and call.run_eager(op, plain, FILL).ok:
        detail = f"gave a result for values that eager refuses: {call.eager.message}"
        yield seen.problem(kinds.ACCEPTS_INVALID, detail, rule="eager-takes-its-values")


def answers_legal_calls(seen: Observation) -> Iterator[Problem]:
    if seen.outcome.status == "rejected" and not seen.call.rule and _is_answered_elsewhere(seen):
        yield seen.located(kinds.REJECTS_VALID, f"refused a legal call: {seen.outcome.message}")


def _is_answered_elsewhere(seen: Observation) -> bool:
    call = seen.call
    if seen.path.is_baseline:
        return call.reference.wide.ok
    return call.eager.ok or (call.eager.died and not seen.path.is_pytorch)


def traces_what_eager_runs(seen: Observation) -> Iterator[Problem]:
    """A program that runs must export, even if one of its calls breaks a rule of ours."""
    op, rule, outcome = seen.call.op, seen.call.rule, seen.outcome
    # Fake is right to refuse an `out` that cannot hold the result. The functional form is judged
    # on the other arguments.
    if op.variant_outs:
        return
    if rule and not rule.is_declared and seen.call.eager.ok and outcome.status == "rejected":
        detail = f"refused a call that eager answers: {outcome.message}"
        yield breaking(rule, seen.problem(kinds.REJECTS_VALID, detail))
