"""Compares a path's values with the reference, which is usually eager again in float64."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from opwitness.errors import MALFORMED
from opwitness.model.case import Args, map_tensors, tensors_in
from opwitness.model.dtypes import DTYPES, HALVES, Array, float_limits, is_float
from opwitness.model.outcome import Outcome
from opwitness.model.tensor import Tensor
from opwitness.oracles.numerics.allowance import Allowance, WiderBound
from opwitness.oracles.numerics.error_measure import furthest_position, measure_error
from opwitness.oracles.numerics.reference_calls import as_given, contiguous, widened
from opwitness.oracles.numerics.reference_runs import ReferenceRuns, output_of
from opwitness.oracles.numerics.sensitivity import Sensitivity, finite_size, perturbed, same
from opwitness.oracles.numerics.simulated import ARITHMETIC
from opwitness.oracles.numerics.tolerances import (
    EXACT,
    SELF_JUDGING,
    Mismatch,
    Reconstructs,
    Tolerance,
    Unspecified,
    Within,
    differing,
    plainly_agree,
    useful_bound,
)

_ULPS_OF_A_DECISION, _DECISION_TRIES = 4, 12
_EFFORT_IF_SMOOTH, _BEYOND_DOUBT = 4, 100  # The second is a multiple of the bound.


class ReferenceRules(NamedTuple):
    """How one op's reference is run and compared. `OpSpec` explains the first three."""

    tolerances: Callable[[Args], Sequence[Tolerance]]
    call: Callable[[Args], Args] = widened
    readings: Callable[[Args], Sequence[Args]] = lambda _: ()
    translate: Callable[[Args], Args] = as_given  # From the op's arguments to the reference's.
    is_another_op: bool = False  # The reference is not the op's own eager kernel.
    is_inferred: bool = False  # The op has no record, so nothing says whether it is random.
    judges_metadata: bool = False  # Eager's shapes and dtypes must match it too.


class Reference:
    """The right answer to one legal call. It is computed only when a disagreement needs it."""

    def __init__(
        self, rules: ReferenceRules, args: Args, eager: Outcome, run: Callable[[Args], Outcome]
    ) -> None:
        """`eager` is what the op gave for the call, and `run` runs the reference on any call."""
        self.rules = rules
        self._eager = eager
        self.runs = ReferenceRuns(run)
        if not rules.is_another_op:
            self.runs.remember(args, eager)
        self._sensitivities: dict[tuple[int, str, bool], Sensitivity] = {}
        self._settled: dict[tuple[int, Tensor], bool] = {}
        self.args = rules.translate(args)
        self.consulted = False

    @cached_property
    def _tolerances(self) -> Sequence[Tolerance]:
        return self.rules.tolerances(self.args)

    def tolerance(self, output: int) -> Tolerance:
        """An output's tolerance. The last one applies to the rest of a list."""
        return self._tolerances[min(output, len(self._tolerances) - 1)]

    @cached_property
    def wide_args(self) -> Args:
        return self.rules.call(self.args)

    @cached_property
    def wide(self) -> Outcome:
        self.consulted = True
        return self._eager if self._eager.died else self.runs.run(self.wide_args)

    @property
    def with_own_casts(self) -> Outcome:
        """The float64 run, but with any casts that a user's reference makes, for its dtypes."""
        is_simulated = self.rules.is_another_op and ARITHMETIC in self.wide_args
        return self.runs.run(widened(self.args)) if is_simulated and self.wide.ok else self.wide

    def check_eager(self, output: int, allowance: Allowance | None = None) -> Mismatch | None:
        """How eager's output contradicts the float64 run, if it does."""
        outputs = self._eager.outputs
        if self._is_unjudged(outputs[output], output):
            return None
        if isinstance(tolerance := self.tolerance(output), SELF_JUDGING):
            return self._out_of_range(tolerance, outputs, output)
        exact = self._exact(outputs[output].parts, output)
        if exact is None:
            return None
        return self._mismatch(outputs, output, exact, allowance=allowance)

    def is_settled(self, got: Tensor, output: int) -> bool:
        """Whether an output passes without the float64 run."""
        eager = self._eager.outputs[output]
        if got.data == eager.data and got.spec.dtype == eager.spec.dtype:
            return True
        if (output, got) not in self._settled:
            self._settled[output, got] = self._is_unjudged(got, output) or (
                got.shape == eager.shape
                and plainly_agree(got.parts, eager.parts, self.tolerance(output))
            )
        return self._settled[output, got]

    def check(
        self,
        outputs: Sequence[Tensor],
        output: int,
        excused: Array | None = None,
        allowance: Allowance | None = None,
    ) -> Mismatch | None:
        """How another path's output is wrong, if it matches none of eager's answers."""
        if self.is_settled(outputs[output], output):
            return None
        if isinstance(tolerance := self.tolerance(output), SELF_JUDGING):
            return self._out_of_range(tolerance, outputs, output)
        got, eager = outputs[output].parts, self._eager.outputs[output].parts
        excused = excused if got.shape == eager.shape else None
        against = partial(self._mismatch, outputs, output, excused=excused, allowance=allowance)
        exact = self._exact(got, output)
        if exact is None:
            can_use_eager = eager.shape == got.shape and not tolerance.rounds
            return against(eager) if can_use_eager else None
        mismatch = against(exact)
        if mismatch is None:
            return None

        def matches(opinion: Outcome) -> bool:
            answer = output_of(opinion, output)
            dtype = got.dtype if is_float(got.dtype) else None  # An integer has no rounding.
            return bool(
                answer is not None
                and answer.shape == got.shape
                and self._mismatch(opinion.outputs, output, exact, dtype)
                and not against(answer)
            )

        def resembles(opinion: Outcome) -> bool:
            # The bound grows with the right answer, so it admits garbage around a far smaller one.
            answer = opinion.outputs[output].parts
            far = differing(got, answer, tolerance, useful_bound(finite_size(answer.numbers())))
            near = ~far | ~np.isfinite(exact.numbers())
            return not against(exact, excused=near if excused is None else near | excused)

        if any(matches(each) and resembles(each) for each in self._eager_opinions()):
            return None
        readings = map(self.runs.run, self.rules.readings(self.wide_args))
        return None if any(map(matches, readings)) else mismatch

    @property
    def is_unforeseeable(self) -> bool:
        """Whether an op that has no record drew from torch's generator."""
        return self.rules.is_inferred and self._eager.is_random

    def is_decided_by_rounding(self, output: int) -> bool:
        """Whether an op that is its own reference in float64 chooses by comparing rounded floats.

        That is so if an output's integers or its shape change when the inputs move by a few ulps.
        """
        dtypes = [t.dtype for _, t in tensors_in(self.args) if t.dtype in ("float32", *HALVES)]
        exact, own = output_of(self.wide, output), self._eager.outputs[output]
        is_own_in_float64 = self.rules.is_inferred and not self.rules.is_another_op
        if not (is_own_in_float64 and dtypes and exact) or self.wide_args == contiguous(self.args):
            return False
        is_discrete = not is_float(own.dtype) or own.shape != exact.shape
        plain = output_of(self.runs.run(contiguous(self.args)), output)
        if not (is_discrete and plain and plain.data == own.data):  # Else its layout is the cause.
            return False
        dtype = max(dtypes, key=lambda each: float_limits(each).eps)
        step = _ULPS_OF_A_DECISION * float_limits(dtype).eps
        moved = (perturbed(self.wide_args, dtype, step, seed) for seed in range(_DECISION_TRIES))
        others = (self.runs.rerun(output, each) for each in moved)
        if is_float(own.dtype):
            return any(each is not None and each.shape != exact.shape for each in others)
        return any(each is not None and each.data != exact.data for each in others)

    def must_be_stated(self, output: int) -> bool:
        """Whether a repro cannot get the right answer by running the op on widened tensors."""
        rules, wide = self.rules, self.wide_args
        if (
            rules.is_inferred
            or rules.is_another_op
            or isinstance(self.tolerance(output), SELF_JUDGING)
        ):
            return True
        has_same_options = all(wide[k] == v for k, v in self.args.items() if isinstance(v, str))
        return wide != widened(self.args) or not has_same_options or not self.wide.ok

    def _is_unjudged(self, got: Tensor, output: int) -> bool:
        if not got.data or got.dtype not in DTYPES or self.is_unforeseeable:
            return True
        return isinstance(self.tolerance(output), Unspecified)

    def _out_of_range(
        self, within: Reconstructs | Within, outputs: Sequence[Tensor], output: int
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
        exact = output_of(self.wide, output)
        if exact is None or exact.shape == got.shape:
            return exact
        # A record's reference call may move dimensions of size 1, which moves no element.
        mine, its = ([size for size in each.shape if size != 1] for each in (got, exact))
        is_eagers_shape = got.shape == self._eager.outputs[output].parts.shape
        return exact if mine == its and is_eagers_shape else None

    def _eager_opinions(self) -> Iterator[Outcome]:
        yield self._eager
        yield self.runs.run(contiguous(self.args))
        yield self.runs.run(
            map_tensors(self.wide_args, lambda _, t: t.sliced() if is_float(t.dtype) else t)
        )

    def _mismatch(
        self,
        outputs: Sequence[Tensor],
        output: int,
        expected: Tensor,
        dtype: str | None = None,
        excused: Array | None = None,
        allowance: Allowance | None = None,
    ) -> Mismatch | None:
        got, tolerance = outputs[output].parts, self.tolerance(output)
        if got.dtype == expected.dtype and got.data == expected.data:
            return None
        # A correctly rounded result needs no bound.
        wrong = differing(got, expected, EXACT if tolerance.rounds else tolerance, 0.0)
        if excused is not None:
            wrong &= ~excused
        if wrong.any():
            wrong &= ~self.free_elements(outputs, output)
        if wrong.any() and (reached := self.reached_by_extremes(output)) is not None:
            wrong &= ~reached
        is_eagers = outputs is self._eager.outputs or self.runs.gave(outputs)
        bound: Array | float = 0.0
        measure = partial(self.sensitivity, output, dtype or got.dtype, is_eagers=is_eagers)
        wider = None
        if allowance and allowance.contract.loosens_values and wrong.any():
            wider = WiderBound(allowance, tolerance, got, expected, measure)
        for effort in tolerance.efforts:
            if (
                tolerance.rounds
                and (is_float(got.dtype) or tolerance.moves_integers)
                and wrong.any()
            ):
                sensitivity = measure()
                bound = tolerance.bound(sensitivity, effort) if sensitivity else np.inf
                wrong &= differing(got, expected, tolerance, bound)
                if self._is_beyond_doubt(
                    got, expected, output, effort, np.where(wrong, bound, np.inf)
                ):
                    break
            if wider and wrong.any() and wider.excuses(wrong, bound, effort):
                return None
        if not wrong.any():
            return None
        own_bound = bound
        if wider:
            wrong, bound = wider.wrong, wider.bound
        at = int(wrong.argmax())
        allowed = float(np.broadcast_to(bound, wrong.shape)[at])
        mine, answers = got.numbers(), expected.astype(got.dtype).numbers()
        if tolerance.rounds:
            answers = np.where(np.isfinite(answers), expected.numbers(), answers)
        error = measure_error(self.args, got, expected, wrong, own_bound)
        far = furthest_position(mine, answers, wrong)
        furthest = far, mine[far].item(), answers[far].item()
        return Mismatch(at, mine[at].item(), answers[at].item(), allowed, error, furthest)

    def _is_beyond_doubt(
        self, got: Tensor, expected: Tensor, output: int, effort: int, bound: Array
    ) -> bool:
        """Whether an error is so large that more perturbations of a smooth function are no use."""
        tolerance = self.tolerance(output)
        if effort < _EFFORT_IF_SMOOTH or not self.wide.is_smooth:
            return False
        return bool(differing(got, expected, tolerance, _BEYOND_DOUBT * bound).any())

    def free_elements(self, outputs: Sequence[Tensor], output: int) -> Array:
        """The flat elements of a path's output that the op's record excuses."""
        got, free = outputs[output].parts, self.tolerance(output).free
        try:
            return np.full(got.shape, free(self.args, outputs) if free else False).ravel()
        except MALFORMED:
            # It may rest on another output, whose wrong metadata is a finding already.
            if self._is_well_formed(outputs):
                raise
            return np.ones(got.numel, bool)

    def reached_by_extremes(self, output: int) -> Array | None:
        """The elements that an extreme input excuses; `None` if there is no such input."""
        calls = self.tolerance(output).without_extremes(self.args)
        if not calls:
            return None
        changed = self.changed_by(calls, output)
        return np.ones((), bool) if changed is None else changed

    def changed_by(self, calls: Sequence[Args], output: int) -> Array | None:
        """The flat elements that differ in any of these calls; `None` if more than values does."""
        exact = self._exact(self._eager.outputs[output].parts, output)
        if exact is None:
            return None
        changed = np.zeros(exact.numel, bool)
        for call in calls:
            other = self.runs.rerun(output, self.rules.call(call))
            if other is None or other.shape != exact.shape:
                return None
            changed |= ~same(other.numbers(), exact.numbers())
        return changed

    def sensitivity(
        self, output: int, dtype: str, *, is_eagers: bool = False
    ) -> Sensitivity | None:
        """How an output moves with the inputs; `None` if the reference gives no such output."""
        exact, key = output_of(self.wide, output), (output, dtype, is_eagers)
        if exact is not None and key not in self._sensitivities:
            eager, rerun = self._eager.outputs[output].parts, partial(self.runs.rerun, output)
            found = Sensitivity(self.wide_args, exact, rerun, dtype, None if is_eagers else eager)
            if is_eagers and not self.rules.is_another_op and eager.numel == exact.numel:
                found.references_own = eager.numbers()
            self._sensitivities[key] = found
        return self._sensitivities.get(key)
