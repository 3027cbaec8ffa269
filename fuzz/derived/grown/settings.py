"""The settings of a grown call: which sizes grow, as a case's plan holds them."""

import dataclasses

import msgspec
import numpy as np
from msgspec.structs import replace

from opwitness.errors import FieldError
from opwitness.fuzz.derived.grown.check import GrownCheck
from opwitness.model.case import Case, Plan, map_tensors, with_label
from opwitness.model.dtypes import INDEX_DTYPES
from opwitness.model.effort import SPARING
from opwitness.model.launches import Growth
from opwitness.model.paths import path_of
from opwitness.model.tensor import Tensor
from opwitness.oracles.stages.round import CaseState, CheckedDerivation, Round


class Grown(CheckedDerivation, frozen=True, forbid_unknown_fields=True):
    """The first fields are those of a `Growth`, whose size the check chooses."""

    dims: tuple[tuple[str, int], ...]
    options: tuple[tuple[str, int], ...] = ()
    backward: bool = False
    shifted: tuple[str, ...] = ()  # Indices into the size that grows. They move to its new end.

    key = "grown"
    effort = dataclasses.replace(SPARING, explains=False)

    def to(self, size: int) -> Growth:
        return Growth(self.dims, self.options, size, self.backward)

    def as_run(self, case: Case, scale: int) -> Case:
        """With its options and indices as they were. The tensors that grow are left small."""
        if not scale:
            return case
        label, dim = self.dims[0]
        shift = scale - case.tensors[label].shape[dim]

        def moved(label: str, tensor: Tensor) -> Tensor:
            if label not in self.shifted or scale > np.iinfo(tensor.dtype).max:
                return tensor
            return Tensor.laid_out(tensor.spec, tensor.numbers() + shift)

        return case.with_calls(map_tensors(self.to(scale).with_options(case.first_call), moved))

    def unfit(self, case: Case) -> str | None:
        """Why the case cannot grow so, if it cannot."""
        tensors, args, sizes = case.tensors, case.first_call, set()
        for label, dim in self.dims:
            tensor = tensors.get(label)
            if not (tensor and tensor.spec.is_plain and tensor.numel and 0 <= dim < tensor.ndim):
                return f"{label} must be a contiguous tensor with elements and a dimension {dim}"
            sizes.add(tensor.shape[dim])
        for name, at in self.options:
            items = dict(enumerate(item for _, item in with_label(name, args.get(name))))
            if type(items.get(at)) is not int:
                return f"{name} must have an integer at position {at}"
            sizes.add(items[at])
        for label in self.shifted:
            if label not in tensors or tensors[label].dtype not in INDEX_DTYPES:
                return f"{label} must hold indices"
        return None if self.dims and len(sizes) == 1 else "it must name sizes that are equal"

    def check(self, state: CaseState, round_: Round) -> None:
        """Check the grown call if the small one passes. The small one's problems stay its own."""
        small, path = state.case.with_plan(derived=()), round_.main_path
        state.problems = [replace(each, instead=each.instead or small) for each in state.problems]
        has_passed = all(path_of(each.symptom) is not path for each in state.problems)
        if not (has_passed and state.compared and state.is_legal and round_.judges(path)):
            return
        problems = None
        if (launches := state.verdict().launches) and launches.count and not self.unfit(small):
            problems = GrownCheck(state, round_, self).problems()
        state.problems += problems or []
        state.compared, state.unsupported = problems is not None, problems is None


def settings_of(case: Case) -> Grown | None:
    return next((each for each in case.plan.derived if isinstance(each, Grown)), None)


def decode(raw: object, case: Case) -> Grown:
    if len(case.calls) > 1 or case.plan != Plan(case.plan.source, config=case.plan.config):
        raise FieldError("plan.grown", "needs a single call, and no other plan")
    try:
        grown = msgspec.convert(raw, Grown)
    except (msgspec.ValidationError, UnicodeEncodeError) as error:
        raise FieldError("plan.grown", str(error)) from None
    if cause := grown.unfit(case):
        raise FieldError("plan.grown", cause)
    return grown
