"""Draws an op's calls by varying its seeds' sizes, dtypes, layouts, options and values."""

import collections
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial

import numpy as np

from opwitness.fuzz.generation.draw import Draw
from opwitness.fuzz.generation.strategies import operands
from opwitness.fuzz.generation.strategies.payloads import choose, payloads
from opwitness.fuzz.generation.strategies.tensors import Payloads, mostly_moderate, tensors
from opwitness.fuzz.ops.inferred.roles import values_for
from opwitness.fuzz.ops.inferred.sizes import Sizes, sizes_in, with_option_sizes
from opwitness.fuzz.ops.inferred.template import shape_at
from opwitness.fuzz.ops.seeded import domains
from opwitness.fuzz.ops.seeded.conventions import Conventions
from opwitness.fuzz.ops.seeded.options import Options
from opwitness.fuzz.ops.seeded.seed import Seed
from opwitness.model import argument_roles
from opwitness.model.case import Args, map_tensors, name_in, tensors_in
from opwitness.model.dtypes import COMPLEX_PARTS, DTYPES, FLOATS, Array, cast
from opwitness.model.schema import Schema
from opwitness.model.tensor import Shape, Tensor
from opwitness.oracles.op_spec import OpSpec

_OF_KIND = {
    "float": ("float32", "float32", *FLOATS),
    "int": ("int64", "int32", "int16", "uint8", "int8"),
    "bool": ("bool",),
    "complex": tuple(COMPLEX_PARTS),
}
_ANY_DTYPE = tuple(dtype for each in _OF_KIND.values() for dtype in each)
_MODERATE, _SMALL = 2.0**12, 12


class SeededGenerator:
    """It reads the seeds when it first needs them, which judging a case never does."""

    def __init__(
        self, op: OpSpec, conventions: Conventions, load: Callable[[], Sequence[Args]]
    ) -> None:
        self._op, self._schema, self._conventions, self._load = op, op.schema, conventions, load

    @cached_property
    def _calls(self) -> Sequence[Args]:
        return self._load()

    @cached_property
    def _by_name(self) -> Mapping[str, list[Tensor]]:
        given = collections.defaultdict(list)
        for args in self._calls:
            for label, tensor in tensors_in(args):
                given[name_in(label)].append(tensor)
        return given

    @cached_property
    def _data(self) -> set[str]:
        """The tensors that hold operands, and not indices, counts or masks."""
        return {
            name
            for name, given in self._by_name.items()
            if any(each.dtype not in ("int64", "int32", "bool") for each in given)
            or (self._conventions.is_elementwise and any(each.dtype != "bool" for each in given))
        }

    @cached_property
    def _domains(self) -> dict[str, domains.Domain]:
        return {
            name: "signs" if name == self._conventions.labels else domains.domain_of(given)
            for name, given in self._by_name.items()
            if name in self._data
        }

    @cached_property
    def _seeds(self) -> list[Seed]:
        trusts = self._conventions.trusts_arguments
        return [Seed(self._schema, args, self._data, trusts=trusts) for args in self._calls]

    @cached_property
    def _options(self) -> Options:
        return Options(self._schema, self._calls, trusts=self._conventions.trusts_arguments)

    def __call__(self, draw: Draw) -> Args:
        seed = self._seeds[0] if draw.chance(0.15) else draw.pick(self._seeds)
        if (ask := draw.results_of) and not self._conventions.broadcasts and draw.chance(0.5):
            seed = seed.untied(lambda args: bool(ask(self._op, args)))
        dtypes = self._dtypes(draw, seed)
        sizes = seed.sizes if self._conventions.keeps_sizes else seed.draw_sizes(draw)
        shapes = self._shapes(draw, seed, sizes)

        def build(label: str, tensor: Tensor) -> Payloads:
            name, dtype = name_in(label), dtypes.get(label, tensor.dtype)
            values = self._values(draw, seed, label, dtype, shapes[label], sizes)
            # Expanding a tensor makes its elements equal, which only plain operands survive.
            is_plain = self._domains.get(name) not in (None, "sorted", "definite")
            writable = name in self._schema.written or not is_plain
            return tensors(draw, dtype, shapes[label], values, writable=writable)

        args = with_option_sizes(map_tensors(seed.args, build), sizes)
        args = seed.with_dtype_options(args, {seed.tensors[k].dtype: v for k, v in dtypes.items()})
        dtype, shape = next(iter(dtypes.values()), "float32"), next(iter(shapes.values()), ())
        args = self._options.varied(draw, args, dtype, len(shape))
        for name in (
            argument_roles.may_be_numbers(self._schema.op) if draw.space.is_pytorchs else ()
        ):
            if type(args[name]) is Payloads and draw.chance(0.2):
                args[name] = operands.scalars(draw, dtype, any_kind=True)
        if self._conventions.is_elementwise:
            return args
        bounded = (k for k, each in self._domains.items() if each in ("sorted", "fraction"))
        held = {name for name in bounded if self._is_required(self._domains[name])}
        free = {name: value for name, value in args.items() if name not in held}
        return args | mostly_moderate(draw, free, _MODERATE, 1 / _MODERATE, keeps_nan=False)

    def _dtypes(self, draw: Draw, seed: Seed) -> dict[str, str]:
        """A dtype for each operand. Those that share one in the seed mostly go on doing so."""
        own = {k: t.dtype for k, t in seed.tensors.items() if name_in(k) in self._data}
        new: dict[str, str] = {}
        for dtype in dict.fromkeys(own.values()):
            if dtype not in _ANY_DTYPE or (new and draw.chance(0.7)):
                new[dtype] = dtype
            elif draw.chance(0.06):
                new[dtype] = draw.pick(_ANY_DTYPE)
            else:
                new[dtype] = draw.pick((dtype, *_OF_KIND[DTYPES[dtype].kind]))
        dtypes = {label: new[dtype] for label, dtype in own.items()}
        if len(dtypes) > 1 and draw.chance(0.1 if self._conventions.is_elementwise else 0.04):
            dtypes[draw.pick(list(dtypes))] = draw.pick(_ANY_DTYPE)
        return dtypes

    def _shapes(self, draw: Draw, seed: Seed, sizes: Sizes) -> dict[str, Shape]:
        if self._conventions.broadcasts and draw.chance(0.6):
            shape = operands.any_shapes(draw)
            if len(seed.tensors) == 1:
                return dict.fromkeys(seed.tensors, shape)
            return {label: operands.broadcasting_to(draw, shape) for label in seed.tensors}
        return {label: shape_at(sizes, label, tensor) for label, tensor in seed.tensors.items()}

    def _values(
        self, draw: Draw, seed: Seed, label: str, dtype: str, shape: Shape, sizes: Sizes
    ) -> Array | None:
        """A row of values for each payload; `None` where any will do."""
        own, name = seed.tensors[label], name_in(label)
        size = draw.n_payloads, math.prod(shape)
        if name not in self._data:
            if (role := seed.roles.get(label)) and role.kind == "data" and own.numel:
                return choose(draw.rng, size, own.numbers())  # They may be sizes or counts.
            if role:
                return values_for(draw, role, size[1], sizes)
            return (
                np.tile(np.resize(own.flat, size[1]), (size[0], 1))
                if seed.is_table(label)
                else None
            )
        if self._conventions.keeps_values(name) and own.numel:
            return np.tile(np.resize(own.numbers(), size[1]), (size[0], 1))
        values, domain = payloads(draw, dtype, *shape), self._domains[name]
        is_new_to_it = DTYPES[dtype].kind == "int" != DTYPES[own.dtype].kind
        if name == self._conventions.count or (is_new_to_it and not self._conventions.broadcasts):
            values = cast(
                np.nan_to_num(cast(values, "float64"), posinf=0, neginf=0) % _SMALL, dtype
            )
        if own.numel and draw.chance(0.1):
            values = cast(choose(draw.rng, size, own.numbers()), dtype)
        if domain != "any" and (self._is_required(domain) or not draw.chance(0.15)):
            wide = values.astype(complex if dtype in COMPLEX_PARTS else float)
            if DTYPES[dtype].kind in ("float", "complex") or domain in domains.REQUIRED:
                values = cast(domains.moved_into(domain, wide.reshape(size[0], *shape)), dtype)
        values = values.reshape(size).copy()
        # The seed's own values agree with one another, as a forward pass's results do.
        if shape == own.shape and draw.seed % 3 == 0 and domains.holds(domain, own):
            values[0] = cast(own.numbers(), dtype)
        return values

    def edit_filter(self, original: Args) -> Callable[[Args], bool]:
        """Keeps a witness within what the op's seeds show, where the op itself would not object."""
        kept = [self._is_within_domains] if self._is_within_domains(original) else []
        if self._conventions.trusts_arguments:
            fitting = [seed for seed in self._seeds if seed.fits(original)]
            kept.append(partial(_is_like, self._schema, original, fitting))
        held = {k: t for k, t in tensors_in(original) if self._conventions.keeps_values(name_in(k))}

        def allows(args: Args) -> bool:
            given = ((held[k], t) for k, t in tensors_in(args) if k in held)
            is_kept = all(np.isin(new.numbers(), old.numbers()).all() for old, new in given)
            return is_kept and all(test(args) for test in kept)

        return allows

    def _is_within_domains(self, args: Args) -> bool:
        given = ((self._domains.get(name_in(k), "any"), t) for k, t in tensors_in(args))
        return all(domains.holds(*each) for each in given if self._is_required(each[0]))

    def _is_required(self, domain: domains.Domain | None) -> bool:
        """Outside a domain, most ops give NaN. One that trusts its arguments may give anything."""
        is_assumed = self._conventions.trusts_arguments and domain in ("positive", "fraction")
        return is_assumed or domain in domains.REQUIRED


def _is_like(schema: Schema, original: Args, seeds: Sequence[Seed], args: Args) -> bool:
    """Whether a call has the original's tensors and options, and sizes that fit as well."""
    sizes, own_sizes = sizes_in(schema, args), sizes_in(schema, original)
    options = with_option_sizes(args, own_sizes)
    held = (p.name for p in schema.parameters if p.type in ("int", "SymInt", "bool", "str"))
    if sizes.keys() != own_sizes.keys() or any(options[k] != original[k] for k in held):
        return False
    if [label for label, _ in tensors_in(args)] != [label for label, _ in tensors_in(original)]:
        return False
    return any(seed.fits(args) for seed in seeds) if seeds else sizes == own_sizes
