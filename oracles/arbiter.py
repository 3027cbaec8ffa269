"""Decides whose values are wrong, by running eager again in float64."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from opwitness.model.case import Args, map_tensors
from opwitness.model.dtypes import DTYPES, Array, float_limits, is_float
from opwitness.model.outcome import Outcome
from opwitness.model.tensor import Tensor
from opwitness.oracles.criteria import (
    EXACT,
    Criterion,
    Freedom,
    Mismatch,
    Unspecified,
    Within,
    differing,
    plainly_agree,
)
from opwitness.oracles.error_measure import measure_error
from opwitness.oracles.semantics import MALFORMED, Semantics, contiguous


class _Evidence:
    def __init__(self, arbiter: "Arbiter", output: int, dtype: str, eager: Tensor | None) -> None:
        self._arbiter, self._output = arbiter, output
        self.args = arbiter.wide_args
        self.shape = arbiter.wide.outputs[output].parts.shape
        self.exact = arbiter.wide.outputs[output].parts.numbers()
        self.accumulator = float_limits("float64" if dtype == "float64" else "float32")
        self.eager_error: Array | float = 0.0
        if eager is not None and eager.numel == self.exact.size:
            error = np.abs(eager.numbers() - self.exact)
            self.eager_error = np.where(np.isfinite(error), error, 0)

    def rerun(self, args: Args) -> Array | None:
        tensor = _output_of(self._arbiter.run(args), self._output)
        return None if tensor is None or tensor.numel != self.exact.size else tensor.numbers()


def _output_of(outcome: Outcome, output: int) -> Tensor | None:
    return outcome.outputs[output].parts if output < len(outcome.outputs) else None


class Arbiter:
    """The references for one legal call. Each is computed only when a disagreement needs it."""

    def __init__(
        self, semantics: Semantics, args: Args, eager: Outcome, run_eager: Callable[[Args], Outcome]
    ) -> None:
        """`run_eager` runs the op's authority, and `eager` is what the op itself gave."""
        self._semantics = semantics.authority
        self._eager = eager
        self._run_eager = run_eager
        self._runs = [(args, eager)] if semantics.authority is semantics else []
        self._bounds: dict[tuple[int, str, int, bool], Array | float] = {}
        self._settled: dict[tuple[int, Tensor], bool] = {}
        self.args = semantics.variant.call(args) if semantics.variant else args
        self.consulted = False

    def remember(self, args: Args, outcome: Outcome) -> None:
        """Hand over a run of eager that was made in advance, together with others."""
        self._runs.append((args, outcome))

    def run(self, args: Args) -> Outcome:
        for earlier, outcome in self._runs:
            if earlier == args:
                return outcome
        self.remember(args, self._run_eager(args))
        return self._runs[-1][1]

    @cached_property
    def _criteria(self) -> Sequence[Criterion]:
        return self._semantics.criteria(self.args)

    def criterion(self, output: int) -> Criterion:
        """The last one serves the rest of a list."""
        return self._criteria[min(output, len(self._criteria) - 1)]

    @cached_property
    def wide_args(self) -> Args:
        return self._semantics.arbiter(self.args)

    @cached_property
    def wide(self) -> Outcome:
        self.consulted = True
        return self._eager if self._eager.died else self.run(self.wide_args)

    def check_eager(self, output: int) -> Mismatch | None:
        """How eager's output contradicts the float64 run, if it does."""
        outputs = self._eager.outputs
        if self._is_unjudged(outputs[output], output):
            return None
        if isinstance(criterion := self.criterion(output), Within):
            return self._out_of_range(criterion, outputs, output)
        exact = self._exact(outputs[output].parts, output)
        return None if exact is None else self._mismatch(outputs, output, exact)

    def is_settled(self, got: Tensor, output: int) -> bool:
        """Whether an output passes without the float64 run."""
        eager = self._eager.outputs[output]
        if got.data == eager.data and got.spec.dtype == eager.spec.dtype:
            return True
        if (output, got) not in self._settled:
            self._settled[output, got] = self._is_unjudged(got, output) or (
                got.shape == eager.shape
                and plainly_agree(got.parts, eager.parts, self.criterion(output))
            )
        return self._settled[output, got]

    def check(self, outputs: Sequence[Tensor], output: int) -> Mismatch | None:
        """How another path's output is wrong, if it matches none of eager's answers."""
        if self.is_settled(outputs[output], output):
            return None
        if isinstance(criterion := self.criterion(output), Within):
            return self._out_of_range(criterion, outputs, output)
        got, eager = outputs[output].parts, self._eager.outputs[output].parts
        exact = self._exact(got, output)
        if exact is None:
            can_use_eager = eager.shape == got.shape and not criterion.rounds
            return self._mismatch(outputs, output, eager) if can_use_eager else None
        mismatch = self._mismatch(outputs, output, exact)
        if mismatch is None:
            return None
        for opinion in self._other_opinions():
            answer = _output_of(opinion, output)
            if (
                answer is not None
                and answer.shape == got.shape
                and self._mismatch(opinion.outputs, output, exact, got.dtype)
                and not self._mismatch(outputs, output, answer)
            ):
                return None
        return mismatch

    def _is_unjudged(self, got: Tensor, output: int) -> bool:
        is_unreadable = not got.data or got.dtype not in DTYPES
        is_unforeseen = self._semantics.eager_decides and self._eager.is_random
        return is_unreadable or is_unforeseen or isinstance(self.criterion(output), Unspecified)

    def _out_of_range(
        self, within: Within, outputs: Sequence[Tensor], output: int
    ) -> Mismatch | None:
        return (
            within.mismatch(self.args, outputs, output) if self._is_well_formed(outputs) else None
        )

    def _is_well_formed(self, outputs: Sequence[Tensor]) -> bool:
        mine, eagers = (
            [(t.dtype, t.shape) for t in each] for each in (outputs, self._eager.outputs)
        )
        return mine == eagers

    def _exact(self, got: Tensor, output: int) -> Tensor | None:
        exact = _output_of(self.wide, output)
        return exact if exact is not None and exact.shape == got.shape else None

    def _other_opinions(self) -> Iterator[Outcome]:
        yield self._eager
        yield self.run(contiguous(self.args))
        yield self.run(
            map_tensors(self.wide_args, lambda _, t: t.sliced() if is_float(t.dtype) else t)
        )
        yield from map(self.run, self._semantics.readings(self.wide_args))

    def _mismatch(
        self, outputs: Sequence[Tensor], output: int, expected: Tensor, dtype: str | None = None
    ) -> Mismatch | None:
        got, criterion = outputs[output].parts, self.criterion(output)
        if got.dtype == expected.dtype and got.data == expected.data:
            return None
        # A correctly rounded result needs no bound.
        wrong = differing(got, expected, EXACT if criterion.rounds else criterion, 0.0)
        if criterion.free and wrong.any():
            wrong &= ~self._free_elements(criterion.free, outputs, got)
        is_eagers = outputs is self._eager.outputs or any(
            outputs is outcome.outputs for _, outcome in self._runs
        )
        bound: Array | float = 0.0
        for effort in criterion.efforts:
            if criterion.rounds and is_float(got.dtype) and wrong.any():
                bound = self._bound(output, dtype or got.dtype, effort, is_eagers)
                wrong &= differing(got, expected, criterion, bound)
        if not wrong.any():
            return None
        at = int(wrong.argmax())
        tolerance = float(np.broadcast_to(bound, wrong.shape)[at])
        rounded = expected.astype(got.dtype).numbers()[at]
        answer = expected.numbers()[at] if criterion.rounds and np.isfinite(rounded) else rounded
        error = measure_error(self.args, got, expected, wrong, bound)
        return Mismatch(at, got.numbers()[at].item(), answer.item(), tolerance, error)

    def _free_elements(self, free: Freedom, outputs: Sequence[Tensor], got: Tensor) -> Array:
        try:
            return np.broadcast_to(free(self.args, outputs), got.shape).ravel()
        except MALFORMED:
            # It may rest on another output, whose wrong metadata is a finding already.
            if self._is_well_formed(outputs):
                raise
            return np.ones(got.numel, bool)

    def _bound(self, output: int, dtype: str, effort: int, is_eagers: bool) -> Array | float:
        key = (output, dtype, effort, is_eagers)
        if key not in self._bounds:
            evidence = _Evidence(
                self, output, dtype, None if is_eagers else self._eager.outputs[output].parts
            )
            self._bounds[key] = self.criterion(output).bound(evidence, dtype, effort)
        return self._bounds[key]
