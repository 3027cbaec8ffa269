"""The identity of a memory error, and of state that one call leaves for the next."""

from collections.abc import Sequence

from opwitness.model.kinds.base import Key, Kind
from opwitness.model.problem import Symptom
from opwitness.model.routes import (
    Features,
    Route,
    follows,
)


class Memory(Kind):
    def is_alike(
        self, mine: Symptom, routes: Sequence[Route], other: Symptom, features: Features
    ) -> bool:
        is_followed = any(follows(route, features) for route in routes)
        return other == mine and (self.has_one_cause(mine, routes[0]) or is_followed)


class Stateful(Memory):
    """A defect that earlier calls cause. Which ones is chance, so an op's path has just one."""

    def has_one_cause(self, symptom: Symptom, route: Route) -> bool:
        return True

    def cause_in_route(self, symptom: Symptom, route: Route) -> Key:
        return ()
