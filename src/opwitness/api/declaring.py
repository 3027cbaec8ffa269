"""`declare_op`, with which users describe their own ops to the fuzzer."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, TypeVar

import numpy as np
import torch
from msgspec.structs import replace

from opwitness.errors import OpwitnessError
from opwitness.fuzz.generation.draw import LONGEST_WIDE, Draw
from opwitness.fuzz.generation.strategies.indices import cuts, row_indices
from opwitness.fuzz.generation.strategies.tensors import tensors
from opwitness.fuzz.ops.inferred.inference import described_schema, guessed_op, with_examples
from opwitness.fuzz.ops.inferred.live_calls import UnholdableError, case_arguments
from opwitness.fuzz.ops.inferred.template import Template
from opwitness.fuzz.ops.registry import register
from opwitness.model.case import Args
from opwitness.model.dtypes import FLOATS, parse_dtype
from opwitness.model.names import overload_name
from opwitness.model.schema import Schema
from opwitness.oracles.numerics.reference_calls import contiguous, widened
from opwitness.oracles.numerics.tolerances import EXACT, Measured
from opwitness.oracles.op_spec import OpSpec, Rule, StandIn
from opwitness.oracles.pytorch import internals

T = TypeVar("T")
DType = str | torch.dtype
Calls = Callable[["Drawer"], Mapping[str, object]]

_MOST_BESIDE_LONG = 16  # The product of a call's other sizes.
_MOST_ELEMENTS_IF_LONG = 1 << 17


class _TooLargeError(Exception):
    pass


class Drawer:
    """Draws the parts of one call. Every choice must come from here, so that it can be replayed."""

    def __init__(self, draw: Draw, *, allows_long: bool = True) -> None:
        self._draw, self._allows_long, self._has_long = draw, allows_long, False

    def pick(self, *options: T) -> T:
        """One of the options. List the simplest first."""
        return self._draw.pick(options)

    def integer(self, low: int, high: int) -> int:
        """An integer from `low` to `high`, both included."""
        return self._draw.integer(low, high)

    def size(self, *, empty: bool = True, long: bool = True) -> int:
        """A dimension: mostly small, sometimes 0 or near a vector's width, and seldom thousands.

        One size of a call at most is in the thousands, and the others are then small.
        """
        may_be_long = long and self._allows_long and self._draw.volume <= _MOST_BESIDE_LONG
        size = self._draw.size(
            empty=0.05 if empty else 0.0,
            wide=0.0 if self._has_long else 0.1,
            long=0.04 if may_be_long else 0.0,
        )
        self._has_long |= size > LONGEST_WIDE and not self._draw.is_large
        return size

    def float_dtype(self) -> str:
        return self._draw.pick(FLOATS)

    def tensor(self, dtype: DType, shape: Sequence[int], *, writable: bool = False) -> object:
        """A tensor with any values and layout. A `writable` one never overlaps itself."""
        self._check_size(shape)
        return tensors(self._draw, _name(dtype), shape, writable=writable)

    def indices(self, dtype: DType, shape: Sequence[int], *, below: int) -> object:
        self._check_size(shape)
        values = row_indices(self._draw, math.prod(shape), below)
        return tensors(self._draw, _name(dtype), shape, values)

    def offsets(self, dtype: DType, *, segments: int, total: int) -> object:
        """`segments + 1` offsets that rise from 0 to `total`."""
        values = cuts(self._draw, segments, total)
        return tensors(self._draw, _name(dtype), (segments + 1,), values, writable=True)

    def _check_size(self, shape: Sequence[int]) -> None:
        if self._allows_long and self._has_long and math.prod(shape) > _MOST_ELEMENTS_IF_LONG:
            raise _TooLargeError


def _call_from(calls: Calls, schema: Schema, draw: Draw) -> Args:
    """A user's call. If a long size makes too large a tensor, it is drawn again without one."""
    try:
        return _drawn(schema, calls(Drawer(draw)))
    except _TooLargeError:
        draw.start_call()
        return _drawn(schema, calls(Drawer(draw, allows_long=False)))


def _name(dtype: DType) -> str:
    return parse_dtype(str(dtype), "dtype")


_references: dict[str, Callable[..., Any]] = {}


class _ByName:
    """A reference that pickles as its op's name. The forked sandbox already has the function.

    Users' references need not be picklable: they may be lambdas, or hold locks or C functions.
    """

    def __init__(self, op: str, function: Callable[..., Any]) -> None:
        self._op = op
        _references[op] = function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return _references[self._op](*args, **kwargs)


def declare_op(
    op: object,
    *,
    reference: Callable[..., Any] | None = None,
    calls: Calls | None = None,
    examples: Sequence[Sequence[object]] = (),
    rules: Mapping[str, Callable[[Mapping[str, Any]], object]] | None = None,
    compare: Literal["close", "exact"] = "close",
) -> None:
    """Teach the fuzzer an op, in this process.

    `op` is a torch op, its name, or the schema of one that torch does not have. `reference` is
    called as the op would be. `calls` returns a legal call's arguments by name; without it, calls
    are derived from `examples`, or else from the schema. Each of `rules` is true of a legal call,
    whose tensors have `dtype`, `shape` and a numpy `array`.
    """
    if compare not in ("close", "exact"):
        raise OpwitnessError(f"compare must be 'close' or 'exact', not {compare!r}")
    schema = _schema(op, has_reference=reference is not None)
    declared = (rules or {}).items()
    op_spec = OpSpec(
        schema,
        [Rule(name, holds, enforced=False, is_declared=True) for name, holds in declared],
        lambda args: [Measured() if compare == "close" else EXACT],
        stand_in=reference and StandIn(_ByName(schema.op, reference), yields_to_namesake=True),
        eager_decides=calls is None,
        reference_call=widened if compare == "close" else contiguous,
    )
    record = guessed_op(op_spec)
    if calls:
        record = dataclasses.replace(record, draw=partial(_call_from, calls, schema))
    try:
        templates = [Template(schema, case_arguments(schema, each, {})) for each in examples]
    except UnholdableError as error:
        raise OpwitnessError(f"an example of {schema.op}: {error}") from None
    record = with_examples(record, templates) if templates else record
    register(dataclasses.replace(record, may_break_rules=bool(rules)))


def _schema(op: object, *, has_reference: bool) -> Schema:
    if isinstance(op, str) and "(" in op:
        try:
            schema = replace(internals.parse_schema(op), text=op)
        except RuntimeError:
            raise OpwitnessError(f"{op!r} is not the schema of an op") from None
        if not has_reference and not internals.has_op(schema.op):
            raise OpwitnessError(f"torch does not have {schema.op}, so it needs a reference")
        return schema
    name = name_of(op)
    if not internals.has_op(name):
        raise OpwitnessError(f"torch does not have {name}; register it first, or give its schema")
    return described_schema(name)


def name_of(op: object) -> str:
    """The overload's name, given a name, an overload, a packet or a `custom_op` function."""
    return overload_name(str(internals.unwrapped(op)))


def _drawn(schema: Schema, given: Mapping[str, object]) -> Args:
    missing = [p.name for p in schema.parameters if p.required and p.name not in given]
    if missing or not set(given) <= set(schema.names):
        raise OpwitnessError(f"`calls` must give the arguments of {schema.op}: {schema.names}")
    return {name: _plain(name, value) for name, value in given.items()}


def _plain(name: str, value: object) -> object:
    if type(value) in (list, tuple):
        return tuple(_plain(name, item) for item in value)  # type: ignore[attr-defined]
    if isinstance(value, torch.Tensor | np.ndarray):
        raise OpwitnessError(f"`calls` must get {name} from its Drawer, as in draw.tensor(...)")
    return _name(value) if isinstance(value, torch.dtype) else value
