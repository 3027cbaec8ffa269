"""Tensors and unboxed arguments as C++ source, for ExecuTorch's GoogleTest suites."""

from collections.abc import Iterable, Sequence

import numpy as np

from opwitness.kernels_c.executorch.stack import Kind, Slot, is_channels_last
from opwitness.model.case import Case, tensors_in
from opwitness.model.dtypes import COMPLEX_PARTS, HALVES, is_float
from opwitness.model.finding import Finding
from opwitness.model.origin import Binding
from opwitness.model.tensor import Spec, Tensor, channels_last
from opwitness.reports.repro import c_literals as c
from opwitness.reports.repro import cpp_literals as cpp
from opwitness.reports.repro.cpp_literals import braced

SENTINEL = 123  # What an output holds before the call.
_ATEN = "executorch::aten"


def dtypes(case: Case, outputs: Iterable[Sequence[Spec]]) -> list[str]:
    given = [each.dtype for args in case.calls for _, each in tensors_in(args)]
    return list(dict.fromkeys([*given, *(spec.dtype for specs in outputs for spec in specs)]))


def tensor(given: Tensor) -> str:
    return _made(given.spec, _data(given))


def output(spec: Spec, is_resizable: bool) -> str:
    dynamism = ", torch::executor::TensorShapeDynamism::DYNAMIC_BOUND" if is_resizable else ""
    return _made(spec, _data(Tensor.of(np.full(spec.numel, SENTINEL), spec.dtype)), dynamism)


def _made(spec: Spec, data: str, dynamism: str = "") -> str:
    order = channels_last(len(spec.shape)) if is_channels_last(spec) else ()
    if not (order or dynamism):
        return f"tf_{spec.dtype}.make({braced(spec.shape)}, {data})"
    arguments = f"{braced(spec.shape)}, {data}, {braced(order)}{dynamism}"
    return f"tf_{spec.dtype}.make_with_dimorder({arguments})"


def _data(given: Tensor) -> str:
    runs = cpp.element_runs(given)
    numbers = [typed(each, given.dtype) for pattern, times in runs for each in pattern * times]
    if given.dtype in COMPLEX_PARTS:
        numbers = [braced(pair) for pair in zip(numbers[::2], numbers[1::2], strict=True)]
    return braced(numbers)


def typed(number: str, dtype: str) -> str:
    if is_float(dtype) or dtype in COMPLEX_PARTS:
        return f"{_element_type(dtype)}({number})" if dtype in HALVES else number
    return c.integer(int(number.removesuffix(".0L")))


def _element_type(dtype: str) -> str:
    return f"{_ATEN}::{cpp.c_type(dtype)}" if dtype in HALVES else cpp.c_type(dtype)


def wrong_element(finding: Finding) -> str:
    name, dtype, index, part = cpp.wrong_output(finding)
    steps = [f"{at} * {name}.strides()[{dim}]" for dim, at in enumerate(index) if at]
    place = " + ".join(steps) or "0"
    if finding.problem.assertion.of_parts:
        place = f"2 * ({place}) + {part}"
    return f"{name}.const_data_ptr<{_element_type(dtype)}>()[{place}]"


def invocation(binding: Binding, slots: Iterable[Slot]) -> str:
    return f"{binding.function}({', '.join(['context_', *map(_argument, slots)])})"


def list_storage(slot: Slot) -> str | None:
    """The declaration of the storage behind a list, which must outlive the call."""
    match slot.kind:
        case Kind.INTS:
            items = list(map(c.integer, slot.value))
        case Kind.DOUBLES:
            items = [c.number(float(each)) for each in slot.value]
        case Kind.TENSORS | Kind.OPTIONAL_TENSORS:
            items = list(map(_argument, slot.value))
        case Kind.BOOLS:
            return f"std::array<bool, {len(slot.value)}> {slot.label} = {braced(slot.value)};"
        case _:
            return None
    return f"std::vector<{_item_type(slot)}> {cpp.name(slot.label)} = {braced(items)};"


def _item_type(slot: Slot) -> str:
    types = {Kind.INTS: "int64_t", Kind.DOUBLES: "double", Kind.TENSORS: f"{_ATEN}::Tensor"}
    return types.get(slot.kind, f"std::optional<{_ATEN}::Tensor>")


def _argument(slot: Slot) -> str:
    name, value, kind = cpp.name(slot.label), slot.value, slot.parameter.type
    match slot.kind:
        case Kind.NONE:
            return "std::nullopt"
        case Kind.TENSOR | Kind.BOOLS:
            return name
        case Kind.OUTPUT:
            return f"out{value}"
        case Kind.TEXT:
            return f"std::string_view({c.string(value)})"
        case Kind.INT if kind in ("ScalarType", "MemoryFormat"):
            return f"static_cast<{_ATEN}::{kind}>({value})"
        case Kind.INT | Kind.DOUBLE | Kind.BOOL:
            return f"{_ATEN}::Scalar({cpp.scalar(slot)})" if kind == "Scalar" else cpp.scalar(slot)
    return f"{_ATEN}::ArrayRef<{_item_type(slot)}>({name}.data(), {name}.size())"
