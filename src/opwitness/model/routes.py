"""Features and routes: the terms in which a trigger is stated.

A case's *features* are the ways in which it is not plain, as `{"weight.dtype": "float16"}`. A
*route* is what remains of them in a shrunk witness, with the values that also show the defect.
Corpora store these names and ids hash them, so they never change.
"""

import re
from collections.abc import Mapping, Sequence

from opwitness.model.dtypes import FLOAT8S, HALVES, float8_family

Features = Mapping[str, str]
Route = dict[str, tuple[str, ...]]

# Features are named `argument.aspect`; the op's own are `key.trait` and `name.rule`.
PRESENT = "yes"  # The value of a feature that a case either has or lacks.
TRAIT = "trait"
RULE = "rule"
BROADCASTING = "broadcasting"
MIXED_DTYPES = "mixed-dtypes"
DYNAMIC = "call.dynamic"
INFERENCE = "fake.inference"
LOWERING = "call.lowering"
VECTOR_WIDTH = "call.vector-bits"
PLANNED_DTYPE = "the planned output.dtype"
RESULT_DTYPE = "the result.dtype"
# Stands for one input's layout where another's would do as well: it only selects a code path.
ANY_LAYOUT = "any input.strided"
# Unusual only in strides that address nothing. Code cannot misread it, but may branch on it.
ODDLY_STRIDED = "oddly strided"
FAR_STRIDED = "far-strided"
MAGNITUDES = ("fraction", "large", "tiny")
LAYOUT_ASPECTS = ("layout", "offset")
VALUE_ASPECTS = (*MAGNITUDES, "negative", "nan", "inf")
PAYLOAD_ASPECTS = (*MAGNITUDES, "negative", "long")


def aspect_of(feature: str) -> str:
    return feature.rpartition(".")[2] if "." in feature else ""


def follows(route: Route, features: Features) -> bool:
    return all(has(features, name, values) for name, values in route.items())


def has(features: Features, name: str, values: Sequence[str]) -> bool:
    if aspect_of(name) == "large" and f"{name.removesuffix('large')}inf" in features:
        return True
    if "sliced" in values:  # A far tensor is a sliced one with wider gaps.
        values = (*values, FAR_STRIDED)
    if "[" not in name:
        return features.get(name) in values
    wanted = unplaced(name)
    return any(value in values and unplaced(each) == wanted for each, value in features.items())


def without_aspects(route: Route, aspects: Sequence[str]) -> Route:
    return {name: values for name, values in route.items() if aspect_of(name) not in aspects}


def essential(route: Route) -> Route:
    """The route without conditions on payloads, if a dtype in it explains the failure."""
    has_dtype = any(aspect_of(name) == "dtype" for name in route)
    return without_aspects(route, (*PAYLOAD_ASPECTS, "rank") if has_dtype else ())


def layouts_in(route: Route) -> tuple[str, ...]:
    """The layouts in a route that the code may be misreading."""
    return tuple(
        name
        for name, values in sorted(route.items())
        if aspect_of(name) in LAYOUT_ASPECTS and values[0] != ODDLY_STRIDED
    )


def is_derived_call(feature: str, value: str) -> bool:
    """Whether the feature is a derived call that fails only where its original passes."""
    return value == PRESENT and feature.startswith("call.")


def derived_call_in(route: Route) -> str | None:
    return next((name for name, values in route.items() if is_derived_call(name, values[0])), None)


def family(feature: str, values: tuple[str, ...]) -> str:
    """A name for a condition's values that related values share, such as "half"."""
    return "" if aspect_of(feature) == "layout" else min(map(_dtype_family, values))


def _dtype_family(value: str) -> str:
    if value in FLOAT8S:
        return float8_family(value)
    return "half" if value in HALVES else value


def unplaced(text: str) -> str:
    """Drop the positions from list items' labels, since they count the same anywhere."""
    return re.sub(r"\[\d+\]", "", text) if "[" in text else text


def needs_certain_values(route: Route) -> bool:
    return any(aspect_of(name) in VALUE_ASPECTS for name in route)
