"""Which failures a defect is known to cause. A recorded defect excuses these and no others."""

from collections.abc import Iterable
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from opwitness.model.dtypes import DTYPES
from opwitness.model.error_size import ErrorSize
from opwitness.model.kinds import kind_of
from opwitness.model.problem import Problem, Symptom
from opwitness.model.routes import RESULT_DTYPE, Features, Route, follows, has, unplaced

T = TypeVar("T")


class Occurrence(msgspec.Struct, frozen=True):
    """One failure, in the terms in which it is matched against defects."""

    symptom: Symptom
    features: Features
    error: ErrorSize | None = None

    @classmethod
    def of(cls, problem: Problem, features: Features) -> "Occurrence":
        if problem.result_dtype:
            features = {**features, RESULT_DTYPE: problem.result_dtype}
        return cls(problem.symptom, features, problem.error)

    @property
    def dtypes(self) -> Route:
        """The dtypes of each argument. A list of tensors may have several."""
        found: Route = {}
        for name, value in self.features.items():
            if value in DTYPES:
                key = unplaced(name).removesuffix(".dtype")
                found[key] = _union(found.get(key, ()), [value])
        return found


class Extent(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The routes, dtypes, sites and errors with which a defect has really been seen."""

    routes: tuple[Route, ...]  # A failure follows one of them.
    dtypes: Route = {}  # By argument. One that is not listed may have any.
    sites: tuple[str | None, ...] = (None,)
    rules: tuple[str | None, ...] = (None,)
    outputs: tuple[int | None, ...] = (None,)
    limit: ErrorSize | None = None  # The worst error that is still this defect's.
    # Which cases of the survey passed, as `DIGEST:BITS`. See fuzz/triage/survey.py.
    passed: str = ""

    @classmethod
    def of(cls, route: Route, witness: Occurrence) -> "Extent":
        symptom = witness.symptom
        extent = cls((route,), witness.dtypes)
        places = {"sites": symptom.stable_site, "rules": symptom.rule, "outputs": symptom.output}
        return replace(extent, **{key: (each,) for key, each in places.items() if each is not None})

    def covers(self, occurrence: Occurrence) -> bool:
        symptom = occurrence.symptom
        return (
            symptom.stable_site in self.sites
            and symptom.rule in self.rules
            and symptom.output in self.outputs
            and any(follows(route, occurrence.features) for route in self.routes)
            and self.has_dtypes_of(occurrence)
            and self.allows_error_of(occurrence)
        )

    def has_dtypes_of(self, occurrence: Occurrence) -> bool:
        return all(
            name not in self.dtypes or not set(dtypes).isdisjoint(self.dtypes[name])
            for name, dtypes in occurrence.dtypes.items()
        )

    def allows_error_of(self, occurrence: Occurrence) -> bool:
        if self.limit is None:
            return True
        if occurrence.error is None:  # A crash is worse than any wrong value.
            return kind_of(occurrence.symptom).depends_on_payload
        return not occurrence.error.exceeds(self.limit, 1)

    def widened(self, occurrence: Occurrence) -> "Extent":
        """The extent with one more failure of the same defect. The error's limit stays."""
        routes, features = self.routes, occurrence.features
        if not any(follows(route, features) for route in routes):
            shared = ({k: v for k, v in route.items() if has(features, k, v)} for route in routes)
            routes = (max(shared, key=len),)
        dtypes: Route = dict.fromkeys(self.dtypes, ())
        seen = replace(Extent.of({}, occurrence), routes=routes, dtypes=dtypes | occurrence.dtypes)
        return replace(self.joined(seen), limit=self.limit)

    def joined(self, other: "Extent") -> "Extent":
        """The union of two extents of one defect. It keeps this one's survey."""
        shared = [name for name in self.dtypes if name in other.dtypes]
        return replace(
            self,
            routes=_union(self.routes, other.routes),
            dtypes={name: _union(self.dtypes[name], other.dtypes[name]) for name in shared},
            sites=_union(self.sites, other.sites),
            rules=_union(self.rules, other.rules),
            outputs=_union(self.outputs, other.outputs),
            limit=self.limit and other.limit and self.limit.joined(other.limit),
        )


def _union(first: tuple[T, ...], second: Iterable[T]) -> tuple[T, ...]:
    return first + tuple(each for each in second if each not in first)
