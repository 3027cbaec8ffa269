"""A kind of defect: how the engine treats its failures, and when two of them are one defect.

Ids are digests of the keys that these methods return. Runs and histories store them, so
a change to a key needs a migration.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from opwitness.model.error_size import ErrorSize
from opwitness.model.names import stem
from opwitness.model.problem import Symptom
from opwitness.model.routes import (
    MAGNITUDES,
    RULE,
    TRAIT,
    Features,
    Route,
    aspect_of,
    derived_call_in,
    essential,
    family,
    follows,
    layouts_in,
)

Key = tuple[object, ...]

# A vector loop, a sign or a special value is reached through whichever operand has it.
_OF_ANY_OPERAND = ("long", "negative", "nan", "inf")


@dataclass(frozen=True, eq=False)
class Kind:
    """A kind of defect. Its methods take a witness's symptom and route."""

    name: str
    # A Jinja template of the statements that make a Python repro fail while the defect is there.
    # The built-in kinds have theirs in reports/repro/templates/.
    assertion: str = ""
    harm: str = "a wrong result"  # How the reason for a priority names it.
    is_mild: bool = False  # A caller sees it at once, or it leaves every value right.
    stops: bool = False  # The code did not go on with the call, whether or not it meant to stop.
    kills_process: bool = False
    is_timeout: bool = False  # Each rerun costs the whole time limit.
    is_metadata: bool = False  # The assertion's `got` is a wrong dtype, shape or strides.
    is_unsteady: bool = False  # The same defect may show as another kind in the next process.
    depends_on_payload: bool = False  # In ways that no feature names, so it can hide other defects.
    has_error_size: bool = False
    needs_earlier_calls: bool = False
    site_varies: bool = False  # An edit to the witness may move the same defect to another site.
    may_be_state: bool = False  # In a sequence, an earlier call may be the cause.
    may_be_stray_read: bool = False  # Memory that the code was not given may be the cause.
    may_be_misread: bool = False  # An input that is read in another layout or dtype may be.

    def identity(self, symptom: Symptom, route: Route) -> Key:
        """What tells the defect from others of its op, path and kind, with no line number."""
        if self.is_located(symptom, route) and symptom.site != symptom.stable_site:
            return symptom.stable_site, symptom.rule, self.cause_in_route(symptom, route)
        return self.cause(symptom, route)

    def is_located(self, symptom: Symptom, route: Route) -> bool:
        """Whether a line of code or an unchecked rule identifies the defect."""
        return bool(symptom.site or symptom.rule)

    def has_one_cause(self, symptom: Symptom, route: Route) -> bool:
        """Whether every failure with this symptom is this defect, whatever its features."""
        return self.is_located(symptom, route) or derived_call_in(route) is not None

    def cause(self, symptom: Symptom, route: Route) -> Key:
        """What every route to the same defect shares."""
        if self.is_located(symptom, route):
            return symptom.site, symptom.rule
        return self.cause_in_route(symptom, route)

    def cause_in_route(self, symptom: Symptom, route: Route) -> Key:
        if derived := derived_call_in(route):
            return derived, stem(symptom.op)
        return self.deciding_conditions(route) or all_conditions(route)

    def deciding_conditions(self, route: Route) -> Key | None:
        """The part of a route that names the cause, where the other conditions only lead to it."""
        if layouts := layouts_in(route):
            return layouts
        # An unhandled corner case fails under any options. Ops list their telling traits first.
        corners = [name for aspect in (RULE, TRAIT) for name in route if aspect_of(name) == aspect]
        return tuple(corners[:1])

    def is_alike(
        self, mine: Symptom, routes: Sequence[Route], other: Symptom, features: Features
    ) -> bool:
        """Whether another failure of the same op, path and kind looks like this defect."""
        if self.is_located(mine, routes[0]):
            return other == mine
        return other.output == mine.output and any(follows(route, features) for route in routes)

    def spoils_any_output(self, symptom: Symptom, routes: Sequence[Route]) -> bool:
        """Whether the defect may show first in another output than the witness's."""
        return False

    def marks(self, route: Route, error: ErrorSize | None, dtypes: Route) -> tuple[str, ...]:
        """What sets the witness apart from another defect with the same route."""
        return ()

    def needed_routes(self, routes: Sequence[Route], marks: Sequence[str]) -> list[Route]:
        """The routes, without the conditions that only this witness needs."""
        return list(routes)

    def depends_on_memory(self, symptom: Symptom) -> bool:
        """Whether misread memory can cause it, by what that happens to hold."""
        return not self.is_metadata

    def is_grave(self, symptom: Symptom) -> bool:
        """Whether the defect has a high priority if an ordinary legal call shows it."""
        return not self.is_mild

    def is_same_symptom(self, mine: Symptom, other: Symptom) -> bool:
        """Whether an edited witness still fails in the same way."""
        if self.site_varies:
            other = replace(other, site=mine.site, function=mine.function)
        return other == mine


def all_conditions(route: Route) -> Key:
    conditions = {
        (aspect, "") if aspect in _OF_ANY_OPERAND else (name, family(name, values))
        for name, values in essential(route).items()
        if (aspect := aspect_of(name)) not in MAGNITUDES
    }
    return tuple(sorted(conditions))
