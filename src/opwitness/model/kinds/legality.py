"""The identity of an illegal call that is accepted, and of a legal one that is refused."""

from collections.abc import Sequence

from msgspec.structs import replace

from opwitness.model.kinds.base import Key, Kind
from opwitness.model.names import stem
from opwitness.model.paths import path_of
from opwitness.model.problem import Symptom
from opwitness.model.routes import (
    DYNAMIC,
    INFERENCE,
    Features,
    Route,
    layouts_in,
)


class AcceptsInvalid(Kind):
    """An accepted illegal call. A decomposition omits all checks, so it has one such defect."""

    def is_located(self, symptom: Symptom, route: Route) -> bool:
        # With a layout in the route, the check is sound and was shown the wrong memory.
        return super().is_located(symptom, route) and not layouts_in(route)

    def has_one_cause(self, symptom: Symptom, route: Route) -> bool:
        return path_of(symptom).is_composite or super().has_one_cause(symptom, route)

    def cause(self, symptom: Symptom, route: Route) -> Key:
        return () if path_of(symptom).is_composite else super().cause(symptom, route)

    def is_alike(
        self, mine: Symptom, routes: Sequence[Route], other: Symptom, features: Features
    ) -> bool:
        if path_of(mine).is_composite:
            return replace(other, rule=mine.rule) == mine
        return super().is_alike(mine, routes, other, features)

    def group_by_cause(self, symptom: Symptom, route: Route) -> Key:
        if path_of(symptom).is_composite:
            return symptom.path, self.name, stem(symptom.op)
        return super().group_by_cause(symptom, route)


class RejectsValid(Kind):
    """A refused legal call. Code that cannot resize or take symbols may fail at any site."""

    def is_located(self, symptom: Symptom, route: Route) -> bool:
        is_incidental = layouts_in(route) or _unhandled_mode(route)
        return super().is_located(symptom, route) and not is_incidental

    def cause(self, symptom: Symptom, route: Route) -> Key:
        if mode := _unhandled_mode(route):
            return mode, stem(symptom.op)
        return super().cause(symptom, route)

    def group_by_cause(self, symptom: Symptom, route: Route) -> Key:
        if INFERENCE in route:  # Many ops fail in one helper that takes no symbols.
            return symptom.path, self.name, symptom.site
        return super().group_by_cause(symptom, route)


def _unhandled_mode(route: Route) -> str | None:
    return next((name for name in (INFERENCE, DYNAMIC) if name in route), None)
