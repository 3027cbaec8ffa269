"""The settings of a huge call: which tensors grow, as a case's plan holds them."""

import dataclasses

from msgspec.structs import replace

from opwitness.errors import FieldError
from opwitness.fuzz.derived.huge import growing
from opwitness.fuzz.derived.huge.check import TIME_FACTOR, HugeCheck
from opwitness.model.case import Args, Case, Plan
from opwitness.model.effort import SPARING
from opwitness.model.fields import as_list, as_object, as_text
from opwitness.model.paths import EAGER, KERNEL
from opwitness.model.problem import Verdict
from opwitness.oracles.op_spec import OpSpec
from opwitness.oracles.runner import DerivedRun, Runner, RunOptions
from opwitness.oracles.sandbox import time_limits


class Huge(DerivedRun, frozen=True):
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

    def run(self, runner: Runner, op: OpSpec, case: Case, options: RunOptions) -> Verdict:
        """The small call's problems stay its own, so that a huge finding needs the size."""
        [[small]] = runner.run_round(op, [[case]], options)
        small.problems = [replace(each, instead=each.instead or case) for each in small.problems]
        path = KERNEL if KERNEL in runner.executors else EAGER
        has_passed = all(each.symptom.path != path.name for each in small.problems)
        if has_passed and small.compared and small.is_legal and options.only in (None, path.name):
            problems, can_grow = None, not growing.unfit(case.first_call, self.padded, self.shifted)
            if can_grow and runner.target.capabilities.takes_any_size and not op.schema.written:
                check = HugeCheck(runner, path, small, self.grow)
                with time_limits.hasty():  # Its time limits come from a rehearsal.
                    problems = check.problems([case.tensors[label] for label in self.padded])
            small.problems += problems or []
            small.compared, small.unsupported = problems is not None, problems is None
        return small.verdict()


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
    if (
        cause := growing.unfit(case.first_call, padded, shifted)
        if padded
        else "names no tensor to pad"
    ):
        raise FieldError("plan.huge", cause)
    return Huge(padded, shifted)
