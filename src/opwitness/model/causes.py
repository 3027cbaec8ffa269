"""What findings with one cause have in common, and the groups that follow from that.

A finding has a few keys, each a piece of evidence for its cause. Findings that share a key, or are
linked by a chain of shared keys, are a group.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from opwitness.model.dtypes import DTYPES
from opwitness.model.kinds import kind_of
from opwitness.model.kinds.base import Key
from opwitness.model.names import family_of
from opwitness.model.paths import FAKE, path_of
from opwitness.model.problem import Symptom
from opwitness.model.routes import (
    ANY_LAYOUT,
    BROADCASTING,
    DYNAMIC,
    INFERENCE,
    MIXED_DTYPES,
    PLANNED_DTYPE,
    PRESENT,
    RULE,
    TRAIT,
    Route,
    aspect_of,
    derived_call_in,
    family,
    layouts_in,
    without_aspects,
)
from opwitness.model.signature import digest

_LAYOUT, _ILLEGAL, _EMPTY, _NON_FINITE, _DTYPE = "layout", "illegal", "empty", "non-finite", "dtype"
_EXTREME, _ELEMENTWISE = "extreme", "pointwise"
_LINE = re.compile(r".+\.\w+:\d+")


def causes_of(
    symptom: Symptom,
    route: Route,
    *,
    category: str = "",
    mistakes: Sequence[str] = (),
    is_result_empty: bool = False,
    is_extreme: bool = False,
    is_planned_from_fake: bool = False,
    is_outside_contract: bool = False,
) -> tuple[str, ...]:
    """A finding's keys.

    `category` is its op's first set. `mistakes` are diagnoses and rare traits.
    """
    if is_result_empty:
        route = route | {"the result.empty": (PRESENT,)}
    defect = _Defect(symptom, route, category)
    keys = defect.keys()
    if is_outside_contract and not kind_of(symptom).stops:  # The call may as well be legal.
        # It shares no cause with the family's missing checks, and would link two groups.
        keys = [key for key in keys if key not in defect.in_its_family()]
        keys += _Defect(
            replace(symptom, rule=None), without_aspects(route, [RULE]), category
        ).keys()
    if (mode := defect.need[:1]) and mode[0] in (INFERENCE, DYNAMIC):
        # Code that is wrong for an option or an empty tensor may show that only as sizes vary.
        static = _Defect(symptom, {n: v for n, v in route.items() if n != mode[0]}, category)
        keys += static.in_its_family() if static.need else ()
    if is_extreme and defect.need not in ((_LAYOUT,), (_ILLEGAL,), (_DTYPE, "half")):
        keys.append((symptom.path, defect.ops, _EXTREME, defect.kind.kills_process))
    scope = category if category == _ELEMENTWISE else defect.ops
    keys += [(symptom.path, mistake, scope) for mistake in mistakes]
    if symptom.pointer:  # One bad pointer may fault in several lines.
        keys.append((symptom.path, defect.ops, symptom.pointer))
    if is_planned_from_fake:  # The kernel only suffers from what the fake kernel gets wrong.
        keys.append((FAKE.name, defect.ops, defect.need))
    return tuple(dict.fromkeys(map(digest, keys)))


@dataclass
class _Defect:
    symptom: Symptom
    route: Route
    category: str

    def __post_init__(self) -> None:
        self.kind, self.path = kind_of(self.symptom), path_of(self.symptom)
        self.ops = family_of(self.symptom.op)
        self.related_ops = self.category or self.ops

    def keys(self) -> list[Key]:
        return [*self.in_its_family(), *self._by_site(), *self._by_need()]

    @cached_property
    def need(self) -> tuple[str, ...]:
        """The condition that most likely names the cause, where the others only lead to it."""
        route, aspects = self.route, set(map(aspect_of, self.route))
        reads_memory = self.kind.depends_on_memory(self.symptom) and self.path.has_values
        is_illegal = self.symptom.rule or RULE in aspects or PLANNED_DTYPE in route
        # A layout only decides where an unchecked access lands.
        is_unchecked = is_illegal and self.kind.kills_process
        if reads_memory and not is_unchecked and (layouts_in(route) or ANY_LAYOUT in route):
            return (_LAYOUT,)
        if is_illegal:
            return (_ILLEGAL,)
        if mode := next((each for each in (INFERENCE, DYNAMIC) if each in route), None):
            return (mode,)
        if derived := derived_call_in(route):
            return (derived,)
        if "empty" in aspects:
            return (_EMPTY,)
        if dtypes := {family(name, route[name]) for name in route if route[name][0] in DTYPES}:
            return _DTYPE, "half" if "half" in dtypes else min(dtypes)
        if aspects & {"nan", "inf"}:
            return (_NON_FINITE,)
        if traits := [n for n in route if aspect_of(n) == TRAIT and BROADCASTING not in n]:
            return (traits[0],)
        if any(aspect_of(name) == "rank" and route[name] == ("0",) for name in route):
            return ("0-D",)
        options = [name for name in route if not aspect_of(name)]
        return tuple(options) if self.kind.is_located(self.symptom, route) else ()

    def in_its_family(self) -> list[Key]:
        """Related ops share their code, so one gap in it shows through any argument or message."""
        symptom, kind, need = self.symptom, self.kind, self.need
        # A fake kernel is often the decomposition itself, so it shares defects that need no data.
        needs_data = kind.depends_on_payload or kind.kills_process or need == (_ILLEGAL,)
        path = FAKE.name if self.path.is_composite and not needs_data else symptom.path
        if not need:
            site = symptom.site if kind.is_located(symptom, self.route) else None
            return [(path, self.ops, kind.name, site)]
        # Code that stops on a dtype lacks it, which is not the mistake of code that gets it wrong.
        lacks_dtype = need[0] == _DTYPE and self.path.has_values and kind.stops
        place = (self.ops, need, "stops") if lacks_dtype else (self.ops, need)
        return [(path, *place), (symptom.path, *place)]

    def _by_site(self) -> Iterator[Key]:
        path, site, need = self.path.name, self.symptom.site, self.need
        if site is None:
            if self.kind.stops and need[:1] in ((), (_DTYPE,)):
                yield path, self.ops, self.kind.name
            return
        # A shared check, a message or a bare signal has as many causes as ways to reach it.
        if _LINE.fullmatch(site) and not self.kind.stops:
            yield path, site
        elif need or _LINE.fullmatch(site):
            yield path, site, need
        if self.kind.is_located(self.symptom, self.route):
            yield path, site, self.ops if need else self.related_ops

    def _by_need(self) -> Iterator[Key]:
        """The keys for code that is shared more widely: by several needs, or several families."""
        kind, path, route, need = self.kind, self.path, self.route, self.need
        if need == (_ILLEGAL,) and not path.is_composite:
            rules = [name.removesuffix(f".{RULE}") for name in route if aspect_of(name) == RULE]
            # Eager and fake part ways on a call that one of them should have refused.
            yield (
                path.is_pytorch,
                self.symptom.rule or next(iter(rules), self.ops),
                self.related_ops,
            )
            if kind.stops and not path.has_values:  # Fake kernels share their checks.
                yield path.name, self.symptom.rule
        if need == (_LAYOUT,):  # All ops broadcast, and resize their outputs, in one way.
            yield from ((path.name, n) for n in (f"{BROADCASTING}.{TRAIT}", DYNAMIC) if n in route)
        if need in ((_EMPTY,), (_NON_FINITE,)) and not self.symptom.site:
            yield path.name, kind.name, self.related_ops, need
        if need[:1] == (_DTYPE,) and kind.depends_on_payload:  # As `var` and `var_mean` do.
            yield path.name, self.category, *self.ops.split()[:2], "backward" in self.ops, need
        is_elementwise = self.category == _ELEMENTWISE  # These promote and lay out in one way.
        if kind.is_metadata and path.infers_metadata and need != (_ILLEGAL,):
            yield FAKE.name, kind.name, self.category if is_elementwise else self.ops
        elif is_elementwise and f"{MIXED_DTYPES}.{TRAIT}" in route and need != (_LAYOUT,):
            yield path.name, kind.name, self.category, need


def group_names(causes: Sequence[Sequence[str]]) -> list[str]:
    """For each finding, given its keys: the name of its group, which is the least key in that."""
    parents: dict[str, str] = {}

    def root(key: str) -> str:
        while (parent := parents.setdefault(key, key)) != key:
            parents[key] = parents[parent]
            key = parent
        return key

    for keys in causes:
        roots = set(map(root, keys))
        parents.update(dict.fromkeys(roots, min(roots)))
    return [root(keys[0]) for keys in causes]
