"""Derives calls from an example, by varying its dtypes, sizes, layouts, values and options.

What may vary is first guessed from the example alone. The `learning` package improves on that by
asking the op.
"""

import copy
import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np

from opwitness.fuzz.generation.draw import Draw
from opwitness.fuzz.generation.strategies.layouts import restride
from opwitness.fuzz.generation.strategies.tensors import Payloads, tensors
from opwitness.fuzz.ops.inferred import contents
from opwitness.fuzz.ops.inferred.contents import Pattern
from opwitness.fuzz.ops.inferred.roles import Role, fitted, has_role, role_of, total_of, values_for
from opwitness.fuzz.ops.inferred.size_draws import draw_sizes
from opwitness.fuzz.ops.inferred.sizes import (
    TOTAL,
    FreeSize,
    Relations,
    Sizes,
    Slot,
    elements_at,
    guessed_relations,
    names_a_block,
    sizes_in,
    with_option_sizes,
)
from opwitness.model.case import Args, map_tensors, tensors_in
from opwitness.model.dtypes import DTYPES, FLOATS, INDEX_DTYPES
from opwitness.model.schema import Schema
from opwitness.model.tensor import Shape, Tensor, unify_overlaps

_CODES_TO_A_BYTE = (1, 2, 4, 8)
_REGIONS_SHARE = 0.97  # The rest hold any values.


class Template:
    def __init__(self, schema: Schema, args: Args, *, keeps_sizes: bool | None = None) -> None:
        """A tensor with no data stands for one whose values are not known.

        By default it `keeps_sizes` if it has integers with no known role, since they may be sizes.
        """
        self.schema, self.args = schema, args
        indices = (label for label, each in self.tensors.items() if each.dtype in INDEX_DTYPES)
        roles = {label: self._guess_role(label) for label in indices}
        self.is_rigid = None in roles.values() if keeps_sizes is None else keeps_sizes
        self.roles = {label: role for label, role in roles.items() if role and not self.is_rigid}
        self.patterns = dict(self._guess_patterns())
        self.relations = self._guess_relations()
        # What each of the example's dtypes may become, and each option that is not a size.
        self.dtypes = {each.dtype: _similar(each.dtype) for each in self.tensors.values()}
        self.choices: Mapping[str, tuple[object, ...]] = {}
        self.mixes_dtypes = len(self.tensors) > 1  # One tensor's dtype may change alone.

    def changed(self, **fields: Any) -> Self:
        other = copy.copy(self)
        for name in ("tensors", "sizes", "options", "usual"):
            vars(other).pop(name, None)
        vars(other).update(fields)
        return other

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        return dict(tensors_in(self.args))

    @property
    def elements(self) -> int:
        return sum(tensor.numel for tensor in self.tensors.values())

    @property
    def has_values(self) -> bool:
        return all(tensor.data or not tensor.numel for tensor in self.tensors.values())

    @cached_property
    def sizes(self) -> dict[Slot, int]:
        return self.sizes_of(self.args)

    @cached_property
    def options(self) -> list[Slot]:
        return [slot for slot in self.sizes if slot[0] not in self.tensors]

    @cached_property
    def usual(self) -> list[int] | None:
        """The example's own free sizes."""
        return self.relations.solve(self.sizes)

    @property
    def held(self) -> list[Slot]:
        """The slots that its patterns fix: a table's length, and the width of rows or boxes."""
        first = {"table": 0, "rows": 1, "regions": 1}
        return [
            (label, dim)
            for label, pattern in self.patterns.items()
            if pattern in first
            for dim in range(first[pattern], self.tensors[label].ndim)
        ]

    def sizes_of(self, args: Args) -> dict[Slot, int]:
        given = ((label, tensor) for label, tensor in tensors_in(args) if label in self.roles)
        totals = {(label, TOTAL): total_of(self.roles[label], tensor) for label, tensor in given}
        return sizes_in(self.schema, args) | {k: n for k, n in totals.items() if n is not None}

    def _guess_role(self, label: str) -> Role | None:
        others = {
            (name, dim): size
            for name, other in self.tensors.items()
            for dim, size in enumerate(other.shape)
            if name != label
        }
        if (tensor := self.tensors[label]).numel and not tensor.data:
            return Role("indices", tuple(slot for slot, n in others.items() if n > 1) or (2,))
        return role_of(label, tensor, others)

    def _guess_patterns(self) -> Iterator[tuple[str, Pattern]]:
        has_codes = any(each.dtype in ("uint8", "int8") for each in self.tensors.values())
        for label, tensor in self.tensors.items():
            if tensor.dtype in ("uint8", "int8") and tensor.ndim > 1 and tensor.data:
                yield label, "rows"
            elif tensor.dtype in INDEX_DTYPES and self.is_rigid and tensor.data:
                yield label, "table"
            elif pattern := contents.pattern_of(label, tensor, is_beside_codes=has_codes):
                yield label, pattern

    def _guess_relations(self) -> Relations:
        sizes = self.sizes
        if self.is_rigid:
            return Relations(sizes)
        if blocked := self._in_blocks():
            count = math.gcd(*(sizes[slot] for slot in blocked))
            base = sizes | {slot: sizes[slot] // count for slot in blocked}
            return Relations(base, (FreeSize(scales=blocked),))
        held = [*self.held, *(slot for slot in self.options if names_a_block(slot[0]))]
        ends = [(label, 0) for label, role in self.roles.items() if role.kind == "offsets"]
        relations = guessed_relations(sizes, held, self.options, ends)
        if any(role.kind != "data" for role in self.roles.values()):
            free = tuple(FreeSize(scales=each.scales, may_be_zero=False) for each in relations.free)
            return Relations(relations.base, free, relations.extra)
        return relations

    def _in_blocks(self) -> tuple[Slot, ...]:
        """If a tensor has an element for each block of another: the slots that count blocks."""
        blocks = [self.sizes[slot] for slot in self.options if names_a_block(slot[0])]
        names = dict.fromkeys(name for name, _ in self.sizes if not names_a_block(name))
        counts = {name: elements_at(self.sizes, [name]) for name in names}
        counts = {name: n for name, n in counts.items() if (name, 0) not in self.held}
        for block in blocks:
            for name, count in counts.items():
                whole = [count * block // per for per in _CODES_TO_A_BYTE]
                if name in self.tensors and (others := [k for k in counts if counts[k] in whole]):
                    alike = [each for each in counts if counts[each] == count]
                    slots = [[s for s in self.sizes if s[0] == each] for each in (*alike, *others)]
                    firsts = (next((s for s in own if self.sizes[s] > 1), own[0]) for own in slots)
                    return tuple(dict.fromkeys(firsts))
        return ()

    def admits(self, args: Args) -> bool:
        """Whether a call is of the kind that `vary` draws, or lacks only an optional tensor."""
        given = dict(tensors_in(args))
        lacks_items = any("[" in label for label in self.tensors.keys() ^ given.keys())
        if lacks_items or not given.keys() <= self.tensors.keys():
            return False
        for label, tensor in given.items():
            own = self.tensors[label]
            if tensor.ndim != own.ndim or tensor.dtype not in self.dtypes[own.dtype]:
                return False
        sizes = self.sizes_of(args)
        return (
            self._admits_options(with_option_sizes(args, self.sizes))
            and (self.mixes_dtypes or self._has_like_dtypes(given))
            and self.relations.solve(sizes) is not None
            and all(has_role(r, given[k], sizes) for k, r in self.roles.items() if k in given)
            and all(
                contents.has_pattern(pattern, self.tensors[label], given[label])
                for label, pattern in self.patterns.items()
                if label in given
            )
        )

    def has_its_roles(self, args: Args) -> bool:
        """Whether a call's offsets and indices fit its sizes as the example's do."""
        if all(role.kind == "data" for role in self.roles.values()):
            return True
        given, sizes = dict(tensors_in(args)), self.sizes_of(args)
        if any(self.tensors.get(k, t).ndim != t.ndim for k, t in given.items()):
            return False
        dimensions = {slot: size for slot, size in sizes.items() if slot[0] in given}
        return self.relations.solve(dimensions) is not None and all(
            given[label].dtype in INDEX_DTYPES and has_role(role, given[label], sizes)
            for label, role in self.roles.items()
            if label in given
        )

    def _admits_options(self, args: Args) -> bool:
        for parameter in self.schema.parameters:
            own, value = self.args[parameter.name], args[parameter.name]
            allowed = self.choices.get(parameter.name, (own,))
            if parameter.type == "ScalarType":
                allowed = self.dtypes.get(own, allowed)
            if parameter.type != "Tensor" and value not in allowed:
                return False
        return True

    def _has_like_dtypes(self, given: Mapping[str, Tensor]) -> bool:
        pairs = {(self.tensors[label].dtype, tensor.dtype) for label, tensor in given.items()}
        return len(pairs) == len(dict(pairs))

    def as_it_was(self, draw: Draw) -> Args:
        def build(label: str, tensor: Tensor) -> Payloads:
            spec = tensor.spec
            if tensor.data or not tensor.numel:
                return Payloads(spec, np.tile(tensor.flat, (draw.n_payloads, 1)))
            size, dtype = (draw.n_payloads, tensor.numel), DTYPES[tensor.dtype]
            # Positive, as variances and scales must be, and 0 is an index into anything.
            values = draw.rng.random(size) if dtype.kind == "float" else np.zeros(size)
            return Payloads(spec, unify_overlaps(spec, values.astype(dtype.numpy)))

        return map_tensors(self.args, build)

    def vary(self, draw: Draw) -> Args:
        dtypes = {old: draw.pick(new) for old, new in self.dtypes.items() if draw.chance(0.45)}
        chosen = {
            name: draw.pick(values)
            for name, values in self.choices.items()
            if draw.chance(0.6 / math.sqrt(len(self.choices)))
        }
        sizes = draw_sizes(draw, self.relations, self.usual, self.bulk)

        def build(label: str, tensor: Tensor) -> Payloads:
            dtype, shape = dtypes.get(tensor.dtype, tensor.dtype), shape_at(sizes, label, tensor)
            if self.mixes_dtypes and draw.chance(0.04):
                dtype = draw.pick(self.dtypes[tensor.dtype])
            role, pattern = self.roles.get(label), self.patterns.get(label)
            if role:
                values = values_for(draw, role, math.prod(shape), sizes)
            elif pattern == "regions" and draw.chance(_REGIONS_SHARE):
                shapes = (shape_at(sizes, *each) for each in self.tensors.items())
                values = contents.regions_like(draw, tensor, shape, [s for s in shapes if s[2:]])
            else:
                values = contents.values_like(draw, tensor, pattern, dtype, shape)
            # Expanding a tensor makes its elements equal, which only indices and data survive.
            is_ordered = role.kind not in ("indices", "data") if role else dtype in INDEX_DTYPES
            is_written = label.partition("[")[0] in self.schema.written
            return tensors(
                draw, dtype, shape, values, writable=is_written or is_ordered or bool(pattern)
            )

        args = with_option_sizes(map_tensors(self.args, build), sizes)
        return self.with_dtype_options(args, dtypes) | chosen

    def with_dtype_options(self, args: Args, dtypes: Mapping[str, str]) -> Args:
        named = (p.name for p in self.schema.parameters if p.type == "ScalarType")
        return args | {name: dtypes.get(args[name], args[name]) for name in named}

    def bulk(self, sizes: Sizes) -> int:
        """A measure of what a call with these sizes may allocate, for its inputs or its result."""
        options = (sizes[slot] for slot in self.options if not self.relations.is_constant(slot))
        totals = (size for (_, dim), size in sizes.items() if dim == TOTAL)
        return max(elements_at(sizes, self.tensors), math.prod(filter(None, options)), *totals)

    def at(self, sizes: Sizes, source: Args | None = None, *, from_end: bool = False) -> Args:
        """The example, or another call, with its values cut or repeated to fit these sizes."""

        def resized(label: str, tensor: Tensor) -> Tensor:
            shape = shape_at(sizes, label, tensor)
            values = tensor.array if tensor.data else _ordinary_values(tensor, shape)
            for dim, (old, new) in enumerate(zip(values.shape, shape, strict=True)):
                if old != new:
                    start = max(old - new, 0) if from_end else 0
                    values = values.take(np.arange(start, start + new), dim, mode="wrap")
            if role := self.roles.get(label):
                values = fitted(role, values.astype(np.int64).ravel(), sizes)
            return Tensor.laid_out(restride(tensor.spec, shape), values)

        return with_option_sizes(map_tensors(source or self.args, resized), sizes)

    def simpler(self, args: Args) -> Iterator[Args]:
        """The call with one of the example's options back, or with one free size smaller."""
        for name in self.choices:
            if args[name] is not None:
                yield args | {name: self.args[name]}
        if (values := self.relations.solve(self.sizes_of(args))) is None:
            return
        for at, value in sorted(enumerate(values), key=lambda each: -each[1]):
            steps = (value >> bits for bits in range(1, value.bit_length()))
            smaller = [1, *(value - step for step in steps)] if value > 1 else []
            if any(names_a_block(name) for name, _ in self.relations.free[at].slots):
                smaller = [self.usual[at]] if self.usual else []
            for new in dict.fromkeys(smaller):
                sizes = self.relations.at([*values[:at], new, *values[at + 1 :]])
                for less in (0, 1) if self.relations.ragged else (0,):
                    ragged = {s: sizes[s] - less for group in self.relations.ragged for s in group}
                    yield self.at(sizes | ragged, args)
                    yield self.at(sizes | ragged, args, from_end=True)


def shape_at(sizes: Sizes, label: str, tensor: Tensor) -> Shape:
    return tuple(sizes[label, dim] for dim in range(tensor.ndim))


def _ordinary_values(tensor: Tensor, shape: Shape) -> np.ndarray:
    is_float = DTYPES[tensor.dtype].kind == "float"
    return np.random.default_rng(0).random(shape) if is_float else np.zeros(shape)


def _similar(dtype: str) -> tuple[str, ...]:
    return next((each for each in (FLOATS, INDEX_DTYPES) if dtype in each), (dtype,))
