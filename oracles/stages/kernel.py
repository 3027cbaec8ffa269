"""Runs the kernel under test once for each way of planning its outputs."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from opwitness.model.case import Case, PlanSource, upper_bounds
from opwitness.model.outcome import FILL, OTHER_FILL, SKIPPED, Outcome
from opwitness.model.problem import Problem, Symptom
from opwitness.oracles.executor import Executor, Request
from opwitness.oracles.numerics.subnormals import reached_by_flushing
from opwitness.oracles.observation import Judge
from opwitness.oracles.op_spec import OpSpec
from opwitness.oracles.planning.allocation import Specs
from opwitness.oracles.stages.output_plans import plans_for
from opwitness.oracles.stages.trial import Trial

# Plans differ in metadata, so the second needs only a few payloads.
_LANES_ON_BOTH_PLANS = 4
_MAY_BE_STATE = ("value", "dtype", "shape", "stride", "unwritten", "rejects-valid")

_Answer = tuple[Trial, Sequence[Outcome]]


class KernelRounds:
    def __init__(self, kernels: Executor, op_spec: OpSpec) -> None:
        self._kernels = kernels
        self._op_spec = op_spec
        self._rounds: list[tuple[list[_Answer], Specs, PlanSource | None]] = []

    def run(self, structures: Sequence[Sequence[Trial]], epoch: int) -> None:
        rounds: list[tuple[list[Trial], Specs, PlanSource | None]] = []
        supported = self._kernels.supported(self._op_spec.schema.op)
        for trials in structures:
            if not self._kernels.can_express(trials[0].case):
                for trial in trials:
                    trial.unsupported = True
                continue
            by_plan: dict[tuple[Specs, PlanSource | None], list[Trial]] = {}
            known: dict[object, list[tuple[Specs, PlanSource | None]]] = {}
            for payload, trial in enumerate(trials):
                if supported.is_trusting and any(judge.rule for judge in trial.judges):
                    trial.unsupported = True
                    continue
                if self._kernels.flushes_subnormals and not all(map(_excuse_flushed, trial.judges)):
                    trial.unsupported = True
                    continue
                if self._kernels.shrinking_budget and not all(j.eager.ok for j in trial.judges):
                    continue  # With nothing to compare with, it is not worth a compilation.
                key = tuple([judge.eager.specs for judge in trial.judges])
                if key not in known:
                    known[key] = plans_for(self._kernels, self._op_spec, trial)
                for plan in known[key][: None if payload < _LANES_ON_BOTH_PLANS else 1]:
                    if supported.admits_outputs(plan[0]):
                        by_plan.setdefault(plan, []).append(trial)
                    else:
                        trial.unsupported = True
            rounds += [(group, outputs, source) for (outputs, source), group in by_plan.items()]
        requests = [
            Request([trial.case for trial in group], outputs, group[0].seconds, epoch)
            for group, outputs, _ in rounds
        ]
        results = self._kernels.run(self._op_spec.schema, requests, FILL)
        self._rounds = [
            (
                [pair for pair in zip(group, answers, strict=True) if pair[1][0] is not SKIPPED],
                outputs,
                source,
            )
            for (group, outputs, source), answers in zip(rounds, results, strict=True)
        ]

    def in_doubt(self) -> set[Judge]:
        return {
            judge
            for answers, _, _ in self._rounds
            for trial, outcomes in answers
            for judge, outcome in zip(trial.judges, outcomes, strict=True)
            if outcome.outputs != judge.eager.outputs and judge.is_in_doubt(outcome)
        }

    def judge(self) -> None:
        for answers, outputs, source in self._rounds:
            is_wrong = False
            for trial, outcomes in answers:
                trial.trace += outcomes[0].trace
                # Proving a value wrong takes dozens of runs, and one payload is enough to show it.
                if is_wrong and all(outcome.ok for outcome in outcomes):
                    trial.is_spared = True
                    continue
                self._record(trial, outcomes, outputs, source)
                is_wrong |= bool(trial.problems) and any(
                    p.symptom.kind == "value" and p.symptom.path == "kernel" for p in trial.problems
                )

    def _run_one(self, trial: Trial, case: Case, outputs: Specs, fill: int) -> Sequence[Outcome]:
        request = Request([case], outputs, trial.seconds)
        return self._kernels.run(self._op_spec.schema, [request], fill)[0][0]

    def _record(
        self, trial: Trial, outcomes: Sequence[Outcome], outputs: Specs, source: PlanSource | None
    ) -> None:
        trial.answered, trial.planned = True, trial.planned or outputs
        for call, (judge, outcome) in enumerate(zip(trial.judges, outcomes, strict=True)):
            trial.unsupported |= outcome.status == "unsupported"
            trial.compared |= outcome.ok and judge.eager.ok
            if judge.is_plainly_right(outcome):
                continue
            for problem in list(self._problems(trial, trial.case, call, judge, outcome, outputs)):
                if len(outcomes) > 1 and problem.symptom.kind in _MAY_BE_STATE:
                    problem = self._blame_state(trial, problem, outputs)
                self._add(trial, replace(problem, planned=outputs, plan=source))

    def _problems(
        self, trial: Trial, case: Case, call: int, judge: Judge, outcome: Outcome, outputs: Specs
    ) -> Iterator[Problem]:
        if self._kernels.runs_on_torch and _is_inherited(trial, judge, outcome):
            return
        is_bounded = case.is_dynamic or bool(case.plan.shapes or judge.fake.least)
        resized = self._kernels.plans_outputs and is_bounded
        yield from judge.kernel_problems(
            outcome, lambda: self._run_one(trial, case, outputs, OTHER_FILL)[call], resized=resized
        )

    def _blame_state(self, trial: Trial, problem: Problem, outputs: Specs) -> Problem:
        """Call it `stateful` if a fresh instance, planned alike, gets the same call right."""
        judge = trial.judges[problem.call]
        bounds = tuple(upper_bounds(trial.case).items())
        alone = trial.case.with_calls(judge.args).with_plan(bounds=bounds)
        if self._kernels.shrinking_budget:  # The other calls decide which sizes are dynamic.
            if not problem.call:
                return problem
            alone = alone.with_calls(judge.args, *trial.case.calls)
        self._kernels.restart()
        outcome = self._run_one(trial, alone, outputs, FILL)[0]
        if not outcome.ok or any(self._problems(trial, alone, 0, judge, outcome, outputs)):
            return problem
        detail = f"call {problem.call + 1} is right on a fresh instance, but here: {problem.detail}"
        symptom = Symptom(trial.case.op, "kernel", "stateful")
        return replace(problem, symptom=symptom, detail=detail)

    @staticmethod
    def _add(trial: Trial, problem: Problem) -> None:
        for at, earlier in enumerate(trial.problems):
            if earlier.symptom == problem.symptom:
                if (
                    earlier.plan != problem.plan
                ):  # Both plans show it, so the plan is not the cause.
                    trial.problems[at] = replace(earlier, plan=None)
                return
        trial.problems.append(problem)


def _excuse_flushed(judge: Judge) -> bool:
    """Excuse the elements that a subnormal can reach. False if it can change more than values."""
    if judge.rule or not judge.eager.ok:
        return True
    masks = reached_by_flushing(judge.arbiter, judge.eager.outputs)
    judge.flushed = masks or ()
    return masks is not None


def _is_inherited(trial: Trial, judge: Judge, outcome: Outcome) -> bool:
    """A kernel that is written in torch ops gets their crashes and missing checks with them."""
    if not outcome.died:
        return bool(judge.rule) and outcome == judge.eager
    return any(
        judge.eager.died or judge.eager is SKIPPED or (not judge.rule and judge.arbiter.wide.died)
        for judge in trial.judges
    )
