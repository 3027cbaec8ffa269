"""What tells one defect from another: a symptom, and the trigger that brings it on."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import cached_property

import msgspec
from msgspec.structs import replace

from opwitness.model.dtypes import FLOAT8S, HALVES, float8_family, is_float
from opwitness.model.extent import Extent, Occurrence
from opwitness.model.outcome import DEATHS
from opwitness.model.problem import Symptom
from opwitness.model.routes import (
    ANY_LAYOUT,
    BROADCASTING,
    DYNAMIC,
    HUGE,
    INFERENCE,
    MAGNITUDES,
    MIXED_DTYPES,
    ODDLY_STRIDED,
    PAYLOAD_ASPECTS,
    RULE,
    TRAIT,
    VALUE_ASPECTS,
    Features,
    Route,
    aspect_of,
    follows,
    unplaced,
    without_aspects,
)

_LAYOUT_ASPECTS = ("layout", "offset")
_METADATA = ("dtype", "shape", "stride")
# Marks that set a defect apart from another with the same trigger.
SLIGHT, INTEGRAL = "slight", "integral"


class Signature(msgspec.Struct, frozen=True, dict=True):
    symptom: Symptom
    routes: tuple[Route, ...]  # One defect can be reached in several ways; the witness's is first.
    extent: Extent | None = None  # If it was surveyed.
    marks: tuple[str, ...] = ()
    is_recorded: bool = False  # It is a corpus's, and so stands for its extent and no more.

    @cached_property
    def id(self) -> str:
        """It hashes no line number and no wording, so it stays as the code is edited."""
        symptom = self.symptom
        if self._is_one_formula:
            cause: tuple[object, ...] = (symptom.site, self._inference)
        elif self._is_located and symptom.site != symptom.stable_site:
            cause = (symptom.stable_site, symptom.rule, self._cause_in_route())
        else:
            cause = self._cause()
        return _digest((symptom.op, symptom.path, symptom.kind, symptom.output, cause, *self.marks))

    @property
    def group(self) -> str:
        """Equal for findings with one cause, in one op or several."""
        symptom = self.symptom
        is_size_from_data = symptom.kind == "shape" and symptom.path in ("eager", "kernel")
        if self._layouts and (symptom.kind not in _METADATA or is_size_from_data):
            # Misread memory gives wrong values, refusals or crashes, by the luck of what it holds.
            # Ops share the code that broadcasts; otherwise each reads its own inputs.
            broadcasts = f"{BROADCASTING}.{TRAIT}" in self.routes[0]
            return _digest(
                (symptom.path, BROADCASTING if broadcasts else (self._layouts, _stem(symptom.op)))
            )
        if self._unhandled_mode == INFERENCE:  # Many ops fail in one helper that takes no symbols.
            return _digest((symptom.path, symptom.kind, symptom.site))
        if self._skips_checks:
            return _digest((symptom.path, symptom.kind, _stem(symptom.op)))
        # A fake kernel is often the decomposition itself.
        is_shared = symptom.path == "decomposition" and symptom.kind not in ("value", *DEATHS)
        path = "fake" if is_shared else symptom.path
        cause, names = self._cause(), sorted(self.routes[0])
        # A missing check lets one call through, and makes another crash.
        rules = [name.removesuffix(f".{RULE}") for name in names if aspect_of(name) == RULE]
        if rule := symptom.rule or (symptom.kind in DEATHS and next(iter(rules), None)):
            return _digest((symptom.path, rule))
        # "Wrong on plain inputs", or "imprecise in half", says nothing about other ops.
        is_vague = all(aspect_of(name) in ("dtype", *PAYLOAD_ASPECTS) for name in names)
        if not self._is_located and (not cause or (is_vague and symptom.kind == "value")):
            return _digest((path, symptom.kind, cause, symptom.op.rpartition(".")[0]))
        # The same dtypes in another argument are another rule of promotion.
        subject = [name for name in names if symptom.kind == aspect_of(name) == "dtype"][:1]
        return _digest((path, symptom.kind, cause, subject))

    def explains(self, occurrence: Occurrence) -> bool:
        """Whether a failure is just this defect again."""
        symptom, extent = occurrence.symptom, self.extent
        if symptom.key != self.symptom.key:
            return False
        if extent and self.is_recorded:
            return extent.covers(occurrence)
        if not self._is_alike(symptom, occurrence.features):
            return False
        return (self.has_one_cause and symptom.kind != "stateful") or self.reaches(occurrence)

    def reaches(self, occurrence: Occurrence) -> bool:
        """Whether the defect is seen in a failure's dtypes, and with as large an error."""
        extent = self.extent
        return not extent or (
            extent.has_dtypes_of(occurrence) and extent.allows_error_of(occurrence)
        )

    def _is_alike(self, symptom: Symptom, features: Features) -> bool:
        mine = self.symptom
        if self._skips_checks:
            return replace(symptom, rule=mine.rule) == mine
        if self._is_one_formula:
            return symptom == mine and self._inference in (None, features.get(INFERENCE))
        if self._is_located or symptom.kind in ("memory", "stateful"):
            return symptom == mine and (self.has_one_cause or self._is_followed(features))
        # One wrong computation spoils several outputs, and any of them may be the first to show it.
        spreads = mine.kind == "value" and all(map(_essential, self.routes))
        return (spreads or symptom.output == mine.output) and self._is_followed(features)

    @property
    def has_one_cause(self) -> bool:
        """Whether its symptom says which code is wrong, so that all ways there are one defect."""
        is_rare = self.symptom.kind == "stateful" or HUGE in self.routes[0]
        return is_rare or self._skips_checks or self._is_one_formula or self._is_located

    @property
    def _is_one_formula(self) -> bool:
        """Fake kernels and decompositions get an output's dtype or strides from a single rule.

        If that is wrong, it is so for many inputs that look unalike.
        """
        return self.symptom.path in ("fake", "decomposition") and self.symptom.kind in (
            "dtype",
            "stride",
        )

    @property
    def _skips_checks(self) -> bool:
        """A decomposition that leaves out eager's checks lets the calls of many rules through."""
        return (self.symptom.path, self.symptom.kind) == ("decomposition", "accepts-invalid")

    @property
    def _unhandled_mode(self) -> str | None:
        """Code that cannot resize, or take symbols, trips over whichever check comes first."""
        modes = (name for name in (INFERENCE, DYNAMIC) if name in self.routes[0])
        return next(modes, None) if self.symptom.kind == "rejects-valid" else None

    @property
    def _inference(self) -> str | None:
        return self.routes[0].get(INFERENCE, (None,))[0]

    def absorbs(self, other: "Signature", its_witness: Occurrence) -> bool:
        """Whether `other` is this defect again, perhaps with conditions that it does not need."""
        if self.id == other.id:
            return True
        if not self.explains(its_witness):
            return False
        return not (self.can_hide_others and self.lacks_exact_condition(other.routes[0]))

    def _is_followed(self, features: Features) -> bool:
        return any(follows(route, features) for route in self.needed_routes)

    @cached_property
    def needed_routes(self) -> list[Route]:
        """The routes without what is incidental to a loss of precision."""
        if SLIGHT in self.marks:
            return [without_aspects(_essential(route), MAGNITUDES) for route in self.routes]
        is_imprecise = self.symptom.kind == "value" and any(map(_loses_precision, self.routes))
        return [_essential(route) if is_imprecise else route for route in self.routes]

    @property
    def _layouts(self) -> tuple[str, ...]:
        """The layouts in the trigger that the code may be misreading."""
        return tuple(
            name
            for name, values in sorted(self.routes[0].items())
            if aspect_of(name) in _LAYOUT_ASPECTS and values[0] != ODDLY_STRIDED
        )

    @property
    def _is_located(self) -> bool:
        """Whether a line of code or an unchecked rule identifies it, whatever leads there."""
        symptom = self.symptom
        if symptom.kind in ("accepts-invalid", "rejects-valid") and self._layouts:
            return False  # The check is sound, and was shown the wrong memory.
        return bool(symptom.site or symptom.rule) and not self._unhandled_mode

    @property
    def can_hide_others(self) -> bool:
        """A wrong value's trigger may be a pattern in the payload, which no feature names.

        Its route then matches far more cases than fail because of it.
        """
        return self.symptom.kind == "value"

    @property
    def is_recorded_for_some_values(self) -> bool:
        """Whether it is a corpus's, and needs values that a plain payload does not have."""
        return self.is_recorded and all(
            any(aspect_of(name) in VALUE_ASPECTS for name in route) for route in self.routes
        )

    def lacks_exact_condition(self, conditions: Mapping[str, Sequence[str]]) -> bool:
        """Whether there is a layout or half dtype here that this defect does not need.

        Either can be taken away without changing any value, so a failure that needs one is
        provably another defect.
        """
        needed = {name for route in self.routes for name in route}
        needs_dtype = any(aspect_of(name) == "dtype" for name in needed)
        return any(
            (aspect_of(name) in _LAYOUT_ASPECTS and ANY_LAYOUT not in needed)
            or (values[0] in HALVES and not needs_dtype)
            for name, values in conditions.items()
            if name not in needed
        )

    def _cause(self) -> tuple[object, ...]:
        """The part of the signature that every route to the same defect shares."""
        if self._skips_checks:
            return ()
        if self._unhandled_mode:
            return self._unhandled_mode, _stem(self.symptom.op)
        if self._is_located:
            return self.symptom.site, self.symptom.rule
        return self._cause_in_route()

    def _cause_in_route(self) -> tuple[object, ...]:
        if self.symptom.kind == "stateful":
            return ()
        route = self.routes[0]
        if HUGE in route:
            return HUGE, _stem(self.symptom.op)
        aspects = {aspect_of(name) for name in route}
        if self.symptom.kind == "dtype" and "dtype" in aspects:
            # One wrong promotion rule shows through whichever arguments have these dtypes.
            return tuple(
                sorted({_family(k, v) for k, v in route.items() if aspect_of(k) == "dtype"})
            )
        # A corner case that is not handled fails under whichever options lead past it.
        if self.symptom.kind != "value":
            if self._layouts:
                return self._layouts
            # Ops list their traits with the most telling first.
            for corner in (RULE, TRAIT):
                if corner in aspects:
                    return (next(name for name in route if aspect_of(name) == corner),)
        elif f"{MIXED_DTYPES}.{TRAIT}" in route and not self._layouts:
            return (MIXED_DTYPES,)
        elif not self._layouts and (_loses_precision(route) or "long" in aspects):
            # Which operands are half or long, and how their terms meet, is only the way there.
            options = [item for item in route.items() if not aspect_of(item[0])]
            return _loses_precision(route), *sorted((name, min(values)) for name, values in options)
        # A vector loop, a sign or a special value is reached through whichever operand has it.
        return tuple(
            sorted(
                {
                    (aspect, "")
                    if (aspect := aspect_of(name)) in ("long", "negative", "nan", "inf")
                    else (name, _family(name, values))
                    for name, values in _essential(route).items()
                    if aspect_of(name) not in MAGNITUDES
                }
            )
        )


def marks_for(route: Route, witness: Occurrence) -> tuple[str, ...]:
    """What a trigger leaves unsaid: that the error is slight, or that floats do not show it."""
    if witness.symptom.kind != "value" or _loses_precision(route):
        return ()
    marks = [SLIGHT] if witness.error and not witness.error.is_gross else []
    has_floats = any(is_float(dtype) for dtypes in witness.dtypes.values() for dtype in dtypes)
    return (*marks, *([] if has_floats else [INTEGRAL]))


def _stem(op: str) -> str:
    """Equal for ops that are forms of one another, such as `_embedding_bag_forward_only`."""
    return "_".join(op.split(".")[1].strip("_").split("_")[:2])


def _loses_precision(route: Route) -> bool:
    is_half = any(values[0] in HALVES for values in route.values())
    return is_half and any(aspect_of(name) in (*MAGNITUDES, "long") for name in route)


def _essential(route: Route) -> Route:
    """Lost precision shows through long, large or cancelling payloads alike."""
    has_dtype = any(aspect_of(name) == "dtype" for name in route)
    return without_aspects(route, (*PAYLOAD_ASPECTS, "rank") if has_dtype else ())


def _family(feature: str, values: tuple[str, ...]) -> str:
    if aspect_of(feature) == "layout":
        return ""
    return min(_kin(value) for value in values)


def _kin(value: str) -> str:
    if value in FLOAT8S:
        return float8_family(value)
    return "half" if value in HALVES else value


def _digest(key: object) -> str:
    return hashlib.sha256(unplaced(repr(key)).encode()).hexdigest()[:8]
