"""The stage that runs and checks the target's kernel, once for each way to plan its outputs."""

from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from opwitness.model.case import Case, has_complex_number, has_number_for_tensor
from opwitness.model.contract import OUTPUTS
from opwitness.model.kinds import kind_of
from opwitness.model.outcome import FILL, SKIPPED, Outcome
from opwitness.model.paths import KERNEL
from opwitness.model.problem import Problem
from opwitness.oracles.checks.partial_outputs import completed
from opwitness.oracles.checks.registry import checks_for
from opwitness.oracles.checks.stateful import blame_earlier_calls
from opwitness.oracles.checks.values import needs_reference
from opwitness.oracles.executor import Request
from opwitness.oracles.numerics.subnormals import reached_by_flushing
from opwitness.oracles.observation import Call, Observation
from opwitness.oracles.planning.allocation import Specs
from opwitness.oracles.stages.output_plans import OutputPlan, OutputPlanner
from opwitness.oracles.stages.round import CaseState, Round, Structure, request_for, with_outcomes

# Plans differ only in metadata, so the second needs only a few payloads.
_PAYLOADS_ON_BOTH_PLANS = 4


class KernelStage:
    def __init__(self, round_: Round) -> None:
        self._round, self._executor = round_, round_.executors[KERNEL]
        self._capabilities = self._executor.capabilities
        self._checks = checks_for(KERNEL)
        self._checks_on_usual = [check for check in self._checks if not check.needs_difference]

    def run(self) -> None:
        round_ = self._round
        planned = [each for states in round_.structures for each in self._by_plan(states).items()]
        requests = [request_for(states, plan.outputs, round_.epoch) for plan, states in planned]
        results = self._executor.run(round_.op, requests)
        if round_.op.contract and round_.op.contract.outputs:
            results = [
                [tuple(map(_completed, s.calls, a)) for s, a in zip(states, answers, strict=True)]
                for (_, states), answers in zip(planned, results, strict=True)
            ]
        in_doubt = {
            call
            for _, call, outcome in with_outcomes([states for _, states in planned], results)
            if outcome.outputs != call.eager.outputs and needs_reference(call, outcome)
        }
        round_.run_reference(in_doubt.__contains__)
        for (plan, states), answers in zip(planned, results, strict=True):
            is_wrong = False
            for state, outcomes in zip(states, answers, strict=True):
                if outcomes[0] is SKIPPED:
                    continue
                state.trace += outcomes[0].trace
                # Proving a value wrong takes dozens of runs, and one payload is enough to show it.
                if is_wrong and all(outcome.ok for outcome in outcomes):
                    state.is_spared = True
                else:
                    self._check_case(state, outcomes, plan)
                    is_wrong |= state.has_wrong_kernel_value

    def _by_plan(self, states: Structure) -> dict[OutputPlan, Structure]:
        """The cases to run with each plan. Those that the kernel does not take are marked."""
        supported = self._executor.supported(self._round.op.schema.op)
        planner = OutputPlanner(self._round, states)
        can_express = self._executor.can_express(states[0].case) and self._takes_numbers(states)
        flushes = self._capabilities.flushes_subnormals
        by_plan: dict[OutputPlan, Structure] = {}
        for payload, state in enumerate(states):
            is_taken = can_express and (not supported.is_trusting or state.is_legal)
            if not is_taken or (flushes and not all(map(_excuse_flushed, state.calls))):
                state.unsupported = True
            # With nothing to compare it with, a result is not worth a compilation.
            elif not self._capabilities.compiles or all(call.eager.ok for call in state.calls):
                plans = planner.plans(state)
                for plan in plans if payload < _PAYLOADS_ON_BOTH_PLANS else plans[:1]:
                    if supported.admits_outputs(plan.outputs):
                        by_plan.setdefault(plan, []).append(state)
                    else:
                        state.unsupported = True
        return by_plan

    def _takes_numbers(self, states: Structure) -> bool:
        """Only code that runs on torch can be given a complex number, or a number for a tensor."""
        schema, args = self._round.op.schema, states[0].case.first_call
        is_plain = not (has_number_for_tensor(schema, args) or has_complex_number(args))
        return is_plain or self._capabilities.runs_on_torch

    def _check_case(self, state: CaseState, outcomes: Sequence[Outcome], plan: OutputPlan) -> None:
        state.answered, state.planned = True, state.planned or plan.outputs
        for call, outcome in zip(state.calls, outcomes, strict=True):
            is_compared = outcome.ok and call.eager.ok
            state.unsupported |= outcome.status == "unsupported"
            state.launches = outcome.launches or state.launches
            state.device = outcome.device or state.device
            state.compared |= is_compared
            is_usual = is_compared and not (call.rule or outcome.mutated) and outcome.reused is None
            is_usual = is_usual and outcome.outputs == call.eager.outputs
            checks = self._checks_on_usual if is_usual else self._checks
            if not checks or self._is_inherited(state, call, outcome):
                continue
            seen = self._observe(state, state.case, call.index, call, outcome, plan.outputs)
            for problem in state.check(checks, seen):
                may_be_state = len(outcomes) > 1 and kind_of(problem.symptom).may_be_state
                if may_be_state and self._is_right_alone(state, call, plan.outputs):
                    problem = blame_earlier_calls(problem, "on a fresh instance")
                _add(state, replace(problem, planned=plan.outputs, plan=plan.source))

    def _observe(
        self, state: CaseState, case: Case, at: int, call: Call, outcome: Outcome, outputs: Specs
    ) -> Observation:
        """The observation of `call`, which is at position `at` in `case`."""
        is_bounded = case.is_dynamic or bool(case.plan.shapes or call.fake.least)
        resized = self._capabilities.plans_outputs and is_bounded
        request = Request([case], outputs, state.seconds)
        return Observation(
            call, KERNEL, outcome, partial(self._run_one, call, request, at), resized
        )

    def _run_one(self, call: Call, request: Request, at: int, fill: int) -> Outcome:
        outcome = self._executor.run(self._round.op, [request._replace(fill=fill)])[0][0][at]
        return _completed(call, outcome)

    def _is_right_alone(self, state: CaseState, call: Call, outputs: Specs) -> bool:
        if (alone := self._executor.with_call_first(state.case, call.index)) is None:
            return False
        self._executor.restart()
        outcome = self._run_one(call, Request([alone], outputs, state.seconds), 0, FILL)
        seen = self._observe(state, alone, 0, call, outcome, outputs)
        return outcome.ok and not state.check(self._checks, seen)

    def _is_inherited(self, state: CaseState, call: Call, outcome: Outcome) -> bool:
        """Whether a kernel that is written in torch ops only repeats their crash or laxness."""
        if not self._capabilities.runs_on_torch:
            return False
        if call.rule and call.eager.ok and outcome.ok and self._capabilities.shares_eagers_checks:
            return not outcome.mutated or outcome.mutated == call.eager.mutated
        if not outcome.died:
            return bool(call.rule) and _without_layout(outcome) == _without_layout(call.eager)
        return any(
            each.eager.died or each.eager is SKIPPED or (not each.rule and each.reference.wide.died)
            for each in state.calls
        )


def _completed(call: Call, outcome: Outcome) -> Outcome:
    whole = completed(call.op, outcome, call.eager)
    if call.allowance and whole.outputs != outcome.outputs:
        call.allowance.note(OUTPUTS)
    return whole


def _without_layout(outcome: Outcome) -> Outcome:
    outputs = tuple(each.contiguous() for each in outcome.outputs)
    return replace(outcome, outputs=outputs, device=None, launches=None)


def _add(state: CaseState, problem: Problem) -> None:
    for at, earlier in enumerate(state.problems):
        if earlier.symptom == problem.symptom:
            if earlier.plan != problem.plan:  # Both plans show it, so the plan is not the cause.
                state.problems[at] = replace(earlier, plan=None)
            return
    state.problems.append(problem)


def _excuse_flushed(call: Call) -> bool:
    """Excuse the elements that a subnormal can reach. False if it can change more than values."""
    if call.rule or not call.eager.ok:
        return True
    masks = reached_by_flushing(call.reference, call.eager.outputs)
    call.flushed = masks or ()
    return masks is not None
