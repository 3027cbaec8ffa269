"""The identity of a wrong shape, dtype or strides."""

from collections.abc import Sequence

from opwitness.model.kinds.base import Key, Kind
from opwitness.model.paths import path_of
from opwitness.model.problem import Symptom
from opwitness.model.routes import (
    INFERENCE,
    Features,
    Route,
    aspect_of,
    family,
)


class Shape(Kind):
    def depends_on_memory(self, symptom: Symptom) -> bool:
        """True for code that sees the data, since it may take a size from it."""
        return not path_of(symptom).infers_metadata


class Stride(Kind):
    """Wrong strides. If one formula infers them, all failures of an output are one defect."""

    def identity(self, symptom: Symptom, route: Route) -> Key:
        if path_of(symptom).infers_metadata:
            return symptom.site, _inference(route)
        return super().identity(symptom, route)

    def has_one_cause(self, symptom: Symptom, route: Route) -> bool:
        return path_of(symptom).infers_metadata or super().has_one_cause(symptom, route)

    def is_alike(
        self, mine: Symptom, routes: Sequence[Route], other: Symptom, features: Features
    ) -> bool:
        if path_of(mine).infers_metadata:
            return other == mine and _inference(routes[0]) in (None, features.get(INFERENCE))
        return super().is_alike(mine, routes, other, features)


class Dtype(Stride):
    def deciding_conditions(self, route: Route) -> Key | None:
        """The dtypes, in whichever arguments, since one wrong promotion rule is the cause."""
        dtypes = {family(name, route[name]) for name in route if aspect_of(name) == "dtype"}
        return tuple(sorted(dtypes)) or super().deciding_conditions(route)

    def subjects(self, route: Route) -> list[str]:
        """The argument with the dtype, since another argument has another rule of promotion."""
        return [name for name in sorted(route) if aspect_of(name) == "dtype"][:1]


def _inference(route: Route) -> str | None:
    return route.get(INFERENCE, (None,))[0]
