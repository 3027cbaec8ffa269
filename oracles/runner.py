"""Runs cases on every path, runs the checks on the outcomes, and returns the verdicts."""

import contextlib
import itertools
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from opwitness.model.case import Args, Case
from opwitness.model.contract_inputs import why_outside
from opwitness.model.effort import FULL, Effort
from opwitness.model.kinds import kind_of
from opwitness.model.outcome import FILL, PAST_LIMITS, SKIPPED, Outcome
from opwitness.model.paths import DECOMPOSITION, EAGER, FAKE, KERNEL, PATHS, ExecutionPath, path_of
from opwitness.model.problem import Problem, Verdict
from opwitness.model.tensor import Spec, Tensor
from opwitness.oracles.checks import out_variants, stateful
from opwitness.oracles.checks.partial_outputs import completed
from opwitness.oracles.executor import Executor, Request
from opwitness.oracles.numerics.allowance import Allowance
from opwitness.oracles.observation import Call
from opwitness.oracles.op_spec import OpSpec
from opwitness.oracles.sandbox import time_limits
from opwitness.oracles.stages import pytorch
from opwitness.oracles.stages.kernel import KernelStage
from opwitness.oracles.stages.round import CaseState, CheckedDerivation, Round, Structure
from opwitness.oracles.targets.pytorch import PyTorchExecutor, has_decomposition
from opwitness.oracles.targets.target import Target

DEFAULT_TIME_LIMIT = 3.0
# A call gets its time limit once more for every so many input elements.
_ELEMENTS_PER_LIMIT = 20_000

new_epoch = itertools.count(1).__next__


class Runner:
    """Owns an executor for each path. Their processes start on demand, also after `close`."""

    def __init__(self, target: Target, time_limit: float = DEFAULT_TIME_LIMIT) -> None:
        self.target = target
        self.time_limit = time_limit
        self._pytorch: dict[ExecutionPath, Executor] = {
            path: PyTorchExecutor(path, target) for path in (EAGER, FAKE, DECOMPOSITION)
        }

    @property
    def executors(self) -> Mapping[ExecutionPath, Executor]:
        """By path: those that any of the target's ops has."""
        kernel = self.target.executor
        return self._executors(kernel) | (self._pytorch if self.target.ops else {})

    def _executors(self, kernel: Executor | None) -> dict[ExecutionPath, Executor]:
        """Those of an op with this kernel, which takes the place of its decomposition."""
        if not kernel:
            return self._pytorch
        return {EAGER: self._pytorch[EAGER], FAKE: self._pytorch[FAKE], KERNEL: kernel}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for executor in self.executors.values():
            executor.close()

    def restart(self, *paths: str) -> None:
        """Give these paths, or else all, a fresh process that earlier cases have not touched."""
        for path, executor in self.executors.items():
            if not paths or path.name in paths:
                executor.restart()

    def effort_for(self, case: Case, path: str = KERNEL.name) -> Effort:
        if case.plan.derived:
            return case.plan.derived[-1].effort
        return FULL if PATHS[path].is_pytorch else self.target.capabilities.effort

    def run(self, op: OpSpec, cases: Sequence[Case], **options: Any) -> list[Verdict]:
        """Check cases that differ only in their payloads, and are equally legal."""
        return self.run_all(op, [cases], **options)[0]

    def run_all(
        self,
        op: OpSpec,
        structures: Sequence[Sequence[Case]],
        *,
        only: str | None = None,
        time_limit: float | None = None,
        epoch: int = 0,
        without_eager: Collection[int] = (),
    ) -> list[list[Verdict]]:
        """`run` for many structures at once, which is twice as quick as one at a time.

        With `only`, the paths that are not needed to judge that one are left out. `time_limit` is
        a shorter one than the runner's. With an epoch from `new_epoch`, verdicts carry what
        instrumented kernels first did in it. Eager does not run the structures at the positions in
        `without_eager`.
        """
        if any(cases[0].plan.separate for cases in structures):
            in_one_process = partial(self._run_in_one_process, op, only)
            return [[stateful.run_in_turn(c, in_one_process) for c in each] for each in structures]
        own, limit = self.target.adopt(op), time_limit or self.time_limit
        states = [self._start(own, cases, limit) for cases in structures]
        for at in without_eager:
            states[at][0].spares_eager = True
        admitted = [kept for each in states if (kept := self._admitted(own, each, only))]
        executors = self._executors(self.target.executor_of(op.schema.op))
        round_ = Round(own, admitted, executors, PATHS[only] if only else None, epoch)
        with np.errstate(all="ignore"):
            with time_limits.without_grace() if time_limit else contextlib.nullcontext():
                self._run_stages(round_)
            for state in round_.states():
                for derivation in state.case.plan.derived:
                    assert isinstance(derivation, CheckedDerivation)
                    derivation.check(state, round_)
                if state.problems:
                    out_variants.drop_inherited(op, state.case, state.problems, self.run)
        return [[state.verdict() for state in each] for each in states]

    def contract_path(self, op: OpSpec) -> ExecutionPath | None:
        """The path that a contract binds: the kernel, or else eager if that is no reference."""
        if self.target.executor_of(op.schema.op):
            return KERNEL
        return EAGER if self.target.adopt(op).is_torch_op else None

    def _admitted(self, op: OpSpec, states: Structure, only: str | None) -> Structure:
        """The cases that are worth running. The others are marked."""
        executor = self.executors.get(PATHS[only]) if only else None
        # Most of a shrinker's edits break a limit on sizes, and eager need not answer those.
        if executor and executor.supported(op.schema.op).is_past_limits(states[0].case):
            for state in states:
                state.unsupported = True
            return []
        if not (op.contract and op.contract.limits_inputs):
            return states
        for state in states:
            state.excluded = why_outside(op.contract, op.schema, state.case)
        return [state for state in states if not state.excluded]

    def _run_in_one_process(
        self, op: OpSpec, only: str | None, cases: Sequence[Case]
    ) -> list[Verdict]:
        self.restart(*filter(None, [only]))
        return [self.run(op, [case], only=only)[0] for case in cases]

    def _start(self, op: OpSpec, cases: Sequence[Case], time_limit: float) -> Structure:
        seconds, eager = _seconds_for(cases[0], time_limit), self.executors[EAGER]
        rules = op.broken_rules(cases[0])  # They hold for every payload alike.

        def run_eager(op: OpSpec, args: Args, fill: int) -> Outcome:
            return eager.run_one(op, seconds, args, fill)

        path = self.contract_path(op) if op.contract else None

        def calls_of(case: Case) -> list[Call]:
            allowance = Allowance(op.contract, {}) if op.contract else None
            return [
                Call(op, at, case.calls[at], rule, run_eager, path, allowance)
                for at, rule in enumerate(rules)
            ]

        return [CaseState(case, calls_of(case), seconds) for case in cases]

    def _run_stages(self, round_: Round) -> None:
        tests = partial(self.target.tests, round_.op.schema.op)
        pytorch.run_eager_and_fake(round_, tests_fake=tests(FAKE.name))
        within_limits = [
            s for s in round_.structures if all(c.eager != PAST_LIMITS for c in s[0].calls)
        ]
        round_ = round_._replace(structures=within_limits)
        pytorch.check_eager_and_fake(round_)
        has_kernel = round_.main_path is KERNEL
        is_wanted = not has_kernel or tests(EAGER.name)
        tests_eager = round_.only is EAGER or (round_.only is None and is_wanted)
        if tests_eager:
            round_.run_reference(lambda call: call.eager.ok and not call.rule)
        if round_.judges(KERNEL):
            KernelStage(round_).run()
        if round_.judges(DECOMPOSITION) and has_decomposition(round_.op):
            pytorch.check_decomposition(round_)
        if round_.judges(EAGER):
            pytorch.check_eager_values(round_, is_under_test=tests_eager)
        if not has_kernel:
            pytorch.count_eager_as_tested(round_)
        pytorch.check_compared(round_)

    def outcome_like(self, op: OpSpec, case: Case, like: Problem, fill: int = FILL) -> Outcome:
        """What the path that showed a problem gives for a similar case of one call."""
        executor = self.executors[path_of(like.symptom)]
        if not executor.can_express(case):
            return SKIPPED
        request = Request([case], like.planned, _seconds_for(case, self.time_limit), fill)
        outcome = executor.run(own := self.target.adopt(op), [request])[0][0][0]
        if own.contract and own.contract.outputs and like.symptom.is_in_kernel:
            return completed(own, outcome, self.answer(own, case.first_call))
        return outcome

    def outcomes(self, op: OpSpec, case: Case, problem: Problem) -> dict[str, Outcome]:
        """What each path gives for the call that shows a problem, to be set side by side."""
        own, args, path = self.target.adopt(op), case.calls[problem.call], path_of(problem.symptom)
        request = Request([case], problem.planned, _seconds_for(case, self.time_limit))
        found = {FAKE.name: self.executors[FAKE].run(own, [request])[0][0][problem.call]}
        if own.is_torch_op or not op.broken_rule(args):
            found[EAGER.name] = self.executors[EAGER].run_one(own, request.seconds, args)
        if path in (KERNEL, DECOMPOSITION):
            if not (executor := self.executors[path]).capabilities.compiles:
                executor.restart()
            found[path.name] = executor.run(own, [request])[0][0][problem.call]
        elif kind_of(problem.symptom).depends_on_payload:
            wide = own.reference_rules.call(own.reference_rules.translate(args))
            found["reference"] = self.executors[EAGER].run_one(
                own.reference_op, request.seconds, wide
            )
        return found

    def answer(self, op: OpSpec, args: Args) -> Outcome:
        """What eager does with a call."""
        return self.executors[EAGER].run_one(op, self.time_limit, args)

    def kernel_verdict(self, op: OpSpec, args: Args) -> Verdict:
        """The verdict on the kernel alone. It is empty if the target has none that is quick."""
        if (
            not (self.target.executor_of(op.schema.op) and self.target.has(op))
            or not self.target.capabilities.effort.samples
        ):
            return Verdict()
        return self.run(op, [Case(op.schema.op, (args,))], only=KERNEL.name)[0]

    def results_of(self, op: OpSpec, args: Args) -> tuple[Spec, ...]:
        """What eager returns for a call; nothing if it gives no answer."""
        return self.answer(op, args).specs

    def agrees(self, op: OpSpec, args: Args, outputs: Sequence[Tensor], output: int) -> bool:
        """Whether `args` is a legal call, and one of `outputs` is a right answer to it."""
        (call,) = self._start(op, [Case(op.schema.op, (args,))], self.time_limit)[0].calls
        if call.rule:
            return False
        call.eager = call.run_eager(op, args, FILL)
        right = call.eager.outputs
        if len(right) != len(outputs) or right[output].shape != outputs[output].shape:
            return False
        with np.errstate(all="ignore"):
            return call.reference.check(outputs, output) is None


def _seconds_for(case: Case, time_limit: float) -> float:
    """The calls of a sequence are timed together."""
    return time_limit * (len(case.calls) + case.elements / _ELEMENTS_PER_LIMIT)
