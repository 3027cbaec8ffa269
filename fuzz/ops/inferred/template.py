"""Derives calls from an example, by varying its dtypes, sizes, layouts and values.

Equal sizes change together, and a product stays one. Integer tensors keep their roles, and packed
rows of bytes their contents.
"""

import itertools
import math
from collections.abc import Iterable, Mapping

import numpy as np

from opwitness.fuzz.generation.draw import Draw
from opwitness.fuzz.generation.strategies.payloads import below, choose, payloads
from opwitness.fuzz.generation.strategies.tensors import Payloads, items_of, tensors
from opwitness.fuzz.ops.inferred.roles import Role, has_role, role_of, values_for
from opwitness.model.case import Args, map_tensors, tensors_in
from opwitness.model.dtypes import DTYPES, FLOATS, INDEX_DTYPES, Array
from opwitness.model.schema import Schema
from opwitness.model.tensor import Tensor, unify_overlaps

_SMALL_CALL = 4000  # Elements. Larger examples are scaled down, since cases must be quick.
_SMALL_SIZE = 8
# A varied call's elements, and the product of its options that follow sizes, stay below this.
_LARGEST_CALL, _LARGEST_GROWN_CALL = 1 << 15, 1 << 19


def _is_packed(tensor: Tensor) -> bool:
    return tensor.dtype in ("uint8", "int8") and tensor.ndim > 1 and bool(tensor.data)


class Template:
    def __init__(self, schema: Schema, args: Args, *, keeps_sizes: bool | None = None) -> None:
        """A tensor with no data stands for one whose values are not known.

        By default it `keeps_sizes` if it has integers with no known role, since they may be sizes.
        """
        self._schema, self._args = schema, args
        self._tensors = dict(tensors_in(args))
        self.elements = sum(tensor.numel for tensor in self._tensors.values())
        indices = (label for label, each in self._tensors.items() if each.dtype in INDEX_DTYPES)
        roles = {label: self._role(label) for label in indices}
        self._is_rigid = None in roles.values() if keeps_sizes is None else keeps_sizes
        self._roles = {label: role for label, role in roles.items() if role and not self._is_rigid}
        offsets = (label for label, role in self._roles.items() if role.kind == "offsets")
        self._ends = {self._tensors[label].numel for label in offsets}
        sizes = {size for tensor in self._tensors.values() for size in tensor.shape}
        sizes |= {size - 1 for size in self._ends}
        sizes |= {size for role in self._roles.values() for size in role.sizes}
        rows = (tensor.shape[1:] for tensor in self._tensors.values() if _is_packed(tensor))
        self._frozen = {0, 1, *itertools.chain(*rows)}
        self._sizes = sorted(sizes - self._frozen)
        integers = (p.name for p in schema.parameters if p.type in ("int", "SymInt"))
        self._counts = [name for name in integers if not _names_dims(name)]  # They follow sizes.

    def _role(self, label: str) -> Role | None:
        tensor = self._tensors[label]
        sizes = [n for name, other in self._tensors.items() if name != label for n in other.shape]
        if tensor.numel and not tensor.data:
            return Role("indices", tuple(sorted(n for n in set(sizes) if n > 1)) or (2,))
        return role_of(label.partition("[")[0], tensor, sizes)

    def admits(self, args: Args) -> bool:
        """Whether a call's integers fit its sizes as the example's do."""
        if not self._is_rigid and all(role.kind == "data" for role in self._roles.values()):
            return True
        given = dict(tensors_in(args))
        pairs = [(old, given[label]) for label, old in self._tensors.items() if label in given]
        lacks_items = any("[" in label for label in self._tensors.keys() ^ given.keys())
        if lacks_items or any(old.ndim != new.ndim for old, new in pairs):
            return False
        sizes = [each for old, new in pairs for each in zip(old.shape, new.shape, strict=True)]
        sizes += [(old - 1, new - 1) for old, new in sizes if old in self._ends]
        numbers = ("int", "SymInt", "float")
        options = [p.name for p in self._schema.parameters if p.type in numbers]
        if self._is_rigid:
            integers = [(old, new) for old, new in pairs if old.dtype in INDEX_DTYPES]
            return (
                all(old == new for old, new in sizes)
                and all(args[name] == self._args[name] for name in options)
                and all(new.dtype in INDEX_DTYPES for _, new in integers)
                and all((old.flat == new.flat).all() for old, new in integers)
            )
        resized = self._with_products({old: new for old, new in sizes if old > 1})
        counts = [name for name in options if not _names_dims(name)]
        return (
            all(resized.get(old, old) == new for old, new in sizes)
            and all(args[k] in (None, _followed(self._args[k], resized)) for k in counts)
            and all(
                has_role(role, given[k], resized) for k, role in self._roles.items() if k in given
            )
        )

    def as_it_was(self, draw: Draw) -> Args:
        def build(label: str, tensor: Tensor) -> Payloads:
            spec = tensor.spec
            if tensor.data or not tensor.numel:
                return Payloads(spec, np.tile(tensor.flat, (draw.n_payloads, 1)))
            size, dtype = (draw.n_payloads, tensor.numel), DTYPES[tensor.dtype]
            # Positive, as variances and scales must be, and 0 is an index into anything.
            values = draw.rng.random(size) if dtype.kind == "float" else np.zeros(size)
            return Payloads(spec, unify_overlaps(spec, values.astype(dtype.numpy)))

        return map_tensors(self._args, build)

    def vary(self, draw: Draw) -> Args:
        dtypes = self._dtypes(draw)
        resized = self._resized(draw)

        def build(label: str, tensor: Tensor) -> Payloads:
            dtype = dtypes.get(tensor.dtype, tensor.dtype)
            if len(self._tensors) > 1 and draw.chance(0.04):
                dtype = _similar_dtype(draw, dtype)
            shape = tuple(resized.get(size, size) for size in tensor.shape)
            values = self._values(draw, label, dtype, shape, resized)
            is_written = label.partition("[")[0] in self._schema.written
            # Expanding a tensor makes its elements equal, which only indices and data survive.
            role = self._roles.get(label)
            is_ordered = dtype in INDEX_DTYPES and not (role and role.kind in ("indices", "data"))
            return tensors(draw, dtype, shape, values, writable=is_written or is_ordered)

        args = map_tensors(self._args, build)
        for parameter in self._schema.parameters:
            value = args[parameter.name]
            if parameter.name in self._counts:
                args[parameter.name] = _followed(value, resized)
            elif parameter.type == "ScalarType":
                args[parameter.name] = dtypes.get(value, value)
        return args

    def _dtypes(self, draw: Draw) -> dict[str, str]:
        present = dict.fromkeys(tensor.dtype for tensor in self._tensors.values())
        return {dtype: _similar_dtype(draw, dtype) for dtype in present if draw.chance(0.45)}

    def _resized(self, draw: Draw) -> dict[int, int]:
        """The new value of each of the example's sizes."""
        is_small = self.elements <= _SMALL_CALL
        if self._is_rigid or (is_small and draw.chance(0.15)):
            return {}
        structured = [role for role in self._roles.values() if role.kind != "data"]
        free: dict[int, int] = {}  # The sizes that follow no other.
        for at, size in enumerate(self._sizes):
            is_product = _as_product(size, dict.fromkeys(self._sizes[:at], 1)) is not None
            if size in self._ends or (is_product and (is_small or size < 64)):
                continue
            if (is_small or size <= _SMALL_SIZE) and draw.chance(0.3):
                free[size] = size
            else:
                is_low_rank = all(tensor.ndim < 4 for tensor in self._tensors.values())
                wide = 0.2 / len(self._sizes) if is_low_rank else 0.0
                free[size] = draw.size(usual=6, empty=0 if structured else 0.04, wide=wide)
        # Products of products grow fast, so the largest free size is halved until the call fits.
        limit = _LARGEST_GROWN_CALL if draw.is_large else _LARGEST_CALL
        while self._bulk(resized := self._derived(free)) > limit and any(
            n > 1 for n in free.values()
        ):
            largest = max(free, key=free.__getitem__)
            free[largest] = (free[largest] + 1) // 2
        return resized

    def _derived(self, free: Mapping[int, int]) -> dict[int, int]:
        resized: dict[int, int] = {}
        for size in self._sizes:
            if size in free:
                resized[size] = free[size]
            elif size in self._ends:
                resized[size] = resized.get(size - 1, size - 1) + 1
            else:
                resized[size] = _as_product(size, resized) or 0
        return self._with_products(resized)

    def _bulk(self, resized: Mapping[int, int]) -> int:
        """A measure of what a call with these sizes may allocate, for its inputs or its result."""

        def product(sizes: Iterable[int]) -> int:
            return math.prod(max(resized.get(size, size), 1) for size in sizes)

        options = [number for name in self._counts for number in items_of(self._args[name])]
        return max(
            sum(product(tensor.shape) for tensor in self._tensors.values()),
            product(number for number in options if number in resized),
            *resized.values(),  # The values of offsets and lengths reach these.
        )

    def _with_products(self, resized: dict[int, int]) -> dict[int, int]:
        products = {number: _as_product(number, resized) for number in self._numbers()}
        return {old: new for old, new in products.items() if new is not None} | resized

    def _numbers(self) -> list[int]:
        """The sizes that are given as arguments."""
        given = [self._args[p.name] for p in self._schema.parameters if p.type == "SymInt"]
        return [n for value in given for n in items_of(value) if n and n not in self._frozen]

    def _values(
        self, draw: Draw, label: str, dtype: str, shape: tuple[int, ...], resized: Mapping[int, int]
    ) -> Array | None:
        example, count = self._tensors[label], math.prod(shape)
        if label in self._roles:
            return values_for(draw, self._roles[label], count, resized)
        if not example.data or example.dtype == "bool":
            return None
        if _is_packed(example):
            rows = example.array[below(draw.rng, (draw.n_payloads, shape[0]), example.shape[0])]
            return np.resize(rows, (draw.n_payloads, count))
        if DTYPES[example.dtype].kind == "int" and shape == example.shape:
            return np.tile(example.flat, (draw.n_payloads, 1))
        if DTYPES[example.dtype].kind == "int" or draw.chance(0.3):
            return choose(draw.rng, (draw.n_payloads, count), example.numbers())
        return payloads(draw, dtype, *shape)


def _similar_dtype(draw: Draw, dtype: str) -> str:
    return draw.pick(next((each for each in (FLOATS, INDEX_DTYPES) if dtype in each), (dtype,)))


def _names_dims(name: str) -> bool:
    return name.startswith(("dim", "axis", "axes")) or name.endswith("_dim")


def _as_product(number: int, resized: Mapping[int, int]) -> int | None:
    factors = (size for size in resized if number % size == 0 and number // size in resized)
    return next((resized[size] * resized[number // size] for size in factors), None)


def _followed(value: object, resized: Mapping[int, int]) -> object:
    if isinstance(value, tuple):
        return tuple(_followed(item, resized) for item in value)
    return resized.get(value, value) if type(value) is int else value
