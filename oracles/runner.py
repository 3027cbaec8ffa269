"""Runs cases on every path and gathers the judge's verdicts."""

import contextlib
import itertools
from collections.abc import Sequence
from functools import partial
from types import TracebackType

import numpy as np

from opwitness.fuzz.derived.huge.check import HugeCall
from opwitness.model.case import Args, Case
from opwitness.model.outcome import FILL, SKIPPED, Outcome
from opwitness.model.problem import Problem, Verdict
from opwitness.model.tensor import Spec, Tensor
from opwitness.oracles.checks.stateful import run_in_turn
from opwitness.oracles.executor import Request
from opwitness.oracles.numerics.reference import Reference
from opwitness.oracles.op_spec import OpSpec, Variant
from opwitness.oracles.sandbox import process, time_limits
from opwitness.oracles.stages.pytorch import Hearing, seconds_for
from opwitness.oracles.stages.trial import Trial
from opwitness.oracles.targets.pytorch import TorchPaths
from opwitness.oracles.targets.target import Target

DEFAULT_TIME_LIMIT = 3.0

new_epoch = itertools.count(1).__next__


class Runner:
    """Owns the processes in which cases run. They start on demand, also after `close`."""

    def __init__(self, target: Target, time_limit: float = DEFAULT_TIME_LIMIT) -> None:
        self.target = target
        self.time_limit = time_limit
        self._torch = TorchPaths(target.user_code, serves_kernels=target.executor is not None)

    def __enter__(self) -> "Runner":
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self.close()

    def close(self) -> None:
        self._torch.close()
        if self.target.executor:
            self.target.executor.close()

    def restart(self, path: str) -> None:
        """Give a path a fresh process, free of what earlier cases did to its memory and state."""
        if path == "kernel" and self.target.executor:
            self.target.executor.restart()
        else:
            self._torch.restart(path)

    def take_leaks(self) -> dict[str, int]:
        """By path: the bytes that calls had kept in processes replaced since the last take."""
        return process.take_leaks()

    def run(
        self,
        op_spec: OpSpec,
        cases: Sequence[Case],
        *,
        only: str | None = None,
        time_limit: float | None = None,
    ) -> list[Verdict]:
        """Judge cases that differ in nothing but their payloads, and are equally legal.

        With `only`, paths that are not needed to judge that one are left out.
        """
        return self.run_all(op_spec, [cases], only=only, time_limit=time_limit)[0]

    def run_all(
        self,
        op_spec: OpSpec,
        structures: Sequence[Sequence[Case]],
        *,
        only: str | None = None,
        time_limit: float | None = None,
        epoch: int = 0,
    ) -> list[list[Verdict]]:
        """`examine` for many structures at once, which is twice as quick as one at a time.

        With an epoch from `new_epoch`, verdicts carry what instrumented kernels first did in it.
        """
        if any(cases[0].plan.separate for cases in structures):
            return [[run_in_turn(self, op_spec, case, only) for case in c] for c in structures]
        own = self.target.adopt(op_spec)
        hearing = Hearing(own, self._torch, self.target, only, epoch)
        with np.errstate(all="ignore"):
            with time_limits.hasty() if time_limit else contextlib.nullcontext():
                trials = hearing.hold(structures, time_limit or self.time_limit)
            for trial in itertools.chain(*(each for each in trials if each[0].case.plan.huge)):
                with time_limits.hasty():  # A huge call's limits are set by its rehearsal.
                    HugeCall(trial, own, self._torch, self.target).hold(only)
        if op_spec.variant:
            for each in trials:
                self._excuse_inherited(op_spec.variant, each)
        return [[trial.verdict() for trial in each] for each in trials]

    def _excuse_inherited(self, variant: Variant, trials: Sequence[Trial]) -> None:
        """In PyTorch, a variant is blamed only for what its functional form gets right."""
        for trial in trials:
            paths = {problem.symptom.path for problem in trial.problems} - {"kernel"}
            if paths:
                calls = tuple(map(variant.call, trial.case.calls))
                case = Case(variant.functional.schema.op, calls, trial.case.plan)
                verdicts = [self.run(variant.functional, [case], only=path)[0] for path in paths]
                shown = {_kind_of(problem) for each in verdicts for problem in each.problems}
                trial.problems = [p for p in trial.problems if _kind_of(p) not in shown]

    def observe(self, op_spec: OpSpec, case: Case, like: Problem, fill: int = FILL) -> Outcome:
        """What the path that showed a problem gives for a similar case of one call."""
        path, kernels = like.symptom.path, self.target.executor
        seconds = seconds_for(case, self.time_limit)
        if path == "kernel" and kernels:
            if not kernels.can_express(case):
                return SKIPPED
            request = Request([case], like.planned, seconds)
            return kernels.run(op_spec.schema, [request], fill)[0][0][0]
        return self._torch.run_one(path, self.target.adopt(op_spec), seconds, fill, case.first_call)

    def outcomes(self, op_spec: OpSpec, case: Case, problem: Problem) -> dict[str, Outcome]:
        """What each path gives for the call that shows a problem, to be set side by side."""
        own, args = self.target.adopt(op_spec), case.calls[problem.call]
        seconds = seconds_for(case, self.time_limit)
        calls = [([case.calls], seconds)]
        found = {
            "fake": self._torch.run("fake", own, calls, inference=case.plan.inference)[0][0][
                problem.call
            ]
        }
        if own.is_torch_op or not op_spec.broken_rule(args):
            found["eager"] = self._torch.run_one("eager", own, seconds, FILL, args)
        if problem.symptom.path == "decomposition":
            found["decomposition"] = self._torch.run_one("decomposition", own, seconds, FILL, args)
        elif problem.symptom.path == "kernel" and (kernels := self.target.executor):
            if not self.target.is_lowered:
                kernels.restart()
            request = Request([case], problem.planned, seconds)
            found["kernel"] = kernels.run(own.schema, [request], FILL)[0][0][problem.call]
        elif problem.symptom.kind == "value":
            wide = own.reference_op.reference_call(own.variant.call(args) if own.variant else args)
            found["reference"] = self._torch.run_one("eager", own.reference_op, seconds, FILL, wide)
        return found

    def results_of(self, op_spec: OpSpec, args: Args) -> tuple[Spec, ...]:
        """What eager returns for a call; nothing if it gives no answer."""
        return self._torch.run_one("eager", op_spec, self.time_limit, FILL, args).specs

    def agrees(self, op_spec: OpSpec, args: Args, outputs: Sequence[Tensor], output: int) -> bool:
        """Whether `args` is a legal call, and one of `outputs` is a right answer to it."""
        if op_spec.broken_rule(args):
            return False
        run = partial(self._torch.run_one, "eager", op_spec.reference_op, self.time_limit, FILL)
        eager = self._torch.run_one("eager", op_spec, self.time_limit, FILL, args)
        if (
            len(eager.outputs) != len(outputs)
            or eager.outputs[output].shape != outputs[output].shape
        ):
            return False
        with np.errstate(all="ignore"):
            return (
                Reference(op_spec.reference_rules, args, eager, run).check(outputs, output) is None
            )


def _kind_of(problem: Problem) -> tuple[str, str]:
    return problem.symptom.path, problem.symptom.kind
