"""Other ways to run the fake path: traced with symbolic sizes, or on the bare meta device."""

from collections.abc import Iterator

from msgspec.structs import replace

from opwitness.fuzz.derived.sequences.draw import draw_sequences
from opwitness.fuzz.generation.derived import DerivedCall
from opwitness.fuzz.generation.draw import Draw
from opwitness.fuzz.generation.generate import draw_single_calls
from opwitness.fuzz.generation.op import Op
from opwitness.model.case import Case, Plan
from opwitness.model.routes import INFERENCE
from opwitness.model.search_space import SearchSpace

# A trace with symbols costs as much as five other structures with all their payloads.
_SHARE = 0.03
# A library has few ops, each with a fake kernel that few exports have tried.
_SHARE_OUTSIDE_ATEN = 0.15
_META_SHARE = 0.5


class Symbolic(DerivedCall):
    name = "symbolic"

    def draw(self, draw: Draw, op: Op) -> list[Case] | None:
        can_be_traced = draw.space.symbolic and (op.spec.is_torch_op or op.spec.needs_library)
        # Tracers rewrite `out=` calls, and most of those that torch generates take no symbols.
        can_be_traced = can_be_traced and not (op.spec.is_seeded and op.schema.outs)
        if can_be_traced and draw.chance(_SHARE if op.schema.is_aten else _SHARE_OUTSIDE_ATEN):
            return draw_sequences(draw, op, Plan(inference="symbolic"), symbolic=True)[:1]
        if draw.space.meta and draw.chance(_META_SHARE):
            return draw_single_calls(draw, op, Plan(inference="meta"))
        return None

    def features(self, case: Case) -> dict[str, str]:
        return {INFERENCE: case.plan.inference} if case.plan.inference else {}

    def phrase(self, feature: str, case: Case) -> str | None:
        if feature != INFERENCE:
            return None
        return "the bare meta device" if case.plan.inference == "meta" else "symbolic sizes"

    def simplify(self, case: Case) -> Iterator[Case]:
        if case.plan.inference:
            yield case.with_plan(inference=None)

    def space_around(self, witness: Case, space: SearchSpace) -> SearchSpace:
        return replace(space, symbolic=witness.plan.inference == "symbolic")


DERIVED_CALL = Symbolic()
