"""Runs a call again past 2^31 elements, and judges the last rows by the small call's answer."""

import time
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from msgspec.structs import replace

from opwitness.model import huge
from opwitness.model.case import Args, Huge, map_tensors, tensors_in
from opwitness.model.dtypes import DTYPES, is_float
from opwitness.model.limits import HUGE_TAIL, HUGE_TIME_FACTOR
from opwitness.model.outcome import FILL, OTHER_FILL, OUT_OF_MEMORY, Outcome
from opwitness.model.problem import Assertion, Problem, Symptom
from opwitness.model.tensor import Spec, Tensor
from opwitness.oracles.executor import Request
from opwitness.oracles.observation import Rerun
from opwitness.oracles.op_spec import OpSpec
from opwitness.oracles.stages.trial import Trial
from opwitness.oracles.targets.pytorch import TorchPaths
from opwitness.oracles.targets.target import Target

# An even factor and a prime, so that no period in the op's options passes for no effect.
_TRIAL_FACTORS = (2, 61)
_REHEARSAL_DIVISOR = 32
# A call hangs if it takes this many times what its rehearsal predicts.
_HANG_MARGIN = 5


class HugeCall:
    def __init__(
        self, trial: Trial, op_spec: OpSpec, torch_paths: TorchPaths, target: Target
    ) -> None:
        """`trial` is of the small call, and has been held."""
        assert trial.case.plan.huge
        self._trial, self._judge, self._args = trial, trial.judges[0], trial.case.first_call
        self._plan: Huge = trial.case.plan.huge
        self._op_spec, self._torch, self._kernels = op_spec, torch_paths, target.executor
        self._path = "kernel" if target.executor else "eager"
        self._patience = trial.seconds * HUGE_TIME_FACTOR
        self._can_run = target.takes_huge_tensors and not op_spec.schema.written

    def hold(self, only: str | None) -> None:
        """Whatever the small call shows is reported as its own, so a finding needs the size."""
        trial, small = self._trial, self._trial.case.with_plan(huge=None)
        trial.problems = [replace(p, instead=p.instead or small) for p in trial.problems]
        is_wrong = any(problem.symptom.path == self._path for problem in trial.problems)
        if is_wrong or self._judge.rule or not trial.compared or only not in (None, self._path):
            return
        trial.compared = self._can_run and self._compare()
        trial.unsupported = not trial.compared

    def _compare(self) -> bool:
        if huge.unfit(self._args, self._plan) or (grows := self._growing_outputs()) is None:
            return False
        results = self._judge.eager.specs
        sizes = [t.numel for label, t in tensors_in(self._args) if label in self._plan.padded]
        sizes += [spec.numel for spec, does in zip(results, grows, strict=True) if does]
        times = huge.times_for(sizes)
        args, outputs = huge.padded(self._args, self._plan, times), _specs(results, grows, times)
        if args is None or max(sizes) > HUGE_TAIL or _bytes_of(outputs) > huge.memory_for(args):
            return False
        if not self._fake_agrees(args, grows, times):
            return False
        run = partial(self._run, args, outputs, self._patience)
        outcome = self._run(args, outputs, self._trial.seconds, FILL)
        is_overdue = False
        if outcome.status == "hang" and (predicted := self._predicted_seconds(grows, times)):
            allowed = predicted * _HANG_MARGIN
            if allowed > self._trial.seconds:
                outcome = self._run(args, outputs, min(allowed, self._patience), FILL)
            is_overdue = outcome.status == "hang" and allowed <= self._patience
        if is_overdue:
            rehearsal = f"a call of 1/{_REHEARSAL_DIVISOR} the size predicts far less"
            outcome = replace(outcome, message=f"{outcome.message}, though {rehearsal}")
        elif _is_beyond_it(outcome):
            return False
        problems = self._problems(outcome, outputs, partial(run, OTHER_FILL))
        self._trial.problems += [replace(each, planned=outputs, times=times) for each in problems]
        return True

    def _growing_outputs(self) -> list[bool] | None:
        """Which outputs gain rows. `None` if zeros in front change the rest, as in a mean.

        The call's own values may hide that by being extreme, so ordinary ones are tried too.
        """
        answers = set()
        for args in (self._args, map_tensors(self._args, _ordinary_values)):
            small = self._exact(args)
            for times in _TRIAL_FACTORS:
                larger = huge.padded(args, self._plan, times)
                if not small or not larger or len(got := self._exact(larger)) != len(small):
                    return None
                pairs = list(zip(got, small, strict=True))
                if not all(_ends_with(whole, part, times) for whole, part in pairs):
                    return None
                answers.add(tuple(whole.shape != part.shape for whole, part in pairs))
        is_known = len(answers) == 1 and len(small) == len(self._judge.eager.outputs)
        return list(answers.pop()) if is_known else None

    def _exact(self, args: Args) -> Sequence[Tensor]:
        if self._op_spec.broken_rule(args):
            return ()
        return self._judge.arbiter.run(self._op_spec.reference_op.reference_call(args)).outputs

    def _fake_agrees(self, args: Args, grows: Sequence[bool], times: int) -> bool:
        """An output may stop growing at a size that eager was not shown, as a slice does."""
        fake = partial(self._torch.run_one, "fake", self._op_spec, self._trial.seconds, FILL)
        small = fake(self._args)
        if small.least is not None or len(small.outputs) != len(grows):
            return False
        expected = [spec.shape for spec in _specs(small.specs, grows, times)]
        return expected == [spec.shape for spec in fake(args).specs]

    def _predicted_seconds(self, grows: Sequence[bool], times: int) -> float | None:
        """From a part of the call. `None` unless that finishes in its part of the time."""
        fewer = times // _REHEARSAL_DIVISOR
        args = huge.padded(self._args, self._plan, fewer)
        assert args
        outputs = _specs(self._judge.eager.specs, grows, fewer)
        durations = []
        for _ in range(2):  # The first also pays for a new process, after the one that hung.
            start = time.monotonic()
            if not self._run(args, outputs, self._patience / _REHEARSAL_DIVISOR, FILL).ok:
                return None
            durations.append(time.monotonic() - start)
        return min(durations) * _REHEARSAL_DIVISOR

    def _run(self, args: Args, outputs: Sequence[Spec], seconds: float, fill: int) -> Outcome:
        if not self._kernels:
            return self._torch.run_one("eager", self._op_spec, seconds, fill, args)
        request = Request([self._trial.case.with_calls(args)], outputs, seconds)
        return self._kernels.run(self._op_spec.schema, [request], fill)[0][0][0]

    def _problems(
        self, outcome: Outcome, outputs: Sequence[Spec], rerun: Rerun
    ) -> Iterator[Problem]:
        schema = self._op_spec.schema
        for output, (got, right) in enumerate(zip(outcome.outputs, outputs, strict=False)):
            if got.shape != right.shape:
                check = Assertion(
                    "shape", [*got.shape], [[*right.shape]], output=output, is_stated=True
                )
                detail = f"output {output} has shape {check.got}; expected {check.expected[0]}"
                yield Problem(Symptom(schema.op, self._path, "shape", output), detail, check)
                return
        last_rows = self._last_rows(outcome)
        for problem in self._judge.content_problems(
            self._path, last_rows, lambda: self._last_rows(rerun())
        ):
            at = problem.assertion.output
            yield problem if at is None else self._in_the_whole(problem, outputs[at])

    def _last_rows(self, outcome: Outcome) -> Outcome:
        """As if it were the small call's. The dtypes were judged on that."""
        pairs = zip(outcome.outputs, self._judge.eager.outputs, strict=False)
        parts = [huge.last_part(got, e.spec) if got.dtype == e.dtype else e for got, e in pairs]
        return replace(outcome, outputs=tuple(parts), mutated=None)

    def _in_the_whole(self, problem: Problem, whole: Spec) -> Problem:
        check = replace(problem.assertion, is_stated=True)
        part = self._judge.eager.outputs[check.output or 0]
        if whole.shape == part.shape:
            return replace(problem, assertion=check)
        element = (check.element[0] + whole.shape[0] - part.shape[0], *check.element[1:])
        position = check.position + (whole.numel - part.numel) * (1 + check.of_parts)
        detail = problem.detail.replace(f"at {[*check.element]}", f"at {[*element]}", 1)
        return replace(
            problem, detail=detail, assertion=replace(check, element=element, position=position)
        )


def _specs(small: Sequence[Spec], grows: Sequence[bool], times: int) -> tuple[Spec, ...]:
    return tuple(
        huge.grown(spec, times) if does and spec.shape else Spec.contiguous(spec.dtype, spec.shape)
        for spec, does in zip(small, grows, strict=True)
    )


def _ordinary_values(label: str, tensor: Tensor) -> Tensor:
    if not is_float(tensor.dtype):
        return tensor
    return Tensor.laid_out(tensor.spec, np.random.default_rng(0).uniform(0.5, 2, tensor.numel))


def _ends_with(whole: Tensor, part: Tensor, times: int) -> bool:
    is_grown = part.ndim > 0 and whole.shape == huge.grown(part.spec, times).shape
    if whole.dtype != part.dtype or not (is_grown or whole.shape == part.shape):
        return False
    end = huge.last_part(whole, part.spec)
    if not is_float(part.dtype):
        return end.data == part.data
    return bool(np.allclose(end.numbers(), part.numbers(), rtol=1e-14, atol=0, equal_nan=True))


def _bytes_of(outputs: Sequence[Spec]) -> int:
    return sum(spec.numel * DTYPES[spec.dtype].size for spec in outputs)


def _is_beyond_it(outcome: Outcome) -> bool:
    """A kernel may refuse such a size, or need more time or memory than there is."""
    was_stopped = outcome.site == OUT_OF_MEMORY.site or "SIGKILL" in outcome.message
    return was_stopped or outcome.status not in ("ok", "memory", "crash")
