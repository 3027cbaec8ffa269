"""Takes many cases through the paths, one path at a time."""

from collections.abc import Callable, Sequence
from functools import partial

from opwitness.model.case import Args, Case, Inference, Plan, planning_args
from opwitness.model.outcome import FILL, OTHER_FILL, PAST_LIMITS, SKIPPED, Outcome
from opwitness.oracles.checks import out_variants
from opwitness.oracles.checks.unjudged import why_unjudged
from opwitness.oracles.executor import Executor
from opwitness.oracles.observation import Judge
from opwitness.oracles.op_spec import OpSpec
from opwitness.oracles.planning import allocation
from opwitness.oracles.stages.kernel import KernelRounds
from opwitness.oracles.stages.trial import Trial
from opwitness.oracles.targets.pytorch import TorchPaths, has_decomposition
from opwitness.oracles.targets.target import Target

# A call gets its time limit once more for every so many input elements.
_ELEMENTS_PER_LIMIT = 20_000
# A decomposition runs as Python, and costs twenty times what eager does.
_DECOMPOSED_LANES = 4
# Each costs a round trip of its own, and most structures are contiguous anyway.
_REPACKED_LANES = 2
# Where eager is not under test, its values are judged in this many of those that float64 settled.
_CHECKED_LANES = 3
_ILLEGAL_CALLS_PER_NOTE = 5


def seconds_for(case: Case, time_limit: float) -> float:
    """The calls of a sequence are timed together."""
    return time_limit * (len(case.calls) + case.elements / _ELEMENTS_PER_LIMIT)


def _why_unjudged(trial: Trial) -> str | None:
    """A sequence is judged if any of its calls is."""
    if not trial.compared or any(judge.rule for judge in trial.judges):
        return None
    if any(p.symptom.kind == "value" and p.symptom.path == "kernel" for p in trial.problems):
        return None
    reason = None
    for judge in trial.judges:
        if judge.eager.ok and not (reason := why_unjudged(judge)):
            break
    return reason


class Hearing:
    def __init__(
        self,
        op_spec: OpSpec,
        torch_paths: TorchPaths,
        target: Target,
        only: str | None,
        epoch: int,
    ) -> None:
        self._op_spec = op_spec
        self._torch = torch_paths
        self._target = target
        self._only = only
        self._epoch = epoch

    def hold(self, batches: Sequence[Sequence[Case]], time_limit: float) -> list[list[Trial]]:
        opened = [self._open(cases, time_limit) for cases in batches]
        self._run_functional(opened)
        self._run_torch(opened)
        structures = [
            trials for trials in opened if all(j.eager != PAST_LIMITS for j in trials[0].judges)
        ]
        for trials in structures:
            self._judge_torch(trials)
        kernels = self._target.executor
        # A kernel that eager disagrees with calls for float64; eager under test needs it anyway.
        is_wanted = not kernels or self._target.tests(self._op_spec.schema.op, "eager")
        insist = self._only == "eager" or (self._only is None and is_wanted)
        if insist:
            self._run_float64(structures, lambda judge: judge.eager.ok and not judge.rule)
        if kernels and self._only in (None, "kernel"):
            self._judge_kernel(kernels, structures)
        if not kernels and self._only in (None, "decomposition"):
            self._judge_decomposition(structures)
        for trials in structures:
            if self._only in (None, "eager"):
                self._judge_eager_values(trials, insist)
            for trial in () if kernels else trials:
                trial.compared = all(judge.eager.ok for judge in trial.judges)
                trial.answered = trial.judges[0].eager is not SKIPPED
                trial.unsupported = trial.judges[0].eager.status == "unsupported"
            for trial in trials:
                trial.unjudged = _why_unjudged(trial)
        return opened

    def _open(self, cases: Sequence[Case], time_limit: float) -> list[Trial]:
        seconds = seconds_for(cases[0], time_limit)
        op_spec = self._op_spec
        run = partial(self._torch.run_one, "eager", op_spec.reference_op, seconds, FILL)
        itself = partial(self._torch.run_one, "eager", op_spec, seconds)
        rules = list(enumerate(op_spec.broken_rules(cases[0])))
        return [
            Trial(
                case,
                [Judge(op_spec, at, case.calls[at], rule, run, itself) for at, rule in rules],
                seconds,
            )
            for case in cases
        ]

    def _run_functional(self, structures: list[list[Trial]]) -> None:
        """Whether a variant's destinations are legal depends on what the results are."""
        variant = self._op_spec.variant
        if not variant:
            return
        batches = [
            ([tuple(map(variant.call, trial.case.calls)) for trial in each], each[0].seconds)
            for each in structures
        ]
        results = self._torch.run("eager", variant.functional, batches)
        for trials, answers in zip(structures, results, strict=True):
            for trial, outcomes in zip(trials, answers, strict=True):
                for judge, outcome in zip(trial.judges, outcomes, strict=True):
                    judge.delivered = out_variants.delivered(variant, judge.args, outcome)
                    judge.rule = judge.rule or out_variants.broken_rule(
                        variant, judge.args, outcome
                    )

    def _run_torch(self, structures: list[list[Trial]]) -> None:
        if not self._op_spec.is_torch_op:
            # Our own references are not under test, so need not face illegal calls.
            structures = [each for each in structures if not all(j.rule for j in each[0].judges)]
        # Fake sees no values, so one call serves every payload.
        by_inference: dict[Inference | None, list[list[Trial]]] = {}
        for trials in filter(self._needs_fake, structures):
            by_inference.setdefault(trials[0].case.plan.inference, []).append(trials)
        firsts = {
            inference: [([trials[0].case.calls], trials[0].seconds) for trials in alike]
            for inference, alike in by_inference.items()
        }
        for inference in list(firsts)[:1]:
            self._torch.start_fake(self._op_spec, firsts[inference], inference)
        batches = [([trial.case.calls for trial in each], each[0].seconds) for each in structures]
        eagers = self._torch.run("eager", self._op_spec, batches)
        for inference, alike in by_inference.items():
            fakes = self._torch.run("fake", self._op_spec, firsts[inference], inference=inference)
            for trials, (outcomes,) in zip(alike, fakes, strict=True):
                for trial in trials:
                    for judge, outcome in zip(trial.judges, outcomes, strict=True):
                        judge.fake = outcome
        for trials, answers in zip(structures, eagers, strict=True):
            for trial, outcomes in zip(trials, answers, strict=True):
                for judge, outcome in zip(trial.judges, outcomes, strict=True):
                    judge.hear_eager(outcome)

    def _needs_fake(self, trials: list[Trial]) -> bool:
        """On an illegal call that the record plans, fake adds only a note, so a search samples."""
        if self._only in ("eager", "decomposition"):
            return False
        op_spec, first = self._op_spec, trials[0]
        if not (self._epoch and op_spec.plan_illegal and all(j.rule for j in first.judges)):
            return True
        is_sampled = first.case.elements % _ILLEGAL_CALLS_PER_NOTE == 0
        return is_sampled or self._target.tests(op_spec.schema.op, "fake")

    def _judge_torch(self, trials: list[Trial]) -> None:
        """One payload of a structure is enough to show what is wrong with eager or fake."""
        judged_fake_against = set()
        is_eager_wrong = False
        for trial in trials:
            for call, judge in enumerate(trial.judges):
                if judge.rule and not self._op_spec.is_torch_op:
                    continue
                if (not is_eager_wrong or judge.eager.died) and not judge.is_eager_plainly_sound():
                    refill = partial(self._runner("eager", trial.seconds, OTHER_FILL), judge.args)
                    trial.problems += judge.eager_problems(refill)
                if (metadata := (call, judge.eager.specs)) not in judged_fake_against:
                    judged_fake_against.add(metadata)
                    trial.problems += judge.fake_problems()
            if trial.problems:
                is_eager_wrong |= any(p.symptom.path == "eager" for p in trial.problems)

    def _run_float64(self, structures: list[list[Trial]], wanted: Callable[[Judge], bool]) -> None:
        groups = [
            (arbiters, trials[0].seconds)
            for trials in structures
            if (arbiters := [j.arbiter for trial in trials for j in trial.judges if wanted(j)])
        ]
        batches = [([(each.wide_args,) for each in group], seconds) for group, seconds in groups]
        results = self._torch.run("eager", self._op_spec.reference_op, batches)
        for (group, _), answers in zip(groups, results, strict=True):
            for arbiter, (outcome,) in zip(group, answers, strict=True):
                arbiter.remember(arbiter.wide_args, outcome)

    def _judge_kernel(self, kernels: Executor, structures: list[list[Trial]]) -> None:
        for trials in structures:
            if kernels.plans_outputs and trials[0].case.plan != Plan():
                self._read_plan(trials)
        rounds = KernelRounds(kernels, self._op_spec)
        rounds.run(structures, self._epoch)
        self._run_float64(structures, rounds.in_doubt().__contains__)
        rounds.judge()

    def _read_plan(self, trials: list[Trial]) -> None:
        first = trials[0]
        at_bounds = SKIPPED
        if first.case.plan.bounds:
            at_bounds = self._runner("fake", first.seconds, FILL)(planning_args(first.case))
        for trial in trials:
            trial.at_bounds = at_bounds.specs
            for judge in trial.judges:
                references = [each.specs for each in (judge.eager, judge.fake) if each.ok]
                judge.rule = judge.rule or allocation.broken_by_plan(
                    first.case.plan, references, may_cast=self._op_spec.may_cast_output
                )

    def _judge_eager_values(self, trials: list[Trial], insist: bool) -> None:
        if not insist:
            consulted = [each for each in trials if each.problems or each.has_consulted_float64]
            trials = consulted[:_CHECKED_LANES]
        for payload, trial in enumerate(trials):
            if any(
                p.symptom.kind == "unwritten" and p.symptom.path == "eager" for p in trial.problems
            ):
                return  # The values are wrong for that reason.
            problems = [
                p
                for judge in trial.judges
                for p in judge.arbiter_problems(
                    insist=insist, repack=insist and payload < _REPACKED_LANES
                )
            ]
            trial.problems += problems
            if problems:  # One payload of a structure is enough to show it.
                return

    def _judge_decomposition(self, structures: list[list[Trial]]) -> None:
        if not has_decomposition(self._op_spec):
            return
        # It is made of eager ops, and would inherit a crash.
        groups = [
            trials[:_DECOMPOSED_LANES]
            for trials in structures
            if not any(judge.eager.died for trial in trials for judge in trial.judges)
        ]
        batches = [([trial.case.calls for trial in group], group[0].seconds) for group in groups]
        results = self._torch.run("decomposition", self._op_spec, batches)
        for group, answers in zip(groups, results, strict=True):
            refill = self._runner("decomposition", group[0].seconds, OTHER_FILL)
            for trial, outcomes in zip(group, answers, strict=True):
                for judge, outcome in zip(trial.judges, outcomes, strict=True):
                    trial.problems += judge.decomposition_problems(
                        outcome, partial(refill, judge.args)
                    )

    def _runner(self, path: str, seconds: float, fill: int) -> Callable[[Args], Outcome]:
        return partial(self._torch.run_one, path, self._op_spec, seconds, fill)
