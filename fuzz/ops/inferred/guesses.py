"""Draws calls from nothing but a schema, and learns which kinds of call eager accepts."""

import math
import random
from collections.abc import Sequence

from opwitness.fuzz.generation.draw import Draw, RandomDraw, Results
from opwitness.fuzz.generation.strategies.operands import FLOATING
from opwitness.fuzz.generation.strategies.payloads import below
from opwitness.fuzz.generation.strategies.tensors import Payloads, shapes, split_payloads, tensors
from opwitness.fuzz.ops.inferred.roles import Role, kind_by_name, values_for
from opwitness.fuzz.ops.inferred.template import Template
from opwitness.model.case import Args, tensors_in
from opwitness.model.dtypes import FLOATS, INDEX_DTYPES
from opwitness.model.schema import NAMED_VALUES, Parameter, Schema
from opwitness.model.tensor import Shape
from opwitness.oracles.op_spec import OpSpec

_DTYPES = (*FLOATING, *FLOATING, "int64", "int32", "uint8", "int8", "bool")
_RANKS = (2, 2, 1, 1, 3, 2, 4, 0)
_INTEGERS = (1, 2, 0, 3, 4, 8, -1)
_REALS = (1.0, 2.0, 0.5, 1e-5, 0.0, -1.5, 0.1)
_WORDS = ("none", "mean", "sum", "max", "")

# Any integer option may be a size or a number of repeats, and so multiply the result's elements.
_LARGEST_RESULT = 1 << 22

_MOST_TRIES = 1500
_ENOUGH_KINDS = 24
_TRIES_TO_JUDGE = 60  # If a third of these are accepted, guessing needs no help.


class _Guess:
    """One call. Its tensors mostly share a dtype, and take their sizes from one shape."""

    def __init__(self, draw: Draw, schema: Schema) -> None:
        self._draw, self._schema = draw, schema
        self._dtype, self._index_dtype = draw.pick(_DTYPES), draw.pick(INDEX_DTYPES)
        rank = draw.pick(_RANKS)
        self._shape = shapes(draw, rank, most=400) if rank else ()
        self._parts = draw.size(empty=0, wide=0)
        self._is_first = True
        self._room = _LARGEST_RESULT // max(math.prod(self._shape), 1)  # Left for the options.

    def value(self, parameter: Parameter) -> object:
        draw = self._draw
        if parameter.type == "Generator" or (parameter.optional and draw.chance(0.4)):
            return None
        if not parameter.required and parameter.type != "Tensor" and draw.chance(0.5):
            return parameter.default
        if not parameter.is_list:
            return self._item(parameter)
        if parameter.type in ("int", "SymInt") and draw.chance(0.3):
            return tuple(map(self._within_room, self._shape))
        return tuple(self._item(parameter) for _ in range(draw.integer(1, 3)))

    def _within_room(self, number: int) -> int:
        number = number if number <= self._room else 1
        self._room //= max(number, 1)
        return number

    def _item(self, parameter: Parameter) -> object:
        draw, kind = self._draw, parameter.type
        if kind == "Tensor":
            return self._tensor(parameter)
        if kind == "bool":
            return draw.chance(0.5)
        if kind in ("int", "SymInt"):
            if parameter.name.startswith(("dim", "axis")):
                return draw.integer(0, max(len(self._shape) - 1, 0)) - draw.chance(0.3)
            return self._within_room(draw.pick((*_INTEGERS, *self._shape)))
        if kind == "ScalarType":
            return draw.pick((self._dtype, *FLOATS, "int64", "int8"))
        if kind in ("float", "Scalar"):
            return draw.pick(_INTEGERS if kind == "Scalar" and draw.chance(0.4) else _REALS)
        return draw.pick(NAMED_VALUES[kind][:2] if kind in NAMED_VALUES else _WORDS)

    def _tensor(self, parameter: Parameter) -> Payloads:
        draw, kind = self._draw, kind_by_name(parameter.name)
        rows, writable = (self._shape or (1,))[0], parameter.written
        if kind and draw.chance(0.9):
            count = {"offsets": self._parts + 1, "permutation": rows}.get(kind, self._parts)
            sizes = self._shape if kind == "indices" and draw.chance(0.5) else (rows,)
            values = values_for(draw, Role(kind, sizes), count if all(sizes) else 0, {})
            assert values is not None
            writable |= kind != "indices"  # Expanded, their elements would all be equal.
            return tensors(draw, self._index_dtype, values.shape[1:], values, writable=writable)
        is_first, self._is_first = self._is_first, False
        dtype = self._dtype if is_first or draw.chance(0.85) else draw.pick(_DTYPES)
        dtype = "bool" if "mask" in parameter.name and draw.chance(0.8) else dtype
        shape = self._shape if is_first or draw.chance(0.5) else self._related_shape()
        # An integer tensor beside others may index them, and few kernels survive a bad index.
        may_index = dtype in INDEX_DTYPES and self._schema.parameters[1:]
        limit = min(self._shape, default=1)
        values = below(draw.rng, (draw.n_payloads, math.prod(shape)), limit) if may_index else None
        return tensors(draw, dtype, shape, values, writable=writable)

    def _related_shape(self) -> Shape:
        """As a bias, a weight or a scale would have."""
        shape, other = self._shape, self._parts
        last = shape[-1:]
        return self._draw.pick(
            (last, (*last, other), (other, *last), shape[:1], shape[1:2], shape[:-1], (other,), ())
        )


def guess(schema: Schema, draw: Draw) -> Args:
    call = _Guess(draw, schema)
    return {parameter.name: call.value(parameter) for parameter in schema.parameters}


class GuessingGenerator:
    """Guesses calls, and varies those that eager accepted. It finds them from a fixed seed."""

    def __init__(self, op_spec: OpSpec) -> None:
        self._op_spec = op_spec
        self._templates: Sequence[Template] | None = None

    def __call__(self, draw: Draw) -> Args:
        if self._templates is None and draw.results_of:
            self._templates = self._learn(draw.results_of)
        if self._templates and not draw.chance(0.3):
            return draw.pick(self._templates).vary(draw)
        return guess(self._op_spec.schema, draw)

    def _learn(self, results_of: Results) -> list[Template]:
        schema, source = self._op_spec.schema, random.Random(0)
        kinds: dict[object, Template] = {}
        accepted = 0
        for tries in range(1, _MOST_TRIES):
            draw = RandomDraw(source, 1)
            draw.emptiness = 0  # Kernels accept almost anything that is empty.
            (args,) = split_payloads(guess(schema, draw), 1)
            if not self._op_spec.broken_rule(args) and results_of(self._op_spec, args):
                accepted += 1
                kind = tuple((label, t.dtype, t.ndim) for label, t in tensors_in(args))
                kinds.setdefault(kind, Template(schema, args))
            if tries == _TRIES_TO_JUDGE and accepted * 3 > tries:
                return []
            if tries >= _TRIES_TO_JUDGE and len(kinds) >= _ENOUGH_KINDS:
                break
        return list(kinds.values())
