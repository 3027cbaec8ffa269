"""Tensors and arguments as C source, in the macros of opwitness_repro.h."""

from collections.abc import Iterator, Sequence

import numpy as np

from opwitness.model.dtypes import cast
from opwitness.model.schema import Parameter
from opwitness.model.tensor import Spec, Tensor
from opwitness.model.values import Element, runs
from opwitness.reports.repro.common import stated_part, variable

_RESERVED = ("kernel", "call", "args", "outputs", "status", "got", "before", "signed", "default")


def name(label: str) -> str:
    return variable(label, _RESERVED)


def sizes(*groups: Sequence[int]) -> str:
    listed = ", /* strides */ ".join(", ".join(map(str, group)) for group in groups)
    return f"OW_LAYOUT({listed})" if groups[0] else "NULL"


def layout(spec: Spec) -> str:
    return f"OW_{spec.dtype.upper()}, {len(spec.shape)}, {sizes(spec.shape, spec.strides)}"


def placed_runs(tensor: Tensor) -> Iterator[tuple[str, int, int, list[str]]]:
    """For each run of elements: its macro, first position, how often it repeats, and values."""
    stated = stated_part(tensor)
    first = tensor.numel - stated.numel
    for pattern, times in runs(stated):
        if any(map(is_wide, pattern)):
            yield "OW_PUT_WIDE", first, times, [integer(int(item)) for item in pattern]
        else:
            yield "OW_PUT", first, times, [element(item, tensor) for item in pattern]
        first += len(pattern) * times


def is_wide(value: object) -> bool:
    """Whether it is an integer that a double may not hold."""
    return isinstance(value, int) and abs(value) >= 2**53


def element(item: Element, tensor: Tensor) -> str:
    if isinstance(item, str) and item.startswith("0x"):
        bits = np.array([int(item, 16)], tensor.bits.dtype)
        return "-NAN" if np.signbit(cast(bits.view(tensor.flat.dtype), "float64")[0]) else "NAN"
    return number(float(item) if isinstance(item, str) else item)


def number(value: float) -> str:
    if isinstance(value, int):
        return f"{value:d}.0L" if is_wide(value) else f"{value:d}"
    return repr(value).replace("nan", "NAN").replace("inf", "INFINITY")


def integer(value: int) -> str:
    return "INT64_MIN" if value == -(2**63) else str(+value)


def string(text: str) -> str:
    data = text.encode(errors="replace")
    octal = (chr(byte) if bytes([byte]).isalnum() else f"\\{byte:03o}" for byte in data)
    return f'"{"".join(octal)}"'


def argument(parameter: Parameter, value: object) -> str:
    """An item in an array of `OwValue`. A comment names it, unless its variable does."""
    comment = "" if isinstance(value, Tensor) else f" /* {parameter.name} */"
    return f"{_value(parameter, parameter.name, value)},{comment}"


def _value(parameter: Parameter, label: str, value: object) -> str:
    if isinstance(value, Tensor):
        return f"OW_TENSOR({name(label)})"
    if isinstance(value, tuple):
        items = [_value(parameter, f"{label}[{at}]", item) for at, item in enumerate(value)]
        return f"OW_LIST({len(items)}, {', '.join(items) or 'OW_NONE'})"
    if isinstance(value, int):
        return f"OW_INTEGER({integer(value)})"
    if isinstance(value, float):
        return f"OW_REAL({number(value)})"
    if isinstance(value, str) and parameter.type == "ScalarType":
        return f"OW_DTYPE(OW_{value.upper()})"
    if isinstance(value, str):
        return f"OW_STRING({string(value)})"
    return "OW_NONE"
