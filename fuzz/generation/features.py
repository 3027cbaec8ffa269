"""The ways in which a case is not plain. Triggers are made of these."""

import contextlib
import math
from typing import Any

import numpy as np

from opwitness.errors import MALFORMED
from opwitness.fuzz.generation.derived import derived_calls
from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.generation.strategies.dims import listed
from opwitness.fuzz.generation.strategies.layouts import layout_of
from opwitness.model import argument_roles
from opwitness.model.case import Alias, Args, Case, name_in, tensors_in
from opwitness.model.dtypes import DTYPES, is_float
from opwitness.model.routes import (
    ANY_LAYOUT,
    LOWERING,
    PAYLOAD_ASPECTS,
    PLANNED_DTYPE,
    PRESENT,
    RULE,
    VALUE_ASPECTS,
    VECTOR_WIDTH,
    Features,
    aspect_of,
    is_derived_call,
)
from opwitness.model.schema import Parameter
from opwitness.model.support import cell_for
from opwitness.model.tensor import Tensor
from opwitness.oracles.op_spec import WELL_FORMED

EXPLICIT_NONE = "None"

_PLAIN_DTYPES = ("float32", "int64", "bool")
_SPECIAL_ASPECTS = ("nan", "inf", "large", "tiny", "empty", "offset")
_MOST_PLAIN_ELEMENTS = 8


def features_of(op: Op, case: Case, *, of_values: bool = True) -> dict[str, str]:
    """A case's features: every dtype and rank, and whatever else is out of the ordinary.

    Those of its values, such as a NaN, take the most time, and are left out without `of_values`.
    """
    features: dict[str, str] = {}
    for args in case.calls:
        for parameter in op.schema.parameters:
            if value := _option(op, parameter, args[parameter.name]):
                features[parameter.name] = value
        for label, tensor in tensors_in(args):
            aspects = (
                _out_aspects(tensor)
                if name_in(label) in op.schema.outs
                else _aspects(tensor, of_values)
            )
            features.update((f"{label}.{aspect}", value) for aspect, value in aspects)
        features.update(_traits(op, args))
    if case.plan.malformed:
        features[f"{WELL_FORMED.name}.{RULE}"] = PRESENT
    if any(aspect_of(name) == "layout" for name in features):
        features[ANY_LAYOUT] = PRESENT
    for derived in derived_calls():
        features.update(derived.features(case))
    if case.plan.lowering:
        features[LOWERING] = case.plan.lowering
    if case.plan.vector_bits:
        features[VECTOR_WIDTH] = str(case.plan.vector_bits)
    if dtype := next(filter(None, case.plan.dtypes), None):
        features[PLANNED_DTYPE] = dtype
    return features


def structural(features: Features) -> set[tuple[str, str]]:
    """The features that another payload would have too."""
    return {item for item in features.items() if aspect_of(item[0]) not in VALUE_ASPECTS}


def reach_of(features: Features) -> set[str]:
    """The dtypes, ranks, layouts and special values in a case."""
    reached = set()
    for name, value in features.items():
        aspect = aspect_of(name)
        if aspect in ("dtype", "rank", "layout"):
            reached.add(f"{aspect} {value}")
        elif aspect in _SPECIAL_ASPECTS or is_derived_call(name, value):
            reached.add(f"special {aspect}")
        if aspect == "rank" and f"{name.removesuffix('rank')}layout" not in features:
            reached.add("layout contiguous")
    return reached


def support_key(case: Case) -> str:
    """The dtype and layout under which the support matrix lists a case."""
    args = case.first_call
    specs = [
        tensor.spec for label, tensor in tensors_in(args) if not argument_roles.is_condition(label)
    ]
    return cell_for(specs[0].dtype if specs else args.get("dtype"), map(layout_of, specs))


def count_unusual(features: Features) -> int:
    """How many features shrinking should rid a case of before it looks at its size."""
    return sum(is_unusual(name, value) for name, value in features.items())


def is_unusual(name: str, value: str) -> bool:
    aspect = aspect_of(name)
    if aspect == "dtype":
        return value not in _PLAIN_DTYPES or name == PLANNED_DTYPE
    return (
        value == "0" if aspect == "rank" else aspect not in PAYLOAD_ASPECTS and name != ANY_LAYOUT
    )


def choices_for(op: Op, parameter: Parameter) -> tuple[object, ...]:
    """Every value of an option that has only a few, simplest first."""
    if parameter.type == "bool" and not parameter.is_list:
        return (False, True)
    return tuple(range(len(op.enums.get(parameter.name, ()))))


def spell(op: Op, parameter: Parameter, value: object) -> str:
    names = op.enums.get(parameter.name, ())
    return names[value] if isinstance(value, int) and 0 <= value < len(names) else str(value)


def _option(op: Op, parameter: Parameter, value: Any) -> str | None:
    if parameter.is_default(value):
        return None
    if value is None:
        return None if parameter.required and parameter.type != "bool" else EXPLICIT_NONE
    if isinstance(value, Alias):
        return value.name
    if parameter.type == "Device" and not parameter.optional:
        return None
    if parameter.type == "Tensor" and isinstance(value, int | float | complex):
        return "a number"
    if isinstance(value, complex):
        return "a complex number"
    if parameter.type == "Tensor":
        return PRESENT if parameter.optional else None
    if choices_for(op, parameter) or isinstance(value, str):
        return None if parameter.required and not value else spell(op, parameter, value)
    if argument_roles.names_dimensions(parameter.name):
        return "negative" if min(listed(value), default=0) < 0 else None
    if parameter.required and not parameter.optional:
        return None
    return PRESENT


def _out_aspects(tensor: Tensor) -> list[tuple[str, str]]:
    """The features of an `out`. The plainest is an empty one, which the op resizes."""
    if not tensor.data:
        return [("dtype", tensor.dtype)]
    kept = [each for each in _aspects(tensor, False) if each[0] in ("dtype", "layout", "offset")]
    return [*kept, ("sized", PRESENT)]


def _aspects(tensor: Tensor, of_values: bool) -> list[tuple[str, str]]:
    spec = tensor.spec
    aspects = [("dtype", spec.dtype), ("rank", str(len(spec.shape)))]
    if layout := layout_of(spec):
        aspects.append(("layout", layout))
    flags = {"offset": spec.offset, "empty": not tensor.data}
    # An empty tensor whose rows are long has whatever defect long rows have.
    flags["long"] = math.prod(filter(None, spec.shape)) > _MOST_PLAIN_ELEMENTS
    if of_values and tensor.data and DTYPES[spec.dtype].kind != "bool":
        flags.update(_value_flags(tensor.parts))
    return aspects + [(aspect, PRESENT) for aspect, holds in flags.items() if holds]


def _value_flags(tensor: Tensor) -> dict[str, bool]:
    values = tensor.numbers()
    if not is_float(tensor.dtype):
        low, high = int(values.min()), int(values.max())
        return {"negative": low < 0, "large": max(high, -low) > 2**24}
    flags = {}
    finite = np.isfinite(values)
    if not finite.all():
        flags = {"nan": bool(np.isnan(values).any()), "inf": bool(np.isinf(values).any())}
        values = values[finite]
    sizes = np.abs(values[values != 0])
    return flags | {
        "negative": bool(np.signbit(values).any()),
        "fraction": bool((sizes % 1).any()),
        "large": bool(sizes.max(initial=0) >= 256),
        "tiny": bool(sizes.min(initial=1) < 2**-14),
    }


def _traits(op: Op, args: Args) -> dict[str, str]:
    rule = op.spec.broken_rule(args := op.spec.as_ruled(args))
    features = {f"{rule.name}.{RULE}": PRESENT} if rule else {}
    for trait in op.traits:
        # An illegal call may fail for a legal corner case in it, or be too broken to have one.
        with contextlib.suppress(*(MALFORMED if rule else ())):
            if trait.holds(args):
                features[trait.feature] = PRESENT
    return features
