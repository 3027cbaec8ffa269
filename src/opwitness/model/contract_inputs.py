"""The inputs that a contract admits: a test for them, and a way to bring others inside."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from opwitness.model.case import Args, Case, tensors_in
from opwitness.model.contract import EVERY_FLOAT, Contract, Range
from opwitness.model.dtypes import COMPLEX_PARTS, DTYPES, Array, cast, float_limits, is_float
from opwitness.model.schema import Schema
from opwitness.model.tensor import Tensor

Ends = tuple[Any, Any]  # The least and the most value, both included.

_AT_AN_END = 1 / 8  # The share of outside values that go to an end, where kernels slip most.
_GOLDEN = (math.sqrt(5) - 1) / 2


def why_outside(contract: Contract, schema: Schema, case: Case) -> str | None:
    """What puts the case outside the contract, if anything does."""
    for args in case.calls:
        for name, item in _inputs(schema, args):
            if isinstance(item, Tensor):
                if name in contract.overwrites and item.spec.may_overlap:
                    return f"`{name}` may be overwritten, and has elements that share a place"
                parts, ends = item.parts, _ends(contract, name, item.parts.dtype)
                values = parts.numbers() if ends else None
            else:
                ends, values = _ends_of_number(contract, name, item), np.array([item])
            if ends and values is not None and not (inside := _inside(values, ends)).all():
                return f"`{name}` holds {values[inside.argmin()]:g}"
    return None


def confined(contract: Contract | None, schema: Schema, cases: list[Case]) -> list[Case]:
    """Cases of one structure, brought inside the contract. The same list if they already are."""
    if not (contract and contract.limits_inputs):
        return cases
    columns = [[dict(case.calls[at]) for case in cases] for at in range(len(cases[0].calls))]
    for calls in columns:
        for name in (name for name in calls[0] if name not in schema.outs):
            values = _confined(contract, name, [args[name] for args in calls])
            for args, value in zip(calls, values, strict=True):
                args[name] = value
    moved = [case.with_calls(*calls) for case, *calls in zip(cases, *columns, strict=True)]
    return cases if moved == cases else moved


def within(values: Array, dtype: str, low: float, high: float) -> Array | None:
    """The values, with any outside the range brought in. `None` if the dtype has none there."""
    ends = _ends_in(dtype, Range(EVERY_FLOAT, low, high), finite=False)
    return _folded(values, dtype, ends) if ends and ends[0] <= ends[1] else None


def _inputs(schema: Schema, args: Args) -> Iterator[tuple[str, Any]]:
    given = {name: value for name, value in args.items() if name not in schema.outs}
    yield from ((label.partition("[")[0], tensor) for label, tensor in tensors_in(given))
    for name, value in given.items():
        items = value if type(value) is tuple else (value,)
        yield from ((name, item) for item in items if type(item) in (int, float))


def _confined(contract: Contract, name: str, values: Sequence[Any]) -> Sequence[Any]:
    """One argument's value in each payload."""
    first = values[0]
    if type(first) is tuple and first:
        columns = (_confined(contract, name, each) for each in zip(*values, strict=True))
        return list(zip(*columns, strict=True))
    if type(first) in (int, float):
        return [_confined_number(contract, name, first)] * len(values)
    if type(first) is not Tensor:
        return values
    spec, dtype = first.spec, COMPLEX_PARTS.get(first.dtype, first.dtype)
    if name in contract.overwrites and spec.may_overlap:
        values = [each.contiguous() for each in values]
    if not (ends := _ends(contract, name, dtype)):
        return values
    flat = np.frombuffer(b"".join(each.data for each in values), DTYPES[dtype].numpy)
    data, size = _folded(flat, dtype, ends).tobytes(), len(first.data)
    return [Tensor(each.spec, data[at * size : (at + 1) * size]) for at, each in enumerate(values)]


def _confined_number(contract: Contract, name: str, number: float) -> float:
    if not (ends := _ends_of_number(contract, name, number)):
        return number
    dtype = "float64" if isinstance(number, float) else "int64"
    ordinary = number if math.isfinite(number) or _range_of(contract, name) else 1.0
    folded: float = _folded(np.array([ordinary]), dtype, ends).item()
    return folded


def _range_of(contract: Contract, name: str) -> Range | None:
    return next((each for each in contract.ranges if each.argument == name), None)


def _ends_of_number(contract: Contract, name: str, number: float) -> Ends | None:
    """An option is not held to the range of every float tensor."""
    dtype = "float64" if isinstance(number, float) else "int64"
    return _ends_in(dtype, _range_of(contract, name), finite=contract.finite)


def _ends(contract: Contract, name: str, dtype: str) -> Ends | None:
    given = _range_of(contract, name)
    if given is None and is_float(dtype):
        given = _range_of(contract, EVERY_FLOAT)
    return _ends_in(dtype, given, finite=contract.finite)


@lru_cache(maxsize=256)
def _ends_in(dtype: str, given: Range | None, *, finite: bool) -> Ends | None:
    """The ends as values of the dtype. They cross if it has no value in the range."""
    if not (given or (finite and is_float(dtype))):
        return None
    low, high = given[1:] if given else (-math.inf, math.inf)
    if is_float(dtype):
        largest = float_limits(dtype).largest
        low, high = (max(low, -largest), min(high, largest)) if finite else (low, high)
        return _at_least(low, dtype), 0.0 - _at_least(-high, dtype)
    least, most = _integer_limits(dtype)
    return math.ceil(max(low, least)), math.floor(min(high, most))


def _integer_limits(dtype: str) -> tuple[int, int]:
    if dtype == "bool":
        return 0, 1
    limits = np.iinfo(DTYPES[dtype].numpy)
    return int(limits.min), int(limits.max)


def _at_least(bound: float, dtype: str) -> float:
    """The dtype's least value that is not below the bound."""
    limits = float_limits(dtype)
    if math.isinf(bound) or bound > limits.largest:
        return math.copysign(math.inf, bound)
    bound = max(bound, -limits.largest)
    ulp = max(math.ldexp(limits.eps, math.frexp(bound)[1] - 1), limits.smallest)
    return math.ceil(bound / ulp) * ulp


def _inside(values: Array, ends: Ends) -> Array:
    return np.asarray((values >= ends[0]) & (values <= ends[1]))


@np.errstate(all="ignore")
def _folded(flat: Array, dtype: str, ends: Ends) -> Array:
    """Replace each outside value by a function of it alone, so shared elements stay equal."""
    values = cast(flat, "float64" if is_float(dtype) else "int64")
    outside = ~_inside(values, ends)
    if ends[0] > ends[1] or not outside.any():
        return flat
    fold = _folded_floats if is_float(dtype) else _folded_integers
    folded = flat.copy()
    folded[outside] = cast(fold(values[outside], dtype, *ends), dtype)
    return folded


def _folded_floats(values: Array, dtype: str, low: float, high: float) -> Array:
    largest, is_bounded = float_limits(dtype).largest, math.isfinite(high - low)
    low, high = max(low, -largest), min(high, largest)
    values = np.where(np.isnan(values), 1.0, values)
    mantissa, exponent = np.frexp(np.nan_to_num(values))
    dice = (mantissa * 4099 + exponent) * _GOLDEN % 1
    nearest = np.clip(values, low, high)
    if is_bounded and high - low < largest:
        spread = low + (dice - _AT_AN_END) / (1 - _AT_AN_END) * (high - low)
    else:
        spread = 2 * nearest - values
    # A value keeps its size if only its sign is wrong.
    spread = np.where(_inside(-values, (low, high)), -values, np.clip(spread, low, high))
    is_kept_near = (dice < _AT_AN_END) | np.isinf(values) | (values == nearest)
    return np.where(is_kept_near, nearest, spread)


def _folded_integers(values: Array, dtype: str, low: int, high: int) -> Array:
    wrapped = (values.view(np.uint64) % np.uint64(high - low + 1)).view(np.int64) + low
    return np.where(np.isin(values, _integer_limits(dtype)), np.clip(values, low, high), wrapped)
