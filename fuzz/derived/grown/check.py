"""Runs a call with one size past the limit of a grid, and then with a tensor past 2^31 elements."""

from typing import TYPE_CHECKING

from msgspec.structs import replace

from opwitness.model import kinds
from opwitness.model.case import Args, map_tensors
from opwitness.model.contract_inputs import why_outside
from opwitness.model.dtypes import DTYPES
from opwitness.model.launches import GROWTH
from opwitness.model.outcome import FILL, Outcome
from opwitness.model.problem import Problem
from opwitness.model.tensor import Spec, Tensor
from opwitness.oracles.checks import conduct
from opwitness.oracles.executor import Request
from opwitness.oracles.observation import Observation
from opwitness.oracles.stages.round import CaseState, Round

if TYPE_CHECKING:
    from opwitness.fuzz.derived.grown.settings import Grown

_PAST_A_GRID = 1 << 16
_PAST_32_BITS = (1 << 31) + (1 << 25)  # By more than a block, so that whole programs are past it.
_TRIAL_FACTORS = (2, 3, 7)


class GrownCheck:
    def __init__(self, small: CaseState, round_: Round, grown: "Grown") -> None:
        self._small, self._call, self._grown = small, small.calls[0], grown
        self._path, self._executor = round_.main_path, round_.executors[round_.main_path]
        label, dim = grown.dims[0]
        self._size = small.case.tensors[label].shape[dim]

    def problems(self) -> list[Problem] | None:
        """`None` if no grown call could be judged."""
        if (most_per_step := self._elements_per_step()) is None:
            return None
        longest = self._size * -(-_PAST_32_BITS // most_per_step)
        shorter = self._size * -(-_PAST_A_GRID // self._size)
        was_run = False
        for size in sorted({min(shorter, longest), longest}):
            if not self._is_taken(size):
                break
            outcome = self._run(size)
            if size == longest:  # A library may turn to other code for good after such a call.
                self._executor.restart()
            if problem := self._problem(outcome):
                detail = f"with {self._in_words(size)}, {problem.detail}"
                return [replace(problem, detail=detail, scale=size)]
            was_run |= outcome.ok
        return [] if was_run else None

    def _elements_per_step(self) -> int | None:
        """The most that a tensor gains when the size gains its first value once more.

        `None` unless eager takes a few such calls, and every tensor grows evenly in them.
        """
        counts = []
        for factor in _TRIAL_FACTORS:
            args = self._filled(self._size * factor, with_data=True)
            if self._call.op.broken_rule(args):
                return None
            if not (answer := self._call.run_eager(self._call.op.reference_op, args, FILL)).ok:
                return None
            tensors = [*self._small.case.with_calls(args).tensors.values(), *answer.outputs]
            counts.append([each.numel for each in tensors])
        if len(set(map(len, counts))) > 1:
            return None
        steps = [second - first for first, second, _ in zip(*counts, strict=True)]
        more = _TRIAL_FACTORS[2] - _TRIAL_FACTORS[1]
        is_even = counts[2] == [n + more * step for n, step in zip(counts[1], steps, strict=True)]
        return max(steps) if is_even else None

    def _filled(self, size: int, *, with_data: bool) -> Args:
        def grown(label: str, tensor: Tensor) -> Tensor:
            if (shape := self._grown.to(size).shape_of(label, tensor.shape)) == tensor.shape:
                return tensor
            spec = Spec.contiguous(tensor.dtype, shape)
            return Tensor(spec, bytes(spec.numel * DTYPES[spec.dtype].size if with_data else 0))

        return map_tensors(self._grown.as_run(self._small.case, size).first_call, grown)

    def _is_taken(self, size: int) -> bool:
        """Whether the call keeps the kernel's limits, and its zeros are in any range."""
        op, case = self._call.op, self._small.case
        grown = case.with_calls(self._filled(size, with_data=False))
        if self._executor.supported(case.op).is_past_limits(grown):
            return False
        zeros = case.with_calls(self._filled(2 * self._size, with_data=True))
        return not (op.contract and why_outside(op.contract, op.schema, zeros))

    def _run(self, size: int) -> Outcome:
        args = self._grown.as_run(self._small.case, size).first_call
        case = self._small.case.with_calls(args | {GROWTH: self._grown.to(size)})
        return self._executor.run(self._call.op, [Request([case], (), self._small.seconds)])[0][0][
            0
        ]

    def _problem(self, outcome: Outcome) -> Problem | None:
        """Only the interpreter's own checks count, since the code has run on false values."""
        seen = Observation(self._call, self._path, outcome, lambda _: outcome)
        if outcome.was_stopped:
            return next(conduct.survives(seen))
        if outcome.launches and outcome.launches.is_past_grid:
            return seen.located(kinds.REJECTS_VALID, f"refused a legal call: {outcome.message}")
        return None

    def _in_words(self, size: int) -> str:
        label, _ = self._grown.dims[0]
        shape = self._grown.to(size).shape_of(label, self._small.case.tensors[label].shape)
        return f"`{label}` of shape {[*shape]}"
