"""A tensor's values as JSON: readable, compact when they repeat, and exact to the bit."""

import math
import re
from typing import Any

import numpy as np

from opwitness.errors import FieldError
from opwitness.model.dtypes import COMPLEX_PARTS, DTYPES, Array, cast, float_limits, is_float
from opwitness.model.fields import as_integer
from opwitness.model.tensor import Tensor

Element = bool | int | float | str

_SHORTEST_RUN = 12
_LONGEST_PERIOD = 8
_NON_FINITE = re.compile(r"[+-]?(nan|inf|infinity)", re.IGNORECASE)
_BITS = re.compile(r"0x[0-9a-f]+", re.IGNORECASE)


def runs(tensor: Tensor) -> list[tuple[list[Element], int]]:
    """The values as `(pattern, times)` pairs, to be repeated and joined in order."""
    tensor = tensor.parts
    bits = tensor.bits.tolist()
    spelled = _spellings(tensor)
    found: list[tuple[list[Element], int]] = []
    start = 0
    while start < len(bits):
        period, times = _repetition(bits, start)
        pattern = [spelled[code] for code in bits[start : start + period]]
        if times == 1 and found and found[-1][1] == 1:
            found[-1][0].extend(pattern)
        else:
            found.append((pattern, times))
        start += period * times
    return found


def _repetition(bits: list[int], start: int) -> tuple[int, int]:
    for period in range(1, _LONGEST_PERIOD + 1):
        end = start + period
        while end < len(bits) and bits[end] == bits[end - period]:
            end += 1
        times = (end - start) // period
        if times >= 3 and times * period >= _SHORTEST_RUN:
            return period, times
    return 1, 1


def _spellings(tensor: Tensor) -> dict[int, Element]:
    codes, first = np.unique(tensor.bits, return_index=True)
    if not is_float(tensor.dtype):
        return dict(zip(codes.tolist(), tensor.flat[first].tolist(), strict=True))
    numbers = _shortest(tensor.numbers()[first], codes, tensor.dtype).tolist()
    return {
        code: _spell_float(number, code, tensor.dtype)
        for code, number in zip(codes.tolist(), numbers, strict=True)
    }


def _codes_of(numbers: Array, dtype: str) -> Array:
    return cast(numbers, dtype).view(DTYPES[dtype].bits)


def _shortest(numbers: Array, codes: Array, dtype: str) -> Array:
    """Short exact values read best as they are. The rest lose the digits that the dtype ignores."""
    numbers = numbers.copy()
    pending = np.flatnonzero([len(repr(each)) > 8 for each in numbers.tolist()])
    for digits in range(1, 17):
        short = np.array([float(f"{each:.{digits}g}") for each in numbers[pending].tolist()])
        is_held = np.abs(short) <= float_limits(dtype).largest
        is_same = is_held & (_codes_of(short, dtype) == codes[pending])
        numbers[pending[is_same]] = short[is_same]
        if not (pending := pending[~is_same]).size:
            break
    return numbers


def _spell_float(number: float, code: int, dtype: str) -> Element:
    if math.isnan(number):
        return "nan" if code == _codes_of(np.array([math.nan]), dtype)[0] else hex(code)
    return str(number) if math.isinf(number) else number


def encode_values(tensor: Tensor) -> list[Any]:
    encoded: list[Any] = []
    for pattern, times in runs(tensor):
        if times == 1:
            encoded += pattern
        else:
            encoded.append({"repeat": pattern if len(pattern) > 1 else pattern[0], "times": times})
    return encoded


def parse_float(item: object) -> float | None:
    """A JSON number, or a string that names a non-finite one."""
    if isinstance(item, str):
        return float(item) if _NON_FINITE.fullmatch(item.strip()) else None
    if isinstance(item, bool) or not isinstance(item, int | float):
        return None
    try:
        return float(item)
    except OverflowError:
        return None


def decode_values(raw: object, dtype: str, shape: tuple[int, ...], field: str) -> Array:
    """The flat array that `raw` spells out. It may be flat, or nested like the shape."""
    if dtype in COMPLEX_PARTS:
        parts_of = decode_values(raw, COMPLEX_PARTS[dtype], (*shape, 2), field)
        return parts_of.view(DTYPES[dtype].numpy)
    count = math.prod(shape)
    items = _flatten(raw, shape, field)
    parts: list[tuple[list[Any], int]] = [([], 1)]
    for item in items:
        if isinstance(item, dict):
            parts += [_parse_repeat(item, field), ([], 1)]
        else:
            parts[-1][0].append(item)
    given = sum(len(pattern) * times for pattern, times in parts)
    if given != count:
        raise FieldError(field, f"shape {list(shape)} needs {count} values, not {given}")
    return np.concatenate([np.tile(_convert(part, dtype, field), times) for part, times in parts])


def _flatten(raw: object, shape: tuple[int, ...], field: str) -> list[Any]:
    if not isinstance(raw, list):
        return [raw]
    if not any(isinstance(item, list) for item in raw):
        return raw
    level: list[Any] = [raw]
    for size in shape:
        if not all(isinstance(row, list) and len(row) == size for row in level):
            raise FieldError(field, f"the nested lists do not have shape {list(shape)}")
        level = [item for row in level for item in row]
    return level


def _parse_repeat(item: dict[str, Any], field: str) -> tuple[list[Any], int]:
    pattern = item.get("repeat")
    if set(item) != {"repeat", "times"} or pattern == []:
        raise FieldError(field, 'a run is written {"repeat": VALUE_OR_LIST, "times": COUNT}')
    times = as_integer(item["times"], f"{field}.times", 0)
    return (pattern if isinstance(pattern, list) else [pattern]), times


def _convert(items: list[Any], dtype: str, field: str) -> Array:
    if is_float(dtype):
        return _convert_floats(items, dtype, field)
    target = DTYPES[dtype].numpy
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(target).min, np.iinfo(target).max)
    for item in items:
        whole = isinstance(item, int) or (isinstance(item, float) and item.is_integer())
        if not whole or not low <= item <= high:
            raise FieldError(field, f"{item!r:.40} is not a value of {dtype}")
    return np.array([int(item) for item in items], target)


def _convert_floats(items: list[Any], dtype: str, field: str) -> Array:
    numbers = np.zeros(len(items))
    exact: dict[int, int] = {}
    for position, item in enumerate(items):
        number = parse_float(item)
        if number is not None:
            numbers[position] = number
        elif _is_bits(item, dtype):
            exact[position] = int(item, 16)
        else:
            raise FieldError(field, f'{item!r:.40} is not a number, "nan", "inf" or "-inf"')
    values = cast(numbers, dtype)
    stored = cast(values, "float64")
    lost = (np.isfinite(numbers) != np.isfinite(stored)) | (np.isnan(numbers) != np.isnan(stored))
    if lost.any():
        raise FieldError(field, f"{numbers[lost][0]} is out of the range of {dtype}")
    for position, code in exact.items():
        values.view(DTYPES[dtype].bits)[position] = code
    return values


def _is_bits(item: object, dtype: str) -> bool:
    is_hex = isinstance(item, str) and _BITS.fullmatch(item)
    return bool(is_hex) and int(str(item), 16) < 256 ** DTYPES[dtype].size
