"""Where the built-in kinds depart from the default rules of identity."""

from collections.abc import Sequence

from msgspec.structs import replace

from opwitness.model.dtypes import HALVES, is_float
from opwitness.model.error_size import ErrorSize
from opwitness.model.kinds.base import Key, Kind, all_conditions
from opwitness.model.names import stem
from opwitness.model.paths import path_of
from opwitness.model.problem import Symptom
from opwitness.model.routes import (
    DYNAMIC,
    INFERENCE,
    MAGNITUDES,
    MIXED_DTYPES,
    TRAIT,
    Features,
    Route,
    aspect_of,
    essential,
    family,
    follows,
    layouts_in,
    without_aspects,
)

# Marks: the error is slight, or the witness has no float in it.
_SLIGHT, _INTEGRAL = "slight", "integral"
ANY_INPUT = "any input"  # The site of a wrong derivative that has one cause, whatever the call.


class Memory(Kind):
    """A line at fault is one defect, whichever pointer it was given."""

    def is_same_symptom(self, mine: Symptom, other: Symptom) -> bool:
        return replace(other, pointer=mine.pointer) == mine

    def is_alike(
        self, mine: Symptom, routes: Sequence[Route], other: Symptom, features: Features
    ) -> bool:
        is_followed = any(follows(route, features) for route in routes)
        is_same = self.is_same_symptom(mine, other)
        return is_same and (self.has_one_cause(mine, routes[0]) or is_followed)


class Stateful(Memory):
    """A defect that earlier calls cause. Which ones is chance, so an op's path has just one."""

    def has_one_cause(self, symptom: Symptom, route: Route) -> bool:
        return True

    def cause_in_route(self, symptom: Symptom, route: Route) -> Key:
        return ()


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


def _loses_precision(route: Route) -> bool:
    is_half = any(values[0] in HALVES for values in route.values())
    return is_half and any(aspect_of(name) in (*MAGNITUDES, "long") for name in route)


class Gradient(Kind):
    """A wrong derivative. Its site names the input, which may have several defects."""

    def is_located(self, symptom: Symptom, route: Route) -> bool:
        return symptom.site == ANY_INPUT

    def cause(self, symptom: Symptom, route: Route) -> Key:
        is_located = self.is_located(symptom, route)
        return symptom.site, *(() if is_located else all_conditions(_without_sizes(route)))

    def is_alike(
        self, mine: Symptom, routes: Sequence[Route], other: Symptom, features: Features
    ) -> bool:
        return other.site == mine.site and super().is_alike(mine, routes, other, features)

    def needed_routes(self, routes: Sequence[Route], marks: Sequence[str]) -> list[Route]:
        return list(map(_without_sizes, routes))


def _without_sizes(route: Route) -> Route:
    """Signs and ranks are in a route mostly because shrinking found no other values that fail."""
    return without_aspects(route, ("fraction", "negative", "rank"))


class Crash(Kind):
    """A death. A compiler may die of many causes with one signal, which then is no site."""

    def is_located(self, symptom: Symptom, route: Route) -> bool:
        return super().is_located(symptom, route) and not _has_only_a_signal(symptom)

    def cause(self, symptom: Symptom, route: Route) -> Key:
        cause = super().cause(symptom, route)
        return (symptom.site, *cause) if _has_only_a_signal(symptom) else cause

    def is_alike(
        self, mine: Symptom, routes: Sequence[Route], other: Symptom, features: Features
    ) -> bool:
        is_elsewhere = _has_only_a_signal(mine) and other.site != mine.site
        return not is_elsewhere and super().is_alike(mine, routes, other, features)


def _has_only_a_signal(symptom: Symptom) -> bool:
    return ": died with " in (symptom.site or "")


class Metadata(Kind):
    def is_grave(self, symptom: Symptom) -> bool:
        """What is inferred of a later output seldom reaches a model, as most are for gradients."""
        is_inferred = path_of(symptom).infers_metadata
        return super().is_grave(symptom) and not (is_inferred and symptom.output)


class Shape(Metadata):
    def depends_on_memory(self, symptom: Symptom) -> bool:
        """True for code that sees the data, since it may take a size from it."""
        return not path_of(symptom).infers_metadata


class Stride(Metadata):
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


def _inference(route: Route) -> str | None:
    return route.get(INFERENCE, (None,))[0]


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


class RejectsValid(Kind):
    """A refused legal call. Code that cannot resize or take symbols may fail at any site."""

    def is_located(self, symptom: Symptom, route: Route) -> bool:
        is_incidental = layouts_in(route) or _unhandled_mode(route)
        return super().is_located(symptom, route) and not is_incidental

    def cause(self, symptom: Symptom, route: Route) -> Key:
        if mode := _unhandled_mode(route):
            return mode, stem(symptom.op)
        return super().cause(symptom, route)


def _unhandled_mode(route: Route) -> str | None:
    return next((name for name in (INFERENCE, DYNAMIC) if name in route), None)
