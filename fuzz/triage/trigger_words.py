"""A trigger, and its wording."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from opwitness.errors import listing
from opwitness.fuzz.generation.derived import derived_calls
from opwitness.fuzz.generation.op import Op
from opwitness.model.case import Case, upper_bounds
from opwitness.model.routes import (
    LOWERING,
    PRESENT,
    RULE,
    VALUE_ASPECTS,
    VECTOR_WIDTH,
    Features,
    Route,
    aspect_of,
    has,
)

_PHRASES = {
    RULE: "a call that breaks `{}`",
    "strided": "{} that is not contiguous",
    "offset": "a storage offset in {}",
    "empty": "empty {}",
    "sized": "{} of the right size",
    "nan": "NaN in {}",
    "inf": "an infinity in {}",
    "negative": "a negative value in {}",
    "fraction": "a fraction in {}",
    "large": "a large value in {}",
    "tiny": "a tiny value in {}",
}


@dataclass(frozen=True)
class Trigger:
    route: Route
    # Plain dtypes and default modes that the witness needs. They are worth telling, but may be
    # needed only because it is so small, so other cases are not matched against them.
    context: dict[str, str]
    features: Features

    def without_values_missing_in(self, alike: Sequence[Features], worst: Features) -> "Trigger":
        """The trigger, less the special values that another failure does without.

        The witness has them only since shrinking could not hit on other values that fail. `alike`
        have its structure, and `worst` may be larger.
        """
        if any(aspect_of(name) == "dtype" for name in self.route):
            failures = [*alike, worst]
        else:  # A failure with other special values would only say that either will do.
            failures = [e for e in alike if all(n in self.route for n in filter(_is_telling, e))]
        special = [name for name in self.route if aspect_of(name) in VALUE_ASPECTS]
        lacking = [[n for n in special if not has(each, n, self.route[n])] for each in failures]
        unneeded = max([[], *lacking], key=len)
        route = {name: values for name, values in self.route.items() if name not in unneeded}
        return replace(self, route=route)

    def words(self, op: Op, case: Case) -> str:
        conditions = {name: (value,) for name, value in self.context.items()} | self.route
        conditions = {
            name: values for name, values in conditions.items() if not self._is_implied(name)
        }
        dtypes = {
            name: conditions.pop(name)
            for name in self.features
            if aspect_of(name) == "dtype" and name in conditions
        }
        phrases = [_dtype_phrase(dtypes)] if dtypes else []
        traits = {trait.feature: trait.words for trait in op.traits}
        for name, values in conditions.items():
            # "float16 bias" has already said that there is one.
            if aspect_of(name) or not any(
                other.startswith(f"{name}.") for other in (*dtypes, *conditions)
            ):
                phrases.append(traits.get(name) or self._phrase(name, values, case))
        if case.plan.source:
            phrases.append(f"outputs planned from {case.plan.source}")
        return f"needs {listing(phrases)}" if phrases else "shows on plain inputs"

    def _is_implied(self, name: str) -> bool:
        """Whether another condition, or the op's own rules, say as much."""
        aspect, subject = aspect_of(name), name.rpartition(".")[0] or name
        layouts = [each.removesuffix(".layout") for each in self.route if each.endswith(".layout")]
        rules = [each for each in self.route if aspect_of(each) == RULE]
        if aspect == "rank":  # A layout needs its rank, and the other operands must then match.
            rank = self.features[name]
            return any(self.features.get(f"{each}.rank") == rank for each in layouts if rank != "0")
        if aspect in ("sized", "fraction"):
            return subject in layouts if aspect == "sized" else f"{subject}.tiny" in self.route
        is_ruled = any(each.startswith(subject.replace("_", "-")) for each in rules)
        is_present = not aspect and self.route.get(name) == (PRESENT,)
        return is_ruled and (is_present or aspect in ("negative", "large"))

    def _phrase(self, name: str, values: Sequence[str], case: Case) -> str:
        aspect, subject = aspect_of(name), name.rpartition(".")[0]
        for derived in derived_calls():
            if words := derived.phrase(name, case):
                return words
        if name == LOWERING:
            is_own = values[0] == "own-decompositions"
            return "the stack's own decompositions" if is_own else f"{values[0]} parameters"
        if name == VECTOR_WIDTH:
            return f"{values[0]}-bit vectors"
        if aspect == "layout":
            return f"{values[0]} {subject}"
        if aspect == "rank":
            return f"{values[0]}-D {subject}"
        if aspect == "long":
            count = math.prod(shape := upper_bounds(case)[subject])
            return f"{count} elements in {subject}" if count else f"{subject} of shape {[*shape]}"
        if aspect:
            return _PHRASES[aspect].format(subject)
        return name if values[0] == PRESENT else f"{name}={' or '.join(values)}"


def _is_telling(feature: str) -> bool:
    """Whether it is a special value that most payloads lack."""
    return aspect_of(feature) in ("large", "tiny", "nan", "inf", "negative")


def _dtype_phrase(dtypes: Route) -> str:
    subjects: dict[tuple[str, ...], list[str]] = {}
    for name, values in dtypes.items():
        subjects.setdefault(values, []).append(name.removesuffix(".dtype").removeprefix("the "))
    return " with ".join(f"{' or '.join(key)} {listing(names)}" for key, names in subjects.items())
