"""What an integer tensor is for, as far as one call shows, and fresh values that fit it."""

import re
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from opwitness.fuzz.generation.draw import Draw
from opwitness.fuzz.generation.strategies.indices import cuts, row_indices
from opwitness.fuzz.ops.inferred.sizes import TOTAL, Sizes, Slot
from opwitness.model.dtypes import Array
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
    # What its values add up to, or stay below: the least of these numbers and slots.
    sizes: tuple[int | Slot, ...] = ()
    # The rest are for indices, which here include counts and any other numbers with a range.
    low: int = 0
    reaches_size: bool = False
    sentinel: int | None = None  # A value outside the range, which stands for none.
    is_sorted: bool = False

    def limit(self, sizes: Mapping[Any, int]) -> int | None:
        known = (each if isinstance(each, int) else sizes.get(each) for each in self.sizes)
        least = min((each for each in known if each is not None), default=None)
        return None if least is None else least + self.reaches_size

    def renamed(self, names: Mapping[Slot, Slot]) -> "Role":
        kept = (each if isinstance(each, int) else names.get(each) for each in self.sizes)
        return self._replace(sizes=tuple(each for each in kept if each is not None))


def kind_by_name(name: str) -> Kind | None:
    return next((kind for kind, words in _NAMES.items() if re.search(words, name.lower())), None)


def role_of(label: str, tensor: Tensor, sizes: Sizes) -> Role | None:
    """`sizes` are those of the call's other tensors. `None` if nothing explains the values."""
    values, hint = tensor.numbers(), kind_by_name(label.partition("[")[0])
    if not sizes and hint in (None, "indices"):
        return Role("data")
    if not values.size or values.min() < 0:
        return None

    def above(number: int) -> tuple[Slot, ...]:
        return tuple(slot for slot, size in sizes.items() if size > number)

    fitting: list[Role] = []
    last, is_flat, total = int(values[-1]), tensor.ndim == 1 and values.size > 1, ((label, TOTAL),)
    if is_flat and (np.sort(values) == np.arange(values.size)).all():
        fitting.append(Role("permutation"))
    if is_flat and values[0] == 0 < last and (np.diff(values) >= 0).all():
        if last in sizes.values() or not above(last):
            fitting.append(Role("offsets", total))
        else:
            fitting.append(Role("starts", (min(above(last), key=sizes.__getitem__),)))
    if int(values.sum()) in sizes.values() or hint == "lengths":
        fitting.append(Role("lengths", total))
    if larger := above(values.max()):
        fitting.append(Role("indices", larger))
    named = (role for role in fitting if role.kind.replace("starts", "offsets") == hint)
    return next(named, fitting[0] if fitting else None)


def total_of(role: Role, tensor: Tensor) -> int | None:
    """What offsets or lengths add up to."""
    values = tensor.numbers()
    if role.kind == "offsets":
        return int(values[-1]) if values.size else 0
    return int(values.sum()) if role.kind == "lengths" else None


def values_for(draw: Draw, role: Role, count: int, sizes: Mapping[Any, int]) -> Array | None:
    """A row of `count` values for each payload; `None` where any will do."""
    size = role.limit(sizes) or 0
    if role.kind == "permutation":
        return draw.rng.random((draw.n_payloads, count)).argsort(axis=1)
    if role.kind == "indices":
        values = role.low + row_indices(draw, count, max(size - role.low, 1))
        if role.sentinel is not None and draw.chance(0.5):
            values[draw.rng.random(values.shape) < 0.3] = role.sentinel
        return np.sort(values) if role.is_sorted else values
    if role.kind == "lengths":
        return np.diff(cuts(draw, count, size))
    if role.kind == "offsets":
        return cuts(draw, max(count - 1, 0), size)[:, :count]
    return cuts(draw, count, size)[:, :-1] if role.kind == "starts" else None


def fitted(role: Role, values: Array, sizes: Sizes) -> Array:
    """Flat values that have the role at these sizes. They are `values` if those have it."""
    size = role.limit(sizes)
    if role.kind == "data" or not values.size:
        return values
    if role.kind == "permutation":
        return values.argsort(kind="stable").argsort()
    if role.kind == "indices":
        within = np.maximum(values, role.low)
        if size is not None:
            within = role.low + (values - role.low) % max(size - role.low, 1)
        within = np.where(values == role.sentinel, values, within)
        return np.sort(within) if role.is_sorted else within
    ends = np.maximum(values, 0)
    ends = np.cumsum(ends) if role.kind == "lengths" else np.sort(ends)
    if role.kind != "lengths":
        ends[0] = 0
    if size is not None:
        ends = np.minimum(ends, size)
        ends[-1] = ends[-1] if role.kind == "starts" else size
    return np.diff(ends, prepend=0) if role.kind == "lengths" else ends


def has_role(role: Role, tensor: Tensor, sizes: Sizes) -> bool:
    """Whether another call's tensor still has the role. A size that is not known may be any."""
    values = tensor.numbers()
    if not values.size:
        return role.kind in ("indices", "permutation", "data")
    has_no_room = role.kind == "indices" and (values == role.limit(sizes)).any()
    return not has_no_room and bool((fitted(role, values, sizes) == values).all())
