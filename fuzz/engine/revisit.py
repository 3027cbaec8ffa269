"""Runs an earlier run's witness again, to tell whether its defect is still there."""

import copy
from dataclasses import replace
from typing import NamedTuple

from opwitness.model.case import Case
from opwitness.model.events import WitnessState
from opwitness.model.problem import Problem, Symptom, Verdict
from opwitness.oracles.confirmation import FLAKY_TRIES, run_afresh
from opwitness.oracles.op_spec import OpSpec
from opwitness.oracles.runner import Runner

_STEADY_TRIES = 2


class Revisit(NamedTuple):
    state: WitnessState
    verdict: Verdict
    problem: Problem | None = None  # The defect's own, if the witness still fails.


def tries_for(*, is_flaky: bool) -> int:
    """How often a witness must pass before its defect counts as fixed."""
    return FLAKY_TRIES if is_flaky else _STEADY_TRIES


def revisit(runner: Runner, op: OpSpec, case: Case, symptom: Symptom, tries: int) -> Revisit:
    """Replay a witness. Lines move between versions, so its path and kind are enough to match."""
    for _ in range(tries):
        verdict = run_afresh(runner, op, case, symptom.path)
        if alike := [each for each in verdict.problems if each.symptom.key == symptom.key]:
            problem = min(alike, key=lambda each: each.symptom.output != symptom.output)
            return Revisit("fails", verdict, problem)
    if verdict.excluded:  # A contract settles a defect for as long as it stands.
        return Revisit("allowed", verdict)
    if verdict.excused and _needs_contract(runner, op, case, symptom):
        return Revisit("allowed", verdict)
    if runner.target.executor_of(case.op) and not symptom.is_in_kernel:
        # The kernel was left out, so only eager's outcome says whether the case was judged.
        was_judged = verdict.answer.ok or (verdict.rule and verdict.answer.status == "rejected")
    else:
        was_judged = verdict.was_run and not verdict.unsupported
    return Revisit("passes" if was_judged else "unsupported", verdict)


def _needs_contract(runner: Runner, op: OpSpec, case: Case, symptom: Symptom) -> bool:
    """Whether a stricter contract brings the defect back. It may have excused something else."""
    contract = runner.target.adopt(op).contract
    strict = copy.copy(runner)  # It shares the executors.
    strict.target = replace(runner.target, contracts={})
    return any(
        (problem.symptom.key, problem.symptom.output) == (symptom.key, symptom.output)
        for each in (contract.stricter() if contract else ())
        for problem in run_afresh(strict, replace(op, contract=each), case, symptom.path).problems
    )
