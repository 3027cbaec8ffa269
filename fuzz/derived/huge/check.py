"""Reruns a call past 2^31 elements, and judges the last rows by the small call's answer."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import starmap
from math import prod

import numpy as np
from msgspec.structs import replace

from opwitness.fuzz.derived.huge import growing
from opwitness.model.case import Args, map_tensors
from opwitness.model.contract_inputs import why_outside
from opwitness.model.dtypes import DTYPES, is_float
from opwitness.model.kinds import SHAPE
from opwitness.model.limits import TAIL_ELEMENTS
from opwitness.model.outcome import FILL, OUT_OF_MEMORY, Outcome
from opwitness.model.paths import FAKE, ExecutionPath
from opwitness.model.problem import Problem
from opwitness.model.tensor import Spec, Tensor, last_part
from opwitness.oracles.checks import conduct, metadata, unwritten, values
from opwitness.oracles.checks.partial_outputs import completed
from opwitness.oracles.executor import Executor, Request
from opwitness.oracles.observation import Observation
from opwitness.oracles.stages.round import CaseState
from opwitness.system.memory import free_memory

TIME_FACTOR = 20
_MOST_MEMORY = 10 << 30
# An even factor and a prime, so that no period in the op's options passes for no effect.
_TRIAL_FACTORS = (2, 61)
_REHEARSAL_DIVISOR = 32
# A call hangs if it takes this many times what its rehearsal predicts.
_HANG_MARGIN = 5

Grow = Callable[[Args, int], Args | None]  # Gives a call so many times as many rows.
# The rows that each output gains when the padded inputs gain their own rows once more. That is
# fewer than it has if it also holds the rows of other inputs, as when a list is joined.
Gains = tuple[int, ...]


class HugeCheck:
    """Checks the grown form of a small call that has passed on `path`."""

    def __init__(
        self,
        executors: Mapping[ExecutionPath, Executor],
        path: ExecutionPath,
        small: CaseState,
        grow: Grow,
    ) -> None:
        self._executors, self._path, self._small, self._grow = executors, path, small, grow
        self._call = small.calls[0]
        self._patience = small.seconds * TIME_FACTOR
        # The rest of what is free is for ASan's shadow, and because memory is sampled late.
        self._memory = min(_MOST_MEMORY, free_memory() * 2 // 3)

    def problems(self, padded: Sequence[Tensor]) -> list[Problem] | None:
        """The grown call's problems, or `None` if it cannot be judged. `padded` are what grows."""
        if (gains := self._gains()) is None:
            return None
        results, seconds = self._call.eager.specs, self._small.seconds
        sizes = [tensor.numel for tensor in padded]
        grown = [(spec, gain) for spec, gain in zip(results, gains, strict=True) if gain]
        times = growing.times_for(sizes + [prod(spec.shape[1:]) * gain for spec, gain in grown])
        sizes += [spec.numel for spec, _ in grown]
        args, outputs = self._grow(self._call.args, times), _specs(results, gains, times)
        if args is None or max(sizes) > TAIL_ELEMENTS or _bytes_of(outputs) > self._memory:
            return None
        if not (self._is_taken(args) and self._fake_agrees(args, gains, times)):
            return None
        outcome, is_overdue = self._run(args, outputs, seconds, FILL), False
        if outcome.status == "hang" and (predicted := self._predicted_seconds(gains, times)):
            allowed = predicted * _HANG_MARGIN
            if allowed > seconds:
                outcome = self._run(args, outputs, min(allowed, self._patience), FILL)
            is_overdue = outcome.status == "hang" and allowed <= self._patience
        if is_overdue:
            rehearsal = f"a call of 1/{_REHEARSAL_DIVISOR} the size predicts far less"
            outcome = replace(outcome, message=f"{outcome.message}, though {rehearsal}")
        elif _is_beyond_it(outcome):
            return None
        problems = self._problems(
            outcome, outputs, partial(self._run, args, outputs, self._patience)
        )
        return [replace(each, planned=outputs, scale=times) for each in problems]

    def _is_taken(self, args: Args) -> bool:
        """Whether the grown call keeps the kernel's limits, and its zeros are in any range."""
        op, case = self._call.op, self._small.case.with_calls(args)
        if self._executors[self._path].supported(case.op).is_past_limits(case):
            return False
        return not (op.contract and why_outside(op.contract, op.schema, case))

    def _gains(self) -> Gains | None:
        """The outputs' gains. `None` if zeros in front change the rest, as in a mean.

        The call's own values may hide that by being extreme, so ordinary ones are tried too.
        """
        answers = set()
        for args in (self._call.args, map_tensors(self._call.args, _ordinary_values)):
            small = self._exact(args)
            for times in _TRIAL_FACTORS:
                larger = self._grow(args, times)
                if not small or not larger or len(got := self._exact(larger)) != len(small):
                    return None
                pairs = list(zip(got, small, strict=True))
                gains = tuple(_gain(whole, part, times) for whole, part in pairs)
                shapes = [spec.shape for spec in _specs([t.spec for t in small], gains, times)]
                if shapes != [each.shape for each in got] or not all(starmap(_ends_with, pairs)):
                    return None
                answers.add(gains)
        is_known = len(answers) == 1 and len(small) == len(self._call.eager.outputs)
        return answers.pop() if is_known else None

    def _exact(self, args: Args) -> Sequence[Tensor]:
        reference = self._call.reference
        if self._call.op.broken_rule(args):
            return ()
        return reference.runs.run(reference.rules.call(args)).outputs

    def _fake_agrees(self, args: Args, gains: Gains, times: int) -> bool:
        """Whether fake predicts the grown shapes. A slice, for one, stops growing at its end."""
        fake = partial(self._executors[FAKE].run_one, self._call.op, self._small.seconds)
        small = fake(self._call.args)
        if small.least is not None or len(small.outputs) != len(gains):
            return False
        expected = [spec.shape for spec in _specs(small.specs, gains, times)]
        return expected == [spec.shape for spec in fake(args).specs]

    def _predicted_seconds(self, gains: Gains, times: int) -> float | None:
        """Extrapolated from a part of the call. `None` if that part does not finish in time."""
        fewer = times // _REHEARSAL_DIVISOR
        args = self._grow(self._call.args, fewer)
        outputs = _specs(self._call.eager.specs, gains, fewer)
        assert args
        durations = []
        for _ in range(2):  # The first also pays for a new process, after the one that hung.
            start = time.monotonic()
            if not self._run(args, outputs, self._patience / _REHEARSAL_DIVISOR, FILL).ok:
                return None
            durations.append(time.monotonic() - start)
        return min(durations) * _REHEARSAL_DIVISOR

    def _run(self, args: Args, outputs: Sequence[Spec], seconds: float, fill: int) -> Outcome:
        case = self._small.case.with_calls(args)
        request = Request([case], outputs, seconds, fill, memory=self._memory)
        outcome = self._executors[self._path].run(self._call.op, [request])[0][0][0]
        return completed(self._call.op, outcome, self._call.eager)

    def _problems(
        self, outcome: Outcome, outputs: Sequence[Spec], rerun: Callable[[int], Outcome]
    ) -> list[Problem]:
        last_rows = self._last_rows
        seen = Observation(self._call, self._path, outcome, lambda fill: last_rows(rerun(fill)))
        for at, (got, right) in enumerate(zip(outcome.outputs, outputs, strict=False)):
            if got.shape != right.shape and seen.judges(at):
                return [metadata.stated(seen, SHAPE, at, [*got.shape], [*right.shape])]
        seen.outcome = last_rows(outcome)
        for check in (conduct.survives, unwritten.writes_every_element, values.matches_eager):
            seen.problems += list(check(seen))
        return [self._in_the_whole(problem, outputs) for problem in seen.problems]

    def _last_rows(self, outcome: Outcome) -> Outcome:
        """The outcome cut to the small call's size. Dtypes were judged on that call."""
        pairs = zip(outcome.outputs, self._call.eager.outputs, strict=False)
        parts = [last_part(got, e.spec) if got.dtype == e.dtype else e for got, e in pairs]
        return replace(outcome, outputs=tuple(parts))

    def _in_the_whole(self, problem: Problem, outputs: Sequence[Spec]) -> Problem:
        """The problem, with its element's index in the grown output."""
        if problem.assertion.output is None:
            return problem
        old = replace(problem.assertion, is_stated=True)
        whole, part = outputs[old.output or 0], self._call.eager.outputs[old.output or 0]
        if whole.shape == part.shape:
            return replace(problem, assertion=old)
        element = (old.element[0] + whole.shape[0] - part.shape[0], *old.element[1:])
        position = old.position + (whole.numel - part.numel) * (2 if old.of_parts else 1)
        detail = problem.detail.replace(f"at {[*old.element]}", f"at {[*element]}", 1)
        return replace(
            problem, detail=detail, assertion=replace(old, element=element, position=position)
        )


def _gain(whole: Tensor, part: Tensor, times: int) -> int:
    return max(0, whole.shape[0] - part.shape[0]) // (times - 1) if whole.ndim and part.ndim else 0


def _specs(small: Sequence[Spec], gains: Gains, times: int) -> tuple[Spec, ...]:
    pairs = zip(small, gains, strict=True)
    return tuple(growing.with_more_rows(spec, gain * (times - 1)) for spec, gain in pairs)


def _ordinary_values(label: str, tensor: Tensor) -> Tensor:
    if not is_float(tensor.dtype):
        return tensor
    return Tensor.laid_out(tensor.spec, np.random.default_rng(0).uniform(0.5, 2, tensor.numel))


def _ends_with(whole: Tensor, part: Tensor) -> bool:
    if whole.dtype != part.dtype:
        return False
    end = last_part(whole, part.spec)
    if not is_float(part.dtype):
        return end.data == part.data
    return bool(np.allclose(end.numbers(), part.numbers(), rtol=1e-14, atol=0, equal_nan=True))


def _bytes_of(outputs: Sequence[Spec]) -> int:
    return sum(spec.numel * DTYPES[spec.dtype].size for spec in outputs)


def _is_beyond_it(outcome: Outcome) -> bool:
    """Whether the kernel refused the size, or needed more time or memory than there is."""
    was_stopped = outcome.site == OUT_OF_MEMORY.site or "SIGKILL" in outcome.message
    return was_stopped or outcome.status not in ("ok", "memory", "crash")
