"""Chooses the outputs that a kernel is handed for a case: eager's, fake's, or each in turn."""

from opwitness.model.case import PlanSource
from opwitness.oracles.plans import Specs
from opwitness.oracles.semantics import Semantics
from opwitness.oracles.targets.base import Kernels
from opwitness.oracles.trial import Trial


def plans_for(
    kernels: Kernels, semantics: Semantics, trial: Trial
) -> list[tuple[Specs, PlanSource | None]]:
    """Each distinct plan, with its source unless eager and fake agree on it."""
    if not kernels.plans_outputs:
        return [((), None)]
    sources: tuple[PlanSource, ...] = ("eager", "fake")
    found: dict[Specs, PlanSource | None] = {}
    for source in sources:
        if (
            trial.case.plan.source in (None, source)
            and (outputs := _plan(kernels, semantics, trial, source)) is not None
        ):
            found[outputs] = None if outputs in found else source
    return [(outputs, source if len(found) > 1 else None) for outputs, source in found.items()]


def _plan(kernels: Kernels, semantics: Semantics, trial: Trial, source: PlanSource) -> Specs | None:
    schema = semantics.schema
    if not schema.returns:
        return ()
    returns = None if schema.returned == "list" else schema.returns
    needs = []
    for judge in trial.judges:
        outcome = judge.eager if source == "eager" else judge.fake
        if judge.rule and semantics.plan_illegal:
            needs.append(tuple(semantics.plan_illegal(judge.args)))
        elif source == "fake" and judge.fake_cannot_hold_result():
            return None
        elif outcome.ok:
            needs.append(outcome.specs[:returns])
        else:
            return None
    if trial.at_bounds:
        needs.append(trial.at_bounds[:returns])
    return kernels.plan(needs, trial.case)
