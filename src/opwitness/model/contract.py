"""A kernel's contract: what it promises, where that is less than ATen does."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from opwitness.errors import FieldError, listing, suggestion
from opwitness.model.dtypes import FLOATS, float_limits, parse_dtype
from opwitness.model.fields import as_integer, as_list, as_object, as_text, member
from opwitness.model.schema import Parameter, Schema

ERROR_KEYS = ("rtol", "atol", "ulps")
KEYS = ("reason", *ERROR_KEYS, "accumulate", "finite", "range", "outputs", "overwrites")
# What may excuse a case. These are stored in `run.json`, and the first stands for `ERROR_KEYS`.
ERROR, ACCUMULATE, OUTPUTS, OVERWRITES = "error", "accumulate", "outputs", "overwrites"
INCOMING_GRADIENT = "grad_output"  # Any op's backward pass may list it in `overwrites`.
EVERY_FLOAT = "*"  # In place of an argument's name: each float tensor that is not named.

_NUMERIC = ("Tensor", "int", "SymInt", "float", "Scalar")
_MOST_OUTPUTS = 1000


class Range(NamedTuple):
    """The values that an argument may hold. Both ends are included, and NaN never is."""

    argument: str
    low: float
    high: float


class Contract(msgspec.Struct, frozen=True):
    """docs/contracts.md explains each key."""

    ops: tuple[str, ...] = ()  # Patterns. Empty for one that was declared with its op.
    reason: str = ""
    rtol: float = 0.0
    atol: float = 0.0
    ulps: float = 0.0
    accumulate: str | None = None
    finite: bool = False
    ranges: tuple[Range, ...] = ()
    outputs: tuple[int, ...] = ()  # Empty for all of them.
    overwrites: tuple[str, ...] = ()
    source: str = ""  # Where it was written, for messages.

    @property
    def adds_error(self) -> bool:
        return bool(self.rtol or self.atol or self.ulps)

    @property
    def loosens_values(self) -> bool:
        return self.adds_error or bool(self.accumulate)

    @property
    def limits_inputs(self) -> bool:
        """Whether some calls are outside it. Scratch must not overlap itself, for one."""
        return bool(self.finite or self.ranges or self.overwrites)

    def stricter(self) -> list["Contract"]:
        """Copies that each lack one of the ways in which it can excuse a case that was run."""
        copies = (
            replace(self, rtol=0.0, atol=0.0, ulps=0.0, accumulate=None),
            replace(self, outputs=()),
            replace(self, overwrites=()),
        )
        return [each for each in copies if each != self]

    def produces(self, output: int) -> bool:
        return not self.outputs or output in self.outputs

    def may_overwrite(self, label: str) -> bool:
        """Whether a tensor is scratch. `label` may name an item of a list."""
        return label.partition("[")[0] in self.overwrites

    def check_names(self, *schemas: Schema) -> None:
        """Raise an error unless each argument and output that it names is in one of these ops."""
        subject = schemas[0].op if len(schemas) == 1 else "each of its ops"
        given = [p for schema in schemas for p in schema.parameters if not p.is_out]
        for each in self.ranges:
            if each.argument != EVERY_FLOAT:
                numeric = [p for p in given if p.type in _NUMERIC]
                self._require("range", each.argument, numeric, f"{subject} has no tensor or number")
        for name in (each for each in self.overwrites if each != INCOMING_GRADIENT):
            tensors = [p for p in given if p.type == "Tensor"]
            self._require("overwrites", name, tensors, f"{subject} has no input tensor")
        count = max(map(_output_count, schemas))
        if missing := [output for output in self.outputs if output >= count]:
            has = (
                "only output 0" if count == 1 else f"outputs 0 to {count - 1}" if count else "none"
            )
            cause = f"{subject} has no output {missing[0]}; it has {has}"
            raise FieldError(member(self.source, "outputs"), cause)

    def _require(self, key: str, name: str, among: Sequence[Parameter], lack: str) -> None:
        if name not in (names := list(dict.fromkeys(p.name for p in among))):
            hint = suggestion(name, names) or (f"; there are {listing(names)}" if names else "")
            raise FieldError(member(self.source, key), f"{lack} named {name!r:.80}{hint}")

    def terms(self) -> dict[str, str]:
        """The keys that are set, but for `ops` and `reason`, with their values in TOML."""
        ranges = {each.argument: [each.low, each.high] for each in self.ranges}
        values = {key: getattr(self, key) for key in KEYS if key not in ("reason", "range")}
        values["range"] = ranges[EVERY_FLOAT] if list(ranges) == [EVERY_FLOAT] else ranges
        return {key: _in_toml(values[key]) for key in KEYS if values.get(key)}


def _in_toml(value: object) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(f'{json.dumps(k)} = {_in_toml(v)}' for k, v in value.items())}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_in_toml, value))}]"
    if isinstance(value, float):
        return min(repr(value), f"{value:g}", key=lambda text: (float(text) != value, len(text)))
    return json.dumps(value)


def _output_count(schema: Schema) -> int:
    return _MOST_OUTPUTS if schema.has_listed_outputs else schema.returns + len(schema.written)


def merged(contracts: Sequence[Contract]) -> Contract:
    """One contract for a kernel that has several: it promises only what each of them does."""
    if len(contracts) == 1:
        return contracts[0]
    accumulators = [each.accumulate for each in contracts if each.accumulate]
    listed = [each.outputs for each in contracts if each.outputs]
    outputs = tuple(n for n in listed[0] if all(n in each for each in listed)) if listed else ()
    source = listing([each.source or "a contract" for each in contracts])
    if listed and not outputs:
        raise FieldError(source, "their `outputs` have none in common")
    return Contract(
        reason="; ".join(dict.fromkeys(each.reason for each in contracts if each.reason)),
        rtol=max(each.rtol for each in contracts),
        atol=max(each.atol for each in contracts),
        ulps=max(each.ulps for each in contracts),
        accumulate=max(accumulators, key=lambda dtype: float_limits(dtype).eps, default=None),
        finite=any(each.finite for each in contracts),
        ranges=_intersected((one for each in contracts for one in each.ranges), source),
        outputs=outputs,
        overwrites=tuple(dict.fromkeys(name for each in contracts for name in each.overwrites)),
        source=source,
    )


def joined(*contracts: Contract | None) -> Contract | None:
    """`merged`, for contracts that may be absent."""
    given = [each for each in contracts if each]
    return merged(given) if given else None


def _intersected(ranges: Iterable[Range], source: str) -> tuple[Range, ...]:
    found: dict[str, Range] = {}
    for each in ranges:
        other = found.get(each.argument, each)
        both = Range(each.argument, max(each.low, other.low), min(each.high, other.high))
        if both.low > both.high:
            raise FieldError(source, "their ranges have no value in common")
        found[each.argument] = both
    return tuple(found.values())


def parse_contract(raw: object, field: str, *, needs_ops: bool) -> Contract:
    """Read a TOML table or a dict. `field` names it in errors, now and in `check_names`."""
    if not isinstance(raw, Mapping):
        raise FieldError(field, f"expected a table of keys such as rtol, got {raw!r:.40}")
    if "ops" in raw and not needs_ops:
        raise FieldError(member(field, "ops"), "leave it out, since this contract is for one op")
    table = {str(key): value for key, value in raw.items() if value is not None}
    given = as_object(table, field, required=("ops",) if needs_ops else (), optional=KEYS)
    read = {key: _READERS[key](value, member(field, key)) for key, value in given.items()}
    return Contract(ranges=read.pop("range", ()), source=field, **read)


def _items(raw: object, field: str) -> list[Any]:
    """A list, or one item without the brackets."""
    return as_list(list(raw) if isinstance(raw, list | tuple) else [raw], field)


def _names(raw: object, field: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(as_text(item, field).strip() for item in _items(raw, field)))


def _patterns(raw: object, field: str) -> tuple[str, ...]:
    if not (patterns := _names(raw, field)):
        raise FieldError(field, 'is empty; name the ops, or give "*" for all of them')
    return patterns


def _number(raw: object, field: str) -> float:
    if isinstance(raw, bool) or not isinstance(raw, Real) or raw != raw:
        hint = "; write it without quotes" if isinstance(raw, str) else ""
        raise FieldError(field, f"expected a number, got {raw!r:.40}{hint}")
    try:
        return raw if isinstance(raw, int) and abs(raw) <= 2**63 else float(raw)
    except OverflowError:
        raise FieldError(field, "is too large for a number") from None


def _error(raw: object, field: str) -> float:
    if not 0 <= (number := _number(raw, field)) < math.inf:
        raise FieldError(field, f"expected a finite number that is not negative, got {number}")
    return number


def _relative_error(raw: object, field: str) -> float:
    if (number := _error(raw, field)) >= 1:
        raise FieldError(field, f"{number} would pass a result of 0; 0.01 means 1%")
    return number


def _accumulator(raw: object, field: str) -> str:
    is_dtype = type(raw).__name__ == "dtype"  # One of torch's, which this layer cannot import.
    if (dtype := parse_dtype(str(raw) if is_dtype else raw, field)) not in FLOATS:
        raise FieldError(field, f"expected one of {', '.join(FLOATS)}, got {dtype}")
    return dtype


def _flag(raw: object, field: str) -> bool:
    if not isinstance(raw, bool):
        raise FieldError(field, f"expected true or false, got {raw!r:.40}")
    return raw


def _ranges(raw: object, field: str) -> tuple[Range, ...]:
    if not isinstance(raw, Mapping):
        return (_range(EVERY_FLOAT, raw, field),)
    return tuple(_range(str(name), each, member(field, str(name))) for name, each in raw.items())


def _range(argument: str, raw: object, field: str) -> Range:
    if not isinstance(raw, list | tuple) or len(raw) != 2:
        raise FieldError(field, f"expected the least and the most, as in [-1, 1], got {raw!r:.40}")
    low, high = (_number(each, field) for each in raw)
    if low > high:
        raise FieldError(field, f"the least value, {low}, is above the most, {high}")
    if low == math.inf or high == -math.inf:
        raise FieldError(field, "holds no finite value")
    return Range(argument, low, high)


def _outputs(raw: object, field: str) -> tuple[int, ...]:
    if not (items := _items(raw, field)):
        raise FieldError(field, "is empty, so nothing would be checked")
    return tuple(dict.fromkeys(as_integer(item, field, 0, _MOST_OUTPUTS - 1) for item in items))


_READERS: dict[str, Any] = {
    "ops": _patterns,
    "reason": as_text,
    "rtol": _relative_error,
    "atol": _error,
    "ulps": _error,
    "accumulate": _accumulator,
    "finite": _flag,
    "range": _ranges,
    "outputs": _outputs,
    "overwrites": _names,
}
