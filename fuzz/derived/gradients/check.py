"""Sets up the comparison of a case's derivatives, and turns its result into a problem."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from opwitness.fuzz.derived.gradients import conventions, reasons
from opwitness.fuzz.derived.gradients.comparison import Comparison, Wrong
from opwitness.fuzz.derived.gradients.cotangents import cotangent
from opwitness.fuzz.derived.gradients.point import Point, flat, is_differentiable
from opwitness.fuzz.derived.gradients.reasons import UnjudgedError
from opwitness.model import kinds
from opwitness.model.case import Args, has_alias, map_tensors
from opwitness.model.contract import OVERWRITES
from opwitness.model.derivative import MODES, REVERSE, Derivative, Mode
from opwitness.model.dtypes import HALVES
from opwitness.model.kinds.built_in import ANY_INPUT
from opwitness.model.outcome import Outcome
from opwitness.model.paths import EAGER, path_of
from opwitness.model.problem import Assertion, Problem
from opwitness.model.routes import unplaced
from opwitness.oracles.checks import conduct
from opwitness.oracles.numerics.reference_calls import as_given, contiguous, widened
from opwitness.oracles.numerics.sensitivity import finite_size
from opwitness.oracles.numerics.tolerances import Reconstructs, Unspecified
from opwitness.oracles.observation import Observation
from opwitness.oracles.stages.round import CaseState, Round

# With no reference, nothing shows how much a sound formula errs in a narrow dtype. These shares of
# the largest gradient are then allowed. ATen's formulas include those of ill-conditioned problems.
_USERS_OWN_ERROR, _ATENS_OWN_ERROR = 2.0**-10, 2.0**-5


class _FailedError(Exception):
    """The code under test died, or refused a request that it should answer."""

    def __init__(self, request: Derivative, outcome: Outcome) -> None:
        self.request, self.outcome = request, outcome


def check_derivative(
    state: CaseState, round_: Round, inputs: Sequence[str], mode: Mode, incoming: str
) -> list[Problem]:
    """Judge plain reverse mode and then `mode`, if the forward pass is right."""
    path, tensors = round_.main_path, state.case.tensors
    has_passed = all(path_of(each.symptom) is not path for each in state.problems)
    inputs = [label for label in inputs if label in tensors and is_differentiable(tensors[label])]
    if not (has_passed and state.compared and state.is_legal and round_.judges(path)):
        return []
    check = _Check(state, round_, tuple(inputs))
    try:
        problems = check.problems(mode, incoming)
    except UnjudgedError as error:
        state.derivative = str(error)
        return check.of_pytorch
    except _FailedError as error:
        problems = [check.failure(error.request, error.outcome)]
    state.derivative = ""
    return problems


class _Check:
    def __init__(self, state: CaseState, round_: Round, inputs: tuple[str, ...]) -> None:
        self._call, self._path, op = state.calls[0], round_.main_path, round_.op
        self._eager, self._seconds = round_.executors[EAGER], state.seconds
        self._executor = round_.executors[self._path]
        self._reference = op.differentiated_reference
        self._has_reference = not self._path.is_baseline or self._reference is not op
        self._is_users = self._has_reference or not op.schema.is_aten
        self._asked = Derivative(
            inputs, matrix=conventions.matrix_form(op.schema.op, self._call.args)
        )
        self._is_vast, self._config = state.case.is_vast, state.case.plan.config
        self._latest = self._call.eager
        self.of_pytorch: list[Problem] = []

    def problems(self, mode: Mode, incoming: str) -> list[Problem]:
        self._require_derivative()
        self._tested = Point(
            self._executor, self._call.op, self._call.args, self._asked, self._seconds, self._config
        )
        comparison, allowance = self._comparison(incoming), self._call.allowance
        has_overlap = any(each.spec.may_overlap for each in self._tested.inputs)
        for each in dict.fromkeys((REVERSE, mode)):
            try:
                if each.uses_forward_mode and has_overlap:  # A tangent takes its primal's layout.
                    raise UnjudgedError(reasons.NO_MODE)
                if each.repeats and allowance and allowance.contract.overwrites:
                    allowance.note(OVERWRITES)
                    raise UnjudgedError(reasons.OVERWRITTEN)
                wrong = comparison.wrong_in(each)
            except UnjudgedError as error:
                if each is mode or str(error) != reasons.EXTREME:
                    raise
                continue
            if wrong and self._latest.calls_custom_op:
                is_the_op = self._path.is_baseline  # A kernel that only calls one is not told.
                self.of_pytorch = [self._problem(wrong, is_pytorchs=True)] if is_the_op else []
                raise UnjudgedError(reasons.CUSTOM_OP)
            if wrong:
                return [self._problem(wrong)]
        if comparison.has_kink:
            raise UnjudgedError(reasons.KINK)
        return []

    def _require_derivative(self) -> None:
        call, op = self._call, self._call.op
        can_run = self._path.is_pytorch or self._executor.capabilities.runs_on_torch
        has_autograd = op.is_torch_op or op.runs_users_reference
        if not (can_run and has_autograd and self._asked.inputs) or op.schema.outs:
            raise UnjudgedError(reasons.NO_DERIVATIVE)
        if call.eager.is_random:
            raise UnjudgedError(reasons.RANDOM)
        is_bound = not self._path.is_baseline and conventions.binds_kernels(op.schema.op)
        if not is_bound and (reason := conventions.why_open(op.schema.op, call.args, call.eager)):
            raise UnjudgedError(reason)
        reads_storage = op.reference_rules.call is as_given and contiguous(call.args) != call.args
        if reads_storage or self._is_vast or has_alias(call.args):
            raise UnjudgedError(reasons.OF_LAYOUT)

    def _on_reference(self, args: Args, *, is_widened: bool = False) -> Point:
        asked = replace(self._asked, is_widened=is_widened and self._reference.runs_users_reference)
        return Point(self._eager, self._reference, args, asked, self._seconds)

    def _exact(self) -> Point:
        """The reference in float64, or else in float32."""
        args = conventions.with_settled_defaults(self._call.op.schema.op, self._call.args)
        args = contiguous(args)
        single = map_tensors(args, lambda _, t: t.astype("float32") if t.dtype in HALVES else t)
        for point in (
            self._on_reference(widened(args), is_widened=True),
            self._on_reference(single),
        ):
            if point.forward.ok:
                return point
        raise UnjudgedError(reasons.NO_REFERENCE)

    def _comparison(self, incoming: str) -> Comparison:
        tested = self._tested
        if not tested.x.size:
            raise UnjudgedError(reasons.NO_DERIVATIVE)
        mine, exact = self._accepted(tested.request(None), tested.forward), self._exact()
        outputs = self._differentiated(mine, exact.forward)
        own = self._on_reference(contiguous(self._call.args)) if self._has_reference else None
        given = [cotangent(mine.outputs[at], incoming, at) for at in outputs]
        tested.take_cotangents(outputs, given)
        dtypes = [exact.forward.outputs[at].dtype for at in outputs]
        pairs = zip(given, dtypes, strict=True)
        exact.take_cotangents(outputs, [t.contiguous().astype(dtype) for t, dtype in pairs])
        if own:
            own.take_cotangents(outputs, [each.contiguous() for each in given])
        if not (first := exact.run([exact.request(REVERSE)])[0]).ok:
            if not self._has_reference:
                self._take(tested.request(REVERSE))
            raise UnjudgedError(reasons.NO_DERIVATIVE)
        if first.gaps and not self._has_reference:  # The op says that it has none for this input.
            self._take(tested.request(REVERSE))
            raise UnjudgedError(reasons.NO_DERIVATIVE)
        gradient = exact.by_element(first)
        if (
            conventions.may_be_undefined(self._call.op.schema.op)
            and not np.isfinite(gradient).all()
        ):
            raise UnjudgedError(reasons.SINGULAR)
        least = 0.0 if own else _USERS_OWN_ERROR if self._is_users else _ATENS_OWN_ERROR
        return Comparison(tested, self._take, exact, gradient, own, least)

    def _differentiated(self, mine: Outcome, exact: Outcome) -> list[int]:
        """The outputs that autograd tracks on both sides, and that have one right value."""
        tolerance, allowance = self._call.reference.tolerance, self._call.allowance
        tracked = [
            at
            for at, (got, _) in enumerate(zip(mine.outputs, exact.outputs, strict=False))
            if at not in (*mine.gaps, *exact.gaps) and is_differentiable(got)
            if not allowance or allowance.contract.produces(at)
        ]
        outputs = []
        for at in tracked:
            got, right = mine.outputs[at], exact.outputs[at]
            is_open = isinstance(tolerance(at), Unspecified | Reconstructs)
            if got.shape != right.shape:
                raise UnjudgedError(reasons.OTHER_OUTPUTS)
            # A factor has an arbitrary phase, and a sign that another dtype may choose otherwise.
            error, size = np.abs(flat([got]) - flat([right])), finite_size(flat([right]))
            is_alike = bool((error <= size.max(initial=0) / 16).all())
            if not is_open or (is_alike and got.parts is got and self._has_factors):
                outputs.append(at)
        if not outputs:
            raise UnjudgedError(reasons.NO_DERIVATIVE)
        return outputs

    @property
    def _has_factors(self) -> bool:
        tolerances = self._call.op.reference_rules.tolerances(self._call.reference.args)
        return any(isinstance(each, Reconstructs) for each in tolerances)

    def _take(self, request: Derivative) -> Outcome:
        self._latest = self._accepted(request, self._tested.run([request])[0])
        return self._latest

    def _accepted(self, request: Derivative, outcome: Outcome) -> Outcome:
        """Users' code must have a backward pass that takes any gradient, and need have no more."""
        if outcome.ok:
            return outcome
        is_optional = self._is_users and request.mode != REVERSE.name
        if not outcome.died and (is_optional or reasons.states_a_limit(outcome)):
            is_basic = request.mode in (None, REVERSE.name)
            raise UnjudgedError(reasons.NO_DERIVATIVE if is_basic else reasons.NO_MODE)
        raise _FailedError(request, outcome)

    def _observed(self, outcome: Outcome) -> Observation:
        return Observation(self._call, self._path, outcome, lambda _: outcome)

    def failure(self, request: Derivative, outcome: Outcome) -> Problem:
        seen, words = self._observed(outcome), MODES[request.mode or REVERSE.name].words
        refusal = seen.located(kinds.REJECTS_VALID, f"refused a legal call: {outcome.message}")
        problem = next(conduct.survives(seen), refusal)
        assertion = replace(problem.assertion, derivative=request)
        return replace(problem, detail=f"in {words}, {problem.detail}", assertion=assertion)

    def _problem(self, wrong: Wrong, *, is_pytorchs: bool = False) -> Problem:
        number, position = self._tested.locate(wrong.position)
        label, tensor = self._asked.inputs[number], self._tested.inputs[number]
        mode, element = MODES[wrong.derivative.mode or ""], tensor.parts.element_at(position)
        what = "second derivative" if mode.order > 1 else "gradient"
        place = f" at {list(element)}" if element else ""
        detail = (
            f"the {what} of `{label}`{place} by {mode.words} is {float(wrong.got):.7g}; "
            f"{wrong.source} {wrong.expected:.7g}"
        )
        found = float(wrong.got), float(wrong.expected), element, position, float(wrong.allowed)
        assertion = Assertion(kinds.GRADIENT.name, *found, is_stated=True)
        assertion = replace(assertion, derivative=wrong.derivative, input=number)
        assertion = replace(assertion, of_parts=tensor.parts is not tensor)
        site = ANY_INPUT if is_pytorchs else unplaced(label)
        detail += f". That is because {reasons.CUSTOM_OP}" if is_pytorchs else ""
        problem = self._observed(self._latest).problem(kinds.GRADIENT, detail, assertion, site=site)
        return replace(problem, is_pytorchs=is_pytorchs)
