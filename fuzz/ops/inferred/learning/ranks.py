"""Finds the other ranks in which an op computes the same thing.

A dimension may be split in two, or dropped where it is 1, if that only reshapes the results. An op
that merely accepts another rank may mean something else by it, which a kernel need not follow.
"""

import dataclasses
from collections.abc import Callable, Iterator, Mapping

from opwitness.fuzz.ops.inferred.learning.questions import (
    Questions,
    are_alike,
    moved,
    with_distinct_floats,
)
from opwitness.fuzz.ops.inferred.sizes import TOTAL, FreeSize, Slot, names_dims
from opwitness.fuzz.ops.inferred.template import Template
from opwitness.model.case import Args, map_tensors
from opwitness.model.dtypes import FLOATS
from opwitness.model.tensor import Shape, Spec, Tensor

Dims = Mapping[str, int]  # One dimension of each of some tensors.

_STEPS, _HIGHEST_RANK = 2, 5


def in_other_ranks(template: Template, questions: Questions) -> list[Template]:
    found = {_ranks(template): template}
    for edits in (_split, _dropped):
        latest = [template]
        for _ in range(_STEPS):
            others = (other for each in latest[:1] for other in edits(each, questions, found))
            latest = [found.setdefault(_ranks(other), other) for other in others]
    return list(found.values())[1:]


def _ranks(template: Template, dims: Dims | None = None, by: int = 0) -> Shape:
    return tuple(t.ndim + by * (label in (dims or ())) for label, t in template.tensors.items())


def _dimensions(template: Template) -> Iterator[tuple[int, Dims]]:
    """Each free size's position, and its dimensions, if it has one at most in each tensor."""
    for at, size in sorted(
        enumerate(template.relations.free), key=lambda e: min(d for _, d in e[1].slots)
    ):
        slots = [s for s in size.slots if s[0] in template.tensors and s[1] != TOTAL]
        is_plain = all(
            template.roles[label].kind in ("indices", "data")
            for label, _ in slots
            if label in template.roles
        ) and not any(
            template.patterns.get(label, "few values") != "few values" for label, _ in slots
        )
        if slots and is_plain and len(dict(slots)) == len(slots):
            yield at, dict(slots)


def _split(
    template: Template, questions: Questions, found: Mapping[Shape, Template]
) -> Iterator[Template]:
    for _, dims in _dimensions(template):
        if (ranks := _ranks(template, dims, 1)) in found or max(ranks) > _HIGHEST_RANK:
            continue
        other = _renumbered(template, dims, 1, template.args)
        new = FreeSize(scales=tuple(dims.items()), may_be_zero=False)
        base = {s: other.relations.base.get(s, 1) for s in other.sizes}
        free = (*other.relations.free, new)
        other = other.changed(relations=dataclasses.replace(other.relations, base=base, free=free))
        sizes = template.relations.at(questions.distinct_values(template))
        whole = with_distinct_floats(template.at(moved(sizes, list(dims.items()), times=2)))
        split = _reshaped(whole, dims, lambda s, d: (*s[:d], 2, s[d] // 2, *s[d + 1 :]))
        yield from _if_alike(other, split, whole, dims, 1, questions)


def _dropped(
    template: Template, questions: Questions, found: Mapping[Shape, Template]
) -> Iterator[Template]:
    for at, dims in _dimensions(template):
        values = questions.distinct_values(template)
        values[at] = 1
        sizes, ranks = template.relations.at(values), _ranks(template, dims, -1)
        is_whole = len(dims) == len(template.relations.free[at].slots)
        is_unit = all(sizes[slot] == 1 for slot in dims.items())
        # A weight with fewer dimensions is not what anyone means, though `matmul` would take it.
        leading = next((k for k, t in template.tensors.items() if t.dtype in FLOATS), None)
        has_others = leading in dims and all(template.tensors[k].ndim > 1 for k in dims)
        if is_whole and is_unit and has_others and ranks not in found:
            example = template.at(template.sizes | dict.fromkeys(dims.items(), 1))
            whole = with_distinct_floats(template.at(sizes))
            dropped = _reshaped(whole, dims, lambda s, d: s[:d] + s[d + 1 :])
            other = _renumbered(template, dims, -1, example)
            yield from _if_alike(other, dropped, whole, dims, -1, questions)


def _reshaped(args: Args, dims: Dims, change: Callable[[Shape, int], Shape]) -> Args:
    def reshape(label: str, tensor: Tensor) -> Tensor:
        shape = change(tensor.shape, dims[label]) if label in dims else tensor.shape
        return Tensor(Spec.contiguous(tensor.dtype, shape), tensor.data)

    return map_tensors(args, reshape)


def _renumbered(template: Template, dims: Dims, by: int, example: Args) -> Template:
    """The template with a dimension of 1 put before these (`by` 1), or with them gone (-1)."""
    names: dict[Slot, Slot] = {
        (label, dim): (label, dim + by * (dim >= dims.get(label, dim + 1)))
        for label, dim in template.relations.base
        if by > 0 or dims.get(label) != dim
    }
    args = _reshaped(
        example, dims, lambda s, d: (*s[:d], 1, *s[d:]) if by > 0 else s[:d] + s[d + 1 :]
    )
    roles = {label: role.renamed(names) for label, role in template.roles.items()}
    if any(role.sizes and not roles[label].sizes for label, role in template.roles.items()):
        roles = {label: role._replace(sizes=role.sizes or (1,)) for label, role in roles.items()}
    return template.changed(args=args, roles=roles, relations=template.relations.renamed(names))


def _if_alike(
    other: Template, call: Args, whole: Args, dims: Dims, by: int, questions: Questions
) -> Iterator[Template]:
    """`other`, if its `call` gives what `whole` does. Options that name dimensions may move."""
    named = {k: v for k, v in call.items() if names_dims(k) and type(v) is int}
    expected, first = questions.answer(whole), next(iter(dims.values()))
    shifted = {name: dim + by * (dim >= first) for name, dim in named.items()}
    for options in (named, shifted)[: 1 + (shifted != named)]:
        if are_alike(questions.answer(call | options), expected):
            choices = {
                name: values if name not in named else _in_range(other, values, options[name])
                for name, values in other.choices.items()
            }
            yield other.changed(args=other.args | options, choices=choices)
            return


def _in_range(template: Template, dims: tuple[object, ...], own: int) -> tuple[object, ...]:
    """Every dimension, if the example's ranks took all of theirs; otherwise only its own."""
    rank = max(_ranks(template))
    others = range(-rank, rank) if len(dims) > 2 else ()
    return own, *(dim for dim in others if dim != own)
