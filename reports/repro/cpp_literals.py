"""Tensors and boxed arguments as C++ source, for ExecuTorch."""

from collections.abc import Iterable
from importlib import resources
from typing import NamedTuple

import numpy as np

from opwitness.kernels_c.executorch.stack import SCALAR_TYPES, Kind, Slot, is_channels_last
from opwitness.model.case import output_name
from opwitness.model.dtypes import COMPLEX_PARTS
from opwitness.model.finding import Finding
from opwitness.model.tensor import Spec, Tensor, channels_last
from opwitness.model.values import runs
from opwitness.reports.repro import c_literals as c
from opwitness.reports.repro.common import variable

_RESERVED = "values input output outputs call element error returned equal"
_C_TYPES = {
    "float16": "Half",
    "bfloat16": "BFloat16",
    "float32": "float",
    "float64": "double",
    "bool": "bool",
}


class WrongOutput(NamedTuple):
    name: str
    dtype: str
    element: tuple[int, ...]
    part: int  # 1 for the imaginary part of a complex element.


def wrong_output(finding: Finding) -> WrongOutput:
    problem, assertion = finding.problem, finding.problem.assertion
    at, index = assertion.output or 0, assertion.element
    place = (index[:-1], index[-1]) if assertion.of_parts else (index, 0)
    if finding.schema.is_returned(at):
        return WrongOutput(f"out{at}", problem.planned[at].dtype, *place)
    label = output_name(finding.schema, finding.case.first_call, at)
    return WrongOutput(name(label), finding.case.calls[problem.call][label].dtype, *place)


def header(file: str) -> str:
    return resources.files("opwitness.kernels_c.executorch").joinpath(file).read_text()


def name(label: str) -> str:
    return variable(label, _RESERVED.split())


def c_type(dtype: str) -> str:
    """The type of an element or, if it is complex, of each of its parts."""
    dtype = COMPLEX_PARTS.get(dtype, dtype)
    return _C_TYPES.get(dtype, f"{dtype}_t")


def scalar_type(dtype: str) -> str:
    return f"ScalarType::{SCALAR_TYPES[dtype][0]}"


def braced(items: Iterable[object]) -> str:
    texts = (str(each).lower() if type(each) is bool else str(each) for each in items)
    return "{" + ", ".join(texts) + "}"


def layout(spec: Spec) -> str:
    order = "kChannelsLast" if is_channels_last(spec) else "kContiguous"
    return f"{scalar_type(spec.dtype)}, {braced(spec.shape)}, {order}"


def element_runs(tensor: Tensor) -> list[tuple[list[str], int]]:
    """Each run of values in the order of memory, with how often it repeats."""
    order = channels_last(tensor.ndim) if is_channels_last(tensor.spec) else range(tensor.ndim)
    data = np.transpose(tensor.array, order).tobytes()
    flat = Tensor(Spec.contiguous(tensor.dtype, (tensor.numel,)), data).parts
    return [([c.element(item, flat) for item in pattern], times) for pattern, times in runs(flat)]


def numbers(tensor: Tensor) -> str:
    parts = [
        f"Numbers{braced(pattern)}" + (f" * {times}" if times > 1 else "")
        for pattern, times in element_runs(tensor)
    ]
    return " + ".join(parts) or "{}"


def scalar(slot: Slot) -> str:
    if slot.kind == Kind.INT:
        return f"int64_t{{{c.integer(slot.value)}}}"
    if slot.kind == Kind.DOUBLE:
        return f"double{{{c.number(slot.value)}}}"
    return "" if slot.value is None else str(slot.value).lower()


def boxed(slots: Iterable[Slot]) -> str:
    return braced(map(_value, slots))


def _value(slot: Slot) -> str:
    value = slot.value
    match slot.kind:
        case Kind.TENSOR:
            return name(slot.label)
        case Kind.OUTPUT:
            return f"out{value}"
        case Kind.TENSORS | Kind.OPTIONAL_TENSORS:
            items = ["nullptr" if item.kind == Kind.NONE else _value(item) for item in value]
            kind = "Tensor" if slot.kind == Kind.TENSORS else "std::optional<Tensor>"
            return f"values.list<{kind}>({braced(items)})"
        case Kind.INTS:
            return f"values.integers({braced(map(c.integer, value))})"
        case Kind.DOUBLES:
            return f"values.span<double>({braced(c.number(float(each)) for each in value)})"
        case Kind.BOOLS:
            return f"values.span<bool>({braced(value)})"
        case Kind.TEXT:
            return f"values.text({c.string(value)})"
    return f"values.of({scalar(slot)})"
