"""What an integer tensor is for, as far as one call shows, and fresh values that fit it."""

import re
from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple

import numpy as np

from opwitness.fuzz.generation.draw import Draw
from opwitness.fuzz.generation.strategies.indices import cuts, row_indices
from opwitness.model.dtypes import INDEX_DTYPES, Array
from opwitness.model.tensor import Tensor

Kind = Literal["offsets", "starts", "lengths", "permutation", "indices", "data"]

_NAMES: dict[Kind, str] = {
    "offsets": r"offset|ptr$|splits|cu_seq",
    "lengths": r"length|lens$|counts",
    "permutation": r"perm",
    "indices": r"ind(ex|ices)|idx|\bids?\b|_ids?$|labels?|^target",
}


class Role(NamedTuple):
    kind: Kind
    sizes: tuple[int, ...] = ()  # The example's sizes that its values add up to, or stay below.


def kind_by_name(name: str) -> Kind | None:
    return next((kind for kind, words in _NAMES.items() if re.search(words, name.lower())), None)


def role_of(name: str, tensor: Tensor, sizes: Collection[int]) -> Role | None:
    """`sizes` are those of the call's other tensors. `None` if nothing explains the values."""
    values, hint = tensor.numbers(), kind_by_name(name)
    if not sizes and hint in (None, "indices"):
        return Role("data")
    if not values.size or values.min() < 0:
        return None
    fitting: list[Role] = []
    last, is_flat = int(values[-1]), tensor.ndim == 1 and values.size > 1
    if is_flat and (np.sort(values) == np.arange(values.size)).all():
        fitting.append(Role("permutation"))
    if is_flat and values[0] == 0 < last and (np.diff(values) >= 0).all():
        later = [size for size in sizes if size > last]
        is_complete = last in sizes or not later
        fitting.append(Role("offsets", (last,)) if is_complete else Role("starts", (min(later),)))
    if (total := int(values.sum())) in sizes or hint == "lengths":
        fitting.append(Role("lengths", (total,)))
    if above := tuple(sorted(size for size in set(sizes) if size > values.max())):
        fitting.append(Role("indices", above))
    named = (role for role in fitting if role.kind.replace("starts", "offsets") == hint)
    return next(named, fitting[0] if fitting else None)


def values_for(draw: Draw, role: Role, count: int, resized: Mapping[int, int]) -> Array | None:
    """A row of `count` values for each payload; `None` where any will do."""
    size = min((resized.get(each, each) for each in role.sizes), default=0)
    if role.kind == "permutation":
        return draw.rng.random((draw.n_payloads, count)).argsort(axis=1)
    if role.kind == "indices":
        return row_indices(draw, count, max(size, 1))
    if role.kind == "lengths":
        return np.diff(cuts(draw, count, size))
    if role.kind == "offsets":
        return cuts(draw, max(count - 1, 0), size)[:, :count]
    return cuts(draw, count, size)[:, :-1] if role.kind == "starts" else None


def has_role(role: Role, tensor: Tensor, resized: Mapping[int, int]) -> bool:
    """Whether another call's tensor still has the role. A size that is not known may be any."""
    if role.kind == "data":
        return True
    if tensor.dtype not in INDEX_DTYPES:
        return False
    values = tensor.numbers()
    size = min((resized[each] for each in role.sizes if each in resized), default=None)
    if not values.size or values.min() < 0:
        return role.kind in ("indices", "permutation") and not values.size
    if role.kind == "permutation":
        return bool((np.sort(values) == np.arange(values.size)).all())
    if role.kind == "indices":
        return size is None or bool(values.max() < size)
    if role.kind == "lengths":
        return size in (None, values.sum())
    ends = size is None or (values[-1] == size if role.kind == "offsets" else values[-1] <= size)
    return bool(ends and values[0] == 0 and (np.diff(values) >= 0).all())
