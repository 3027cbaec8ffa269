"""What tells one defect from another: a symptom, and the routes that trigger it."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import cached_property

import msgspec

from opwitness.model.dtypes import HALVES
from opwitness.model.extent import Extent, Occurrence
from opwitness.model.kinds import kind_of
from opwitness.model.kinds.base import Kind
from opwitness.model.problem import Symptom
from opwitness.model.routes import (
    ANY_LAYOUT,
    LAYOUT_ASPECTS,
    Route,
    aspect_of,
    needs_certain_values,
    unplaced,
)


class Signature(msgspec.Struct, frozen=True, dict=True):
    """A defect. The symptom's kind decides which failures and findings are the same defect."""

    symptom: Symptom
    routes: tuple[Route, ...]  # One defect can be reached in several ways; the witness's is first.
    extent: Extent | None = None  # Set once it has been surveyed.
    marks: tuple[str, ...] = ()
    is_recorded: bool = False  # It is from a corpus, and so explains only what its extent covers.

    @classmethod
    def of(cls, route: Route, witness: Occurrence) -> "Signature":
        marks = kind_of(witness.symptom).marks(route, witness.error, witness.dtypes)
        return cls(witness.symptom, (route,), marks=marks)

    @cached_property
    def kind(self) -> Kind:
        return kind_of(self.symptom)

    @cached_property
    def id(self) -> str:
        """A stable name. It hashes no line number and no wording, so it survives edits."""
        symptom = self.symptom
        identity = self.kind.identity(symptom, self.routes[0])
        return digest((*symptom.key, symptom.output, identity, *self.marks))

    @property
    def has_one_cause(self) -> bool:
        return self.kind.has_one_cause(self.symptom, self.routes[0])

    @cached_property
    def needed_routes(self) -> list[Route]:
        return self.kind.needed_routes(self.routes, self.marks)

    def explains(self, occurrence: Occurrence) -> bool:
        """Whether a failure is this defect again."""
        symptom, kind = occurrence.symptom, self.kind
        if symptom.key != self.symptom.key:
            return False
        if self.extent and self.is_recorded:
            return self.extent.covers(occurrence)
        if kind.spoils_any_output(self.symptom, self.routes):
            symptom = msgspec.structs.replace(symptom, output=self.symptom.output)
        if not kind.is_alike(self.symptom, self.needed_routes, symptom, occurrence.features):
            return False
        return (self.has_one_cause and not kind.needs_earlier_calls) or self.reaches(occurrence)

    def reaches(self, occurrence: Occurrence) -> bool:
        """Whether the defect has been seen in a failure's dtypes, and with as large an error."""
        extent = self.extent
        return not extent or (
            extent.has_dtypes_of(occurrence) and extent.allows_error_of(occurrence)
        )

    def absorbs(self, other: "Signature", its_witness: Occurrence) -> bool:
        """Whether `other` is this defect again, perhaps with conditions that it does not need."""
        if self.id == other.id:
            return True
        if not self.explains(its_witness):
            return False
        return not (self.kind.depends_on_payload and self.lacks_exact_condition(other.routes[0]))

    @property
    def is_recorded_for_some_values(self) -> bool:
        """Whether it is from a corpus, and needs values that a plain payload does not have."""
        return self.is_recorded and all(map(needs_certain_values, self.routes))

    def lacks_exact_condition(self, conditions: Mapping[str, Sequence[str]]) -> bool:
        """Whether the conditions have a layout or a half dtype that this defect does not need.

        Either can be taken away without changing any value, so a failure that needs one is
        provably another defect.
        """
        needed = {name for route in self.routes for name in route}
        needs_dtype = any(aspect_of(name) == "dtype" for name in needed)
        return any(
            (aspect_of(name) in LAYOUT_ASPECTS and ANY_LAYOUT not in needed)
            or (values[0] in HALVES and not needs_dtype)
            for name, values in conditions.items()
            if name not in needed
        )


def digest(key: object) -> str:
    return hashlib.sha256(unplaced(repr(key)).encode()).hexdigest()[:8]
