"""Finds what else a dimension that is 1 in the example may be.

It may count groups, as the key heads of attention do, or it may be broadcast. Either gives further
templates, which are kept only if the kernel does not refuse them.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence

from opwitness.fuzz.ops.inferred.learning.questions import (
    Questions,
    are_alike,
    with_distinct_floats,
)
from opwitness.fuzz.ops.inferred.sizes import FreeSize, Relations, Slot
from opwitness.fuzz.ops.inferred.template import Template
from opwitness.model.case import Args

_MOST_UNITS, _MOST_DIMS = 6, 4
_GROUPS = 11  # It divides no other size that is tried, and so cannot fit by chance.


def with_other_unit_sizes(template: Template, questions: Questions) -> list[Template]:
    values = [max(each, 2) for each in questions.distinct_values(template)]
    sizes = template.relations.at(values)
    units = [
        (label, dim)
        for label, tensor in template.tensors.items()
        for dim in range(tensor.ndim)
        if sizes[label, dim] == 1 and _is_plain(template, label)
    ]
    others = [*_grouped(template, questions, units, values)]
    others += _broadcast(template, questions, units, values)
    others += _with_one_broadcast(template, questions, values) if questions.judges_gradients else ()
    return [each for each in others if not questions.refuses(_call(each, values))]


def _is_plain(template: Template, label: str) -> bool:
    """Whether a tensor's values mean the same whatever its shape."""
    role, pattern = template.roles.get(label), template.patterns.get(label)
    return (not role or role.kind in ("data", "indices")) and pattern in (None, "few values")


def _call(template: Template, values: Sequence[int]) -> Args:
    """The call with these free sizes, and a count of groups if it has one."""
    padded = [*values, _GROUPS][: len(template.relations.free)]
    return with_distinct_floats(template.at(template.relations.at(padded)))


def _grouped(
    template: Template, questions: Questions, units: Sequence[Slot], values: Sequence[int]
) -> Iterator[Template]:
    """Where some dimensions of 1 may grow, if another size becomes a multiple of them."""
    relations = template.relations
    for count in range(len(units) if len(units) <= _MOST_UNITS else 0, 0, -1):
        for own, size in itertools.product(itertools.combinations(units, count), relations.free):
            groups = FreeSize(scales=(*own, *dict.fromkeys(size.slots)), may_be_zero=False)
            one_group = dataclasses.replace(groups, scales=groups.scales[count:])
            several, one = (
                dataclasses.replace(relations, free=(*relations.free, each))
                for each in (groups, one_group)
            )
            grown = [*values, _GROUPS]
            if _is_as_if_expanded(template.changed(relations=one), several, questions, grown):
                yield template.changed(relations=several)
                return


def _broadcast(
    template: Template, questions: Questions, units: Sequence[Slot], values: Sequence[int]
) -> Iterator[Template]:
    """Each other choice of 1 or the full size, for an operand that the example broadcasts.

    Many kernels are written for one such shape and do not check it. One that is also right on the
    full shape is taken to broadcast.
    """
    relations, sizes = template.relations, template.relations.at(values)
    by_shape: dict[tuple[str, ...], list[str]] = {}
    for label in dict(units):
        shape = (relations.formula((label, dim)) for dim in range(template.tensors[label].ndim))
        by_shape.setdefault(tuple(shape), []).append(label)
    for labels in by_shape.values():
        ndim = template.tensors[labels[0]].ndim
        slots = [(label, dim) for label in labels for dim in range(ndim)]
        if not (full := _at_full_size(template, questions, slots, units, values)):
            continue
        if not questions.passes(_call(template.changed(relations=full), values)):
            continue
        dims = [d for d in range(ndim) if not full.is_constant((labels[0], d))][:_MOST_DIMS]
        for count in range(len(dims) + 1):
            for chosen in itertools.combinations(dims, count):
                ones = dict.fromkeys(slot for slot in slots if slot[1] in chosen)
                other = template.changed(relations=_following(full, ones))
                is_new = other.relations.at(values) != sizes
                if is_new and _is_as_if_expanded(other, full, questions, values):
                    yield other


def _with_one_broadcast(
    template: Template, questions: Questions, values: Sequence[int]
) -> Iterator[Template]:
    """Each dimension that may be 1 in one operand, if the kernel's forward pass is then right.

    A forward pass often broadcasts with no code for it, which a backward pass cannot.
    """
    relations = template.relations
    for label, tensor in template.tensors.items():
        for dim in range(tensor.ndim) if _is_plain(template, label) else ():
            formula = relations.formula((label, dim))
            sharing = {k for k, at in relations.base if relations.formula((k, at)) == formula}
            if len(sharing) < 2 or relations.is_constant((label, dim)):
                continue
            other = template.changed(relations=_following(relations, {(label, dim): None}))
            is_broadcast = _is_as_if_expanded(other, relations, questions, values)
            if is_broadcast and questions.passes(_call(other, values)):
                yield other


def _at_full_size(
    template: Template,
    questions: Questions,
    slots: Sequence[Slot],
    units: Sequence[Slot],
    values: Sequence[int],
) -> Relations | None:
    """The relations with each 1 among the slots as large as what it is broadcast against."""
    full = template.relations
    for dim in sorted({dim for _, dim in set(slots) & set(units)}):
        own = [slot for slot in slots if slot[1] == dim]
        from_end = template.tensors[own[0][0]].ndim - dim
        partners = (
            (k, t.ndim - from_end) for k, t in template.tensors.items() if t.ndim >= from_end
        )
        for partner in partners:
            grown = _following(full, dict.fromkeys(own, partner))
            if not grown.is_constant(partner) and _is_as_if_expanded(
                template, grown, questions, values
            ):
                full = grown
                break
    return None if full is template.relations else full


def _is_as_if_expanded(
    template: Template, full: Relations, questions: Questions, values: Sequence[int]
) -> bool:
    call = _call(template, values)
    expanded = template.at(full.at(values), call)
    return are_alike(questions.answer(call), questions.answer(expanded))


def _following(relations: Relations, leaders: Mapping[Slot, Slot | None]) -> Relations:
    """The relations with each of these slots equal to its leader, or to 1 if it has none."""

    def moved(slots: tuple[Slot, ...]) -> tuple[Slot, ...]:
        followers = (slot for each in slots for slot, leader in leaders.items() if leader == each)
        return (*(each for each in slots if each not in leaders), *followers)

    def copied(numbers: Mapping[Slot, int]) -> dict[Slot, int]:
        kept = {slot: n for slot, n in numbers.items() if slot not in leaders}
        return kept | {slot: numbers[k] for slot, k in leaders.items() if k and k in numbers}

    return Relations(
        dict.fromkeys(relations.base, 1) | copied(relations.base),
        tuple(
            dataclasses.replace(size, adds=moved(size.adds), scales=moved(size.scales))
            for size in relations.free
        ),
        copied(relations.extra),
        tuple(filter(None, map(moved, relations.ragged))),
    )
