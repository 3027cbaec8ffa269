"""Chooses the outputs that a kernel is handed for a case: eager's, fake's, or each in turn."""

import contextlib
from typing import NamedTuple, get_args

from opwitness.errors import MALFORMED
from opwitness.model.case import Plan, PlanSource, planning_args, tensors_in
from opwitness.model.paths import FAKE, KERNEL, PATHS, ExecutionPath
from opwitness.model.tensor import Spec
from opwitness.oracles.checks.metadata import within_bounds
from opwitness.oracles.observation import Call
from opwitness.oracles.planning.allocation import Specs, broken_by_plan
from opwitness.oracles.planning.nearby_calls import nearby_legal_call
from opwitness.oracles.stages.round import CaseState, Round, Structure


class OutputPlan(NamedTuple):
    outputs: Specs = ()
    source: PlanSource | None = None  # Set if eager and fake give different plans.


class OutputPlanner:
    """Plans the outputs of one structure, and marks the calls whose own plan is illegal."""

    def __init__(self, round_: Round, states: Structure) -> None:
        self._op, self._executor = round_.op, round_.executors[KERNEL]
        self._known: dict[object, list[OutputPlan]] = {}
        self._at_bounds: Specs = ()  # Fake's outputs for the inputs' upper bounds.
        case, seconds = states[0].case, states[0].seconds
        if not self._executor.capabilities.plans_outputs or case.plan == Plan():
            return
        if case.plan.bounds:
            fake = round_.executors[FAKE].run_one(self._op, seconds, planning_args(case))
            self._at_bounds = fake.specs
        for call in (call for each in states for call in each.calls):
            answers = [each.specs for each in (call.eager, call.fake) if each.ok]
            may_cast = self._op.may_cast_output
            call.rule = call.rule or broken_by_plan(case.plan, answers, may_cast=may_cast)

    def plans(self, state: CaseState) -> list[OutputPlan]:
        if not self._executor.capabilities.plans_outputs:
            return [OutputPlan()]
        key = tuple([call.eager.specs for call in state.calls])
        if key not in self._known:
            self._known[key] = self._distinct_plans(state)
        return self._known[key]

    def _distinct_plans(self, state: CaseState) -> list[OutputPlan]:
        found: dict[Specs, PlanSource] = {}
        for source in [state.case.plan.source] if state.case.plan.source else get_args(PlanSource):
            if (outputs := self._plan(state, PATHS[source])) is not None:
                found[outputs] = source
        if len(found) > 1:
            return [OutputPlan(*each) for each in found.items()]
        outputs = next(iter(found)) if found else self._plan_as_if_legal(state)
        return [] if outputs is None else [OutputPlan(outputs)]

    def _plan(self, state: CaseState, source: ExecutionPath) -> Specs | None:
        from_fake = not source.has_values
        if not self._op.schema.returns:
            return ()
        needs = []
        # The first need decides the dtypes, and a legal call must be given its own.
        for call in sorted(state.calls, key=lambda call: bool(call.rule)):
            outcome = call.fake if from_fake else call.eager
            if (planned := self._planned_by_record(call)) is not None:
                needs.append(planned)
            elif outcome.ok and not (from_fake and _fake_cannot_hold_result(call)):
                needs.append(self._returned(outcome.specs))
            else:
                return None
        if self._at_bounds:
            needs.append(self._returned(self._at_bounds))
        return self._executor.plan(needs, state.case)

    def _planned_by_record(self, call: Call) -> Specs | None:
        if call.rule and self._op.plan_illegal:
            with contextlib.suppress(*MALFORMED):
                return tuple(self._op.plan_illegal(call.args))
        return None

    def _plan_as_if_legal(self, state: CaseState) -> Specs | None:
        """For an illegal call that nothing answers: the outputs of a legal call close to it."""
        needs = []
        for call in state.calls:
            legal = call.rule and nearby_legal_call(self._op, call.args)
            outcome = call.reference.runs.run(legal) if legal else call.eager
            if outcome.ok:
                needs.append(self._returned(outcome.specs))
            elif call.rule and call.rule.enforced:  # It must be refused, whatever is planned.
                needs.append((_like_first_input(call),) * self._op.schema.returns)
            else:
                return None
        return None if state.is_legal else self._executor.plan(needs, state.case)

    def _returned(self, specs: Specs) -> Specs:
        """The outputs without the arguments that the op writes."""
        schema = self._op.schema
        return specs if schema.returned == "list" else specs[: schema.returns]


def _like_first_input(call: Call) -> Spec:
    specs = (Spec.contiguous(each.dtype, each.shape) for _, each in tensors_in(call.args))
    return next(specs, Spec.contiguous("float32", (0,)))


def _fake_cannot_hold_result(call: Call) -> bool:
    """Whether fake has the first output's shape wrong, so that no kernel could use its plan."""
    if call.rule or not (call.eager.outputs and call.fake.outputs):
        return False
    return within_bounds(call.fake, call.eager).outputs[0].shape != call.eager.outputs[0].shape
