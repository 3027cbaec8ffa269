"""Finds the sizes that the kernel declines, so that the search does not spend its time on them."""

import dataclasses
import math
from collections.abc import Sequence

from opwitness.fuzz.ops.inferred.learning.questions import Questions
from opwitness.fuzz.ops.inferred.sizes import FreeSize, Taken
from opwitness.fuzz.ops.inferred.template import Template

_CANDIDATES = (1, 2, 3, 4, 5, 8, 12, 16, 24, 32, 48, 64, 96, 128, 256)
_LARGEST_CALL = 1 << 20


def with_kernel_limits(template: Template, questions: Questions) -> Template:
    usual, small = template.usual, questions.distinct_values(template)
    if not usual or _takes(template, questions, small) or not _takes(template, questions, usual):
        return template
    template = _with_ties(template, questions)
    values, free = list(template.usual or ()), list(template.relations.free)
    for at, own in sorted(enumerate(values), key=lambda each: -each[1]):
        tried = sorted({*_CANDIDATES, own})
        taken = [n for n in tried if _takes(template, questions, _with(values, [at], n))]
        if taken and taken != tried and not questions.ran_out_of_time:
            free[at] = dataclasses.replace(free[at], taken=_as_rule(taken, tried))
        values[at] = next((n for n in taken if n > 1), own)  # The later calls are then quicker.
    return template.changed(relations=dataclasses.replace(template.relations, free=tuple(free)))


def _takes(template: Template, questions: Questions, values: Sequence[int]) -> bool:
    """One that is too large to try is taken to be no different."""
    sizes = template.relations.at(values)
    return template.bulk(sizes) > _LARGEST_CALL or not questions.declines(template.at(sizes))


def _with(values: Sequence[int], positions: Sequence[int], value: int) -> list[int]:
    return [value if at in positions else each for at, each in enumerate(values)]


def _with_ties(template: Template, questions: Questions) -> Template:
    """Join free sizes that are equal in the example, if the kernel takes them only as equal."""
    usual, free = template.usual or [], template.relations.free
    joined, gone = [], set[int]()
    for value in set(usual):
        equal = (at for at, each in enumerate(usual) if each == value)
        tied = [
            at for at in equal if not _takes(template, questions, _with(usual, [at], 2 * value))
        ]
        if len(tied) > 1 and _takes(template, questions, _with(usual, tied, 2 * value)):
            adds, scales = (
                sum((getattr(free[at], k) for at in tied), ()) for k in ("adds", "scales")
            )
            longest = min(free[at].longest or 0 for at in tied)
            joined.append(FreeSize(adds, scales, False, math.isqrt(longest * _CANDIDATES[-1])))
            gone.update(tied)
    kept = (size for at, size in enumerate(free) if at not in gone)
    return template.changed(
        relations=dataclasses.replace(template.relations, free=(*kept, *joined))
    )


def _as_rule(taken: Sequence[int], tried: Sequence[int]) -> Taken:
    step = math.gcd(*taken)
    if list(taken) != [n for n in tried if taken[0] <= n <= taken[-1] and n % step == 0]:
        return Taken(only=tuple(taken))
    return Taken(step, taken[0], None if taken[-1] == tried[-1] else taken[-1])
