"""The identity of a wrong value."""

from collections.abc import Sequence

from opwitness.model.dtypes import HALVES, is_float
from opwitness.model.error_size import ErrorSize
from opwitness.model.kinds.base import Key, Kind
from opwitness.model.problem import Symptom
from opwitness.model.routes import (
    MAGNITUDES,
    MIXED_DTYPES,
    PAYLOAD_ASPECTS,
    TRAIT,
    Route,
    aspect_of,
    essential,
    layouts_in,
    without_aspects,
)

# Marks: the error is slight, or the witness has no float in it.
_SLIGHT, _INTEGRAL = "slight", "integral"


class Value(Kind):
    def deciding_conditions(self, route: Route) -> Key | None:
        if layouts_in(route):
            return None
        if f"{MIXED_DTYPES}.{TRAIT}" in route:
            return (MIXED_DTYPES,)
        if _loses_precision(route) or any(aspect_of(name) == "long" for name in route):
            # It does not matter which operands are half or long, so only the options count.
            options = [(name, min(route[name])) for name in route if not aspect_of(name)]
            return _loses_precision(route), *sorted(options)
        return None

    def spoils_any_output(self, symptom: Symptom, routes: Sequence[Route]) -> bool:
        return not self.is_located(symptom, routes[0]) and all(map(essential, routes))

    def marks(self, route: Route, error: ErrorSize | None, dtypes: Route) -> tuple[str, ...]:
        if _loses_precision(route):
            return ()
        marks = [_SLIGHT] if error and not error.is_gross else []
        if not any(is_float(dtype) for each in dtypes.values() for dtype in each):
            marks.append(_INTEGRAL)
        return tuple(marks)

    def needed_routes(self, routes: Sequence[Route], marks: Sequence[str]) -> list[Route]:
        if _SLIGHT in marks:
            return [without_aspects(essential(route), MAGNITUDES) for route in routes]
        return list(map(essential, routes) if any(map(_loses_precision, routes)) else routes)

    def is_vague(self, route: Route) -> bool:
        return all(aspect_of(name) in ("dtype", *PAYLOAD_ASPECTS) for name in route)


def _loses_precision(route: Route) -> bool:
    is_half = any(values[0] in HALVES for values in route.values())
    return is_half and any(aspect_of(name) in (*MAGNITUDES, "long") for name in route)
