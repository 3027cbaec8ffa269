"""The settings of a huge call: which tensors grow, as a case's plan holds them."""

import dataclasses

from msgspec.structs import replace

from opwitness.errors import FieldError
from opwitness.fuzz.derived.huge import growing
from opwitness.fuzz.derived.huge.check import TIME_FACTOR, HugeCheck
from opwitness.model.case import Args, Case, Plan
from opwitness.model.effort import SPARING
from opwitness.model.fields import as_list, as_object, as_text
from opwitness.model.paths import path_of
from opwitness.oracles.sandbox import time_limits
from opwitness.oracles.stages.round import CaseState, CheckedDerivation, Round


class Huge(CheckedDerivation, frozen=True):
    padded: tuple[str, ...]  # The inputs that get rows of zeros in front.
    shifted: str | None = None  # Indices that follow the first one's rows to their new place.

    key = "huge"
    effort = dataclasses.replace(SPARING, slow_runs=8, explains=False)
    time_factor = TIME_FACTOR

    def grow(self, args: Args, times: int) -> Args | None:
        return growing.grow_call(args, self.padded, self.shifted, times)

    def as_run(self, case: Case, scale: int) -> Case:
        args = scale and self.grow(case.first_call, scale)
        return case.with_calls(args) if args else case

    def check(self, state: CaseState, round_: Round) -> None:
        """Check the grown call if the small one passes. The small one's problems stay its own."""
        small, path = state.case.with_plan(derived=()), round_.main_path
        state.problems = [replace(each, instead=each.instead or small) for each in state.problems]
        has_passed = all(path_of(each.symptom) is not path for each in state.problems)
        if not (has_passed and state.compared and state.is_legal and round_.judges(path)):
            return
        can_run = (
            round_.executors[path].capabilities.takes_any_size and not round_.op.schema.written
        )
        problems = None
        if can_run and not growing.unfit(small.first_call, self.padded, self.shifted):
            check = HugeCheck(round_.executors, path, state, self.grow)
            with time_limits.without_grace():  # Its time limits come from a rehearsal.
                problems = check.problems([small.tensors[label] for label in self.padded])
        state.problems += problems or []
        state.compared, state.unsupported = problems is not None, problems is None


def decode(raw: object, case: Case) -> Huge:
    if len(case.calls) > 1 or case.plan != Plan(case.plan.source):
        raise FieldError("plan.huge", "needs a single call, and no other plan")
    given = as_object(raw, "plan.huge", required=("padded",), optional=("shifted",))
    listed = as_list(given["padded"], "plan.huge.padded")
    padded = tuple(
        dict.fromkeys(as_text(each, "plan.huge.padded", case.tensors) for each in listed)
    )
    if (shifted := given.get("shifted")) is not None:
        as_text(shifted, "plan.huge.shifted", case.tensors)
    cause = growing.unfit(case.first_call, padded, shifted) if padded else "names no tensor to pad"
    if cause:
        raise FieldError("plan.huge", cause)
    return Huge(padded, shifted)
