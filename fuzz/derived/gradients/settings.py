"""The settings of a case whose derivative is judged, as its plan holds them."""

from msgspec.structs import replace

from opwitness.errors import FieldError
from opwitness.fuzz.derived.gradients.check import check_derivative
from opwitness.fuzz.derived.gradients.cotangents import CONTIGUOUS, LAYOUTS
from opwitness.fuzz.derived.gradients.point import is_differentiable
from opwitness.model.case import Case, Plan
from opwitness.model.derivative import MODES, REVERSE
from opwitness.model.fields import as_list, as_object, as_text
from opwitness.oracles.stages.round import CaseState, CheckedDerivation, Round


class Gradients(CheckedDerivation, frozen=True):
    inputs: tuple[str, ...]  # The labels of the tensors that need a gradient.
    mode: str = REVERSE.name  # It is judged after plain reverse mode.
    incoming: str = CONTIGUOUS  # The layout of the gradients that the backward pass is given.

    key = "gradients"

    def check(self, state: CaseState, round_: Round) -> None:
        """The forward pass's problems stay its own, and so do those of plain reverse mode."""
        plain = state.case.with_plan(derived=())
        state.problems = [replace(each, instead=each.instead or plain) for each in state.problems]
        in_reverse = plain.with_plan(derived=(replace(self, mode=REVERSE.name),))
        for problem in check_derivative(
            state, round_, self.inputs, MODES[self.mode], self.incoming
        ):
            derivative = problem.assertion.derivative
            is_own = derivative is not None and derivative.mode in (self.mode, None)
            state.problems.append(problem if is_own else replace(problem, instead=in_reverse))


def settings_of(case: Case) -> Gradients | None:
    return next((each for each in case.plan.derived if isinstance(each, Gradients)), None)


def decode(raw: object, case: Case) -> Gradients:
    field = "plan.gradients"
    if len(case.calls) > 1 or case.plan != Plan(case.plan.source, config=case.plan.config):
        raise FieldError(field, "needs a single call, and no other plan")
    given = as_object(raw, field, required=("inputs",), optional=("mode", "incoming"))
    floats = [label for label, tensor in case.tensors.items() if is_differentiable(tensor)]
    listed = as_list(given["inputs"], f"{field}.inputs")
    if not (listed and floats):
        raise FieldError(f"{field}.inputs", "must name a float or complex tensor")
    return Gradients(
        tuple(dict.fromkeys(as_text(each, f"{field}.inputs", floats) for each in listed)),
        as_text(given.get("mode", REVERSE.name), f"{field}.mode", MODES),
        as_text(given.get("incoming", CONTIGUOUS), f"{field}.incoming", LAYOUTS),
    )
