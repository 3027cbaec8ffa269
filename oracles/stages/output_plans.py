"""Chooses the outputs that a kernel is handed for a case: eager's, fake's, or each in turn."""

import contextlib

from opwitness.errors import MALFORMED
from opwitness.model.case import PlanSource
from opwitness.oracles.executor import Executor
from opwitness.oracles.observation import Judge
from opwitness.oracles.op_spec import OpSpec
from opwitness.oracles.planning.allocation import Specs
from opwitness.oracles.planning.nearby_calls import nearby_legal_call
from opwitness.oracles.stages.trial import Trial


def plans_for(
    kernels: Executor, op_spec: OpSpec, trial: Trial
) -> list[tuple[Specs, PlanSource | None]]:
    """Each distinct plan, with its source unless eager and fake agree on it."""
    if not kernels.plans_outputs:
        return [((), None)]
    sources: tuple[PlanSource, ...] = ("eager", "fake")
    found: dict[Specs, PlanSource | None] = {}
    for source in sources:
        if (
            trial.case.plan.source in (None, source)
            and (outputs := _plan(kernels, op_spec, trial, source)) is not None
        ):
            found[outputs] = None if outputs in found else source
    if not found and (outputs := _plan_as_if_legal(kernels, op_spec, trial)) is not None:
        found[outputs] = None
    return [(outputs, source if len(found) > 1 else None) for outputs, source in found.items()]


def _plan(kernels: Executor, op_spec: OpSpec, trial: Trial, source: PlanSource) -> Specs | None:
    if not op_spec.schema.returns:
        return ()
    needs = []
    for judge in trial.judges:
        outcome = judge.eager if source == "eager" else judge.fake
        if (planned := _planned_by_record(op_spec, judge)) is not None:
            needs.append(planned)
        elif source == "fake" and judge.fake_cannot_hold_result():
            return None
        elif outcome.ok:
            needs.append(_returned(op_spec, outcome.specs))
        else:
            return None
    if trial.at_bounds:
        needs.append(_returned(op_spec, trial.at_bounds))
    return kernels.plan(needs, trial.case)


def _planned_by_record(op_spec: OpSpec, judge: Judge) -> Specs | None:
    if judge.rule and op_spec.plan_illegal:
        with contextlib.suppress(*MALFORMED):
            return tuple(op_spec.plan_illegal(judge.args))
    return None


def _plan_as_if_legal(kernels: Executor, op_spec: OpSpec, trial: Trial) -> Specs | None:
    """An illegal call that nothing answers gets the outputs of a legal call close to it."""
    needs = []
    for judge in trial.judges:
        outcome = judge.eager
        if judge.rule and (legal := nearby_legal_call(op_spec, judge.args)):
            outcome = judge.arbiter.run(legal)
        if not outcome.ok:
            return None
        needs.append(_returned(op_spec, outcome.specs))
    return kernels.plan(needs, trial.case) if any(judge.rule for judge in trial.judges) else None


def _returned(op_spec: OpSpec, specs: Specs) -> Specs:
    """Without the arguments that the op writes."""
    schema = op_spec.schema
    return specs if schema.returned == "list" else specs[: schema.returns]
