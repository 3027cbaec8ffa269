"""What findings with one cause have in common, and the groups that follow from that.

A finding has a few keys, each a piece of evidence for its cause. Findings that share a key, or are
linked by a chain of shared keys, are a group.
"""

import re
from collections.abc import Iterator, Sequence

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

_LAYOUT, _ILLEGAL, _DTYPE = "layout", "illegal", "dtype"
_ELEMENTWISE = "pointwise"
_LINE = re.compile(r".+\.\w+:\d+")


def causes_of(
    symptom: Symptom,
    route: Route,
    *,
    category: str = "",
    mistakes: Sequence[str] = (),
    is_planned_from_fake: bool = False,
    is_outside_contract: bool = False,
) -> tuple[str, ...]:
    """A finding's keys. `category` is its op's first set, and `mistakes` are diagnoses."""
    if is_outside_contract and not kind_of(symptom).stops:  # The call may as well be legal.
        symptom, route = replace(symptom, rule=None), without_aspects(route, [RULE])
    subject = _subject(symptom, route)
    keys = [
        _within_family(symptom, route, subject),
        *_across_ops(symptom, route, subject, category),
    ]
    for mistake in mistakes:
        scope = category if category == _ELEMENTWISE else family_of(symptom.op)
        keys.append((symptom.path, mistake, scope))
    if symptom.pointer:  # One bad pointer may fault in several lines.
        keys.append((symptom.path, family_of(symptom.op), symptom.pointer))
    if is_planned_from_fake:  # The kernel only suffers from what the fake kernel gets wrong.
        keys.append((FAKE.name, family_of(symptom.op), subject))
    return tuple(dict.fromkeys(map(digest, keys)))


def _subject(symptom: Symptom, route: Route) -> Key:
    """The condition that most likely names the cause, where the others only lead to it."""
    kind, aspects = kind_of(symptom), set(map(aspect_of, route))
    dtypes = {family(name, route[name]) for name in route if route[name][0] in DTYPES}
    traits = [name for name in route if aspect_of(name) == TRAIT and BROADCASTING not in name]
    mode = next((name for name in (INFERENCE, DYNAMIC) if name in route), derived_call_in(route))
    reads_memory = kind.depends_on_memory(symptom) and path_of(symptom).has_values
    if reads_memory and (layouts_in(route) or ANY_LAYOUT in route):
        return (_LAYOUT,)
    if symptom.rule or RULE in aspects:
        return (_ILLEGAL,)
    if mode:
        return (mode,)
    if "empty" in aspects:
        return ("empty",)
    if dtypes:
        return _DTYPE, "half" if "half" in dtypes else min(dtypes)
    if traits:
        return (traits[0],)
    if any(aspect_of(name) == "rank" and route[name] == ("0",) for name in route):
        return ("0-D",)
    return ("non-finite",) if aspects & {"nan", "inf"} else ()


def _within_family(symptom: Symptom, route: Route, subject: Key) -> Key:
    """Related ops share their code, so one gap in it shows through any argument or message."""
    kind, path, ops = kind_of(symptom), path_of(symptom), family_of(symptom.op)
    # A fake kernel is often the decomposition itself, so it shares defects that need no data.
    needs_data = kind.depends_on_payload or kind.kills_process or subject == (_ILLEGAL,)
    name = FAKE.name if path.is_composite and not needs_data else symptom.path
    if not subject:
        place = symptom.site if kind.is_located(symptom, route) else None
        return name, ops, kind.name, place, symptom.output if kind.is_metadata else None
    # Code that stops on a dtype has a gap, and code that goes on has a slip.
    is_gap = subject[0] == _DTYPE and path.has_values and kind.stops
    return (name, ops, subject, "stops") if is_gap else (name, ops, subject)


def _across_ops(symptom: Symptom, route: Route, subject: Key, category: str) -> Iterator[Key]:
    kind, path, related = kind_of(symptom), path_of(symptom), category or family_of(symptom.op)
    if site := symptom.site:
        # A shared check, a message or a bare signal has as many causes as ways to reach it.
        if _LINE.fullmatch(site) and not kind.stops:
            yield symptom.path, site
        elif subject or _LINE.fullmatch(site):
            yield symptom.path, site, subject
        if kind.is_located(symptom, route):
            yield symptom.path, site, family_of(symptom.op) if subject else related
    rules = [name.removesuffix(f".{RULE}") for name in route if aspect_of(name) == RULE]
    if subject == (_ILLEGAL,) and not path.is_composite:
        # Eager and fake part ways on a call that one of them should have refused.
        yield path.is_pytorch, symptom.rule or rules[0], related
        if kind.stops and not path.has_values:  # Fake kernels share their checks.
            yield symptom.path, symptom.rule
    if subject == (_LAYOUT,) and f"{BROADCASTING}.{TRAIT}" in route:
        yield symptom.path, BROADCASTING
    if category == _ELEMENTWISE:  # These ops share the code that promotes and lays out results.
        if kind.is_metadata and path.infers_metadata and not symptom.site:
            yield FAKE.name, kind.name, category
        elif f"{MIXED_DTYPES}.{TRAIT}" in route and subject != (_LAYOUT,):
            yield symptom.path, kind.name, category, subject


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
