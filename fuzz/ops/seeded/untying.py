"""Finds which of a seed's sizes must be equal, by asking eager. Others are equal by chance."""

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from opwitness.fuzz.ops.inferred.sizes import FreeSize, Relations, Slot
from opwitness.fuzz.ops.inferred.template import Template
from opwitness.model.case import Args, map_tensors
from opwitness.model.tensor import Tensor

_STEP = 7  # A size that has grown by this seldom equals another, or divides it.
_MOST_PROBES = 24  # For the slots of one size.
_LONGEST_OPTION = 16


def untied(seed: Template, is_answered: Callable[[Args], bool]) -> Relations:
    """Each least group of equal sizes that may change together is one free size."""

    def may_change(group: Sequence[Slot]) -> bool:
        args = seed.at(seed.sizes | {each: seed.sizes[each] + _STEP for each in group})
        regular = map_tensors(args, _regular)
        return is_answered(args) or (regular != args and is_answered(regular))

    by_size: dict[int, list[Slot]] = {}
    for slot, size in seed.sizes.items():
        if size and not (slot in seed.options and seed.relations.is_constant(slot)):
            by_size.setdefault(size, []).append(slot)
    groups = [each for slots in by_size.values() for each in _groups(slots, may_change)]
    has_indices = any(role.kind != "data" for role in seed.roles.values())

    def free_size(group: tuple[Slot, ...]) -> FreeSize:
        if all(slot in seed.options for slot in group):
            return FreeSize(scales=group, may_be_zero=False, longest=_LONGEST_OPTION)
        return FreeSize(scales=group, may_be_zero=not has_indices)

    base = seed.sizes | dict.fromkeys(itertools.chain(*groups), 1)
    return Relations(base, tuple(map(free_size, groups)))


def _regular(_: str, tensor: Tensor) -> Tensor:
    """A matrix that has grown by repeating its rows is singular, which an op may refuse."""
    if tensor.ndim < 2 or tensor.shape[-1] != tensor.shape[-2]:
        return tensor
    return Tensor.of(np.broadcast_to(np.eye(tensor.shape[-1]), tensor.shape), tensor.dtype)


def _groups(
    slots: Sequence[Slot], may_change: Callable[[Sequence[Slot]], bool]
) -> Iterator[tuple[Slot, ...]]:
    left = dict.fromkeys(slots)
    subsets = (each for n in range(len(slots)) for each in itertools.combinations(slots, n + 1))
    unclaimed = (each for each in subsets if all(slot in left for slot in each))
    for group in itertools.islice(unclaimed, _MOST_PROBES):
        if may_change(group):
            yield group
            left = {slot: None for slot in left if slot not in group}
        if not left:
            return
    if may_change(rest := tuple(left)):
        yield rest
