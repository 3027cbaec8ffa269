"""Sequences: several calls to one instance of an op, or to separate instances in one process."""

from collections.abc import Iterator, Sequence
from functools import partial

from opwitness.fuzz.derived.sequences.draw import draw_sequences
from opwitness.fuzz.generation.derived import DerivedCall, Pass
from opwitness.fuzz.generation.draw import Draw
from opwitness.fuzz.generation.op import Op
from opwitness.model.case import Case, Plan, tidy_bounds, upper_bounds
from opwitness.model.routes import DYNAMIC, PRESENT

_SEPARATE = "call.separate"
_SHARE = 0.04


class Sequences(DerivedCall):
    name = "sequences"

    def draw(self, draw: Draw, op: Op) -> list[Case] | None:
        if draw.in_sequence is not None:  # A compiler traces it.
            return draw_sequences(draw, op, Plan(), symbolic=True) if draw.in_sequence else None
        if not draw.supported.is_static and draw.chance(_SHARE):
            return draw_sequences(draw, op, Plan(), symbolic=False)
        return None

    def features(self, case: Case) -> dict[str, str]:
        if case.is_dynamic:
            return {DYNAMIC: "sequence" if len(case.calls) > 1 else "bounds"}
        return {_SEPARATE: PRESENT} if case.plan.separate else {}

    def phrase(self, feature: str, case: Case) -> str | None:
        count = len(case.calls)
        dynamic = f"{count} calls to one instance" if count > 1 else "a plan for larger inputs"
        return {DYNAMIC: dynamic, _SEPARATE: f"{count} calls in one process"}.get(feature)

    def simplify(self, case: Case) -> Iterator[Case]:
        if case.plan.bounds:
            yield case.with_plan(bounds=())
        if len(calls := case.calls) > 1:
            alone = [(call,) for call in calls]
            for kept in alone + [calls[:at] + calls[at + 1 :] for at in range(len(calls))]:
                yield tidy_bounds(case.with_calls(*kept))
            # A call may matter only for the size that it added to the plan.
            bounds = tuple(upper_bounds(case).items())
            for kept in alone:
                yield tidy_bounds(case.with_calls(*kept).with_plan(bounds=bounds))

    def adapt_passes(self, case: Case, passes: Sequence[Pass]) -> Sequence[Pass]:
        if not case.plan.separate:
            return passes
        return _fewer_separate_calls, *(partial(_on_separate_calls, each) for each in passes)


def _fewer_separate_calls(op: Op, case: Case) -> Iterator[Case]:
    calls = case.calls
    yield from (case.with_calls(*calls[:at], *calls[at + 1 :]) for at in range(len(calls) - 1))


def _on_separate_calls(shrink_pass: Pass, op: Op, case: Case) -> Iterator[Case]:
    """The same edit to every call, which keeps what they have in common, and then to each alone."""
    singles = [Case(case.op, (args,)) for args in case.calls]
    for edits in zip(*(shrink_pass(op, single) for single in singles), strict=False):
        yield case.with_calls(*(edit.first_call for edit in edits))
    for at, single in enumerate(singles):
        for edit in shrink_pass(op, single):
            yield case.with_calls(*case.calls[:at], edit.first_call, *case.calls[at + 1 :])


DERIVED_CALL = Sequences()
