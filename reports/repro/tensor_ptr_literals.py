"""Tensors and arguments as C++ source, through ExecuTorch's public `TensorPtr` API."""

from collections.abc import Iterable, Sequence

from opwitness.kernels_c.executorch import stack
from opwitness.kernels_c.executorch.stack import Kind, Slot
from opwitness.model.case import Args, Case, output_name, tensors_in
from opwitness.model.dtypes import COMPLEX_PARTS, HALVES
from opwitness.model.finding import Finding
from opwitness.model.kinds import base
from opwitness.model.origin import Binding
from opwitness.model.tensor import Spec, Tensor, channels_last
from opwitness.reports.repro import c_literals as c
from opwitness.reports.repro import cpp_literals as cpp
from opwitness.reports.repro.common import kind_shown, variable
from opwitness.reports.repro.cpp_literals import braced
from opwitness.reports.repro.gtest_literals import SENTINEL, typed

_RESERVED = "argc at before call each got guard list ok returned"
_STATIC = "TensorShapeDynamism::STATIC"
_MOST_LISTED_ELEMENTS = 32  # A larger tensor is filled run by run.


def name(label: str) -> str:
    return variable(label, _RESERVED.split())


def names(args: Args, outputs: Sequence[Spec]) -> list[str]:
    return [*(name(k) for k, _ in tensors_in(args)), *(f"out{at}" for at in range(len(outputs)))]


def needs_pages(finding: Finding) -> bool:
    """Whether what lies around the tensors matters."""
    return kind_shown(finding).kills_process or finding.reads_stray_memory


def _part_type(dtype: str) -> str:
    return "uint8_t" if dtype == "bool" else cpp.c_type(dtype)


def _made(variable_name: str, spec: Spec, data: str, *, is_static: bool = False) -> str:
    """`data` initializes a vector of the elements or, if they are complex, of their parts."""
    vector, dtype = f"std::vector<{_part_type(spec.dtype)}>{data}", cpp.scalar_type(spec.dtype)
    order = channels_last(len(spec.shape)) if stack.is_channels_last(spec) else ()
    # `make_tensor_ptr` takes no complex numbers, and would give an empty tensor null data.
    if spec.dtype in COMPLEX_PARTS or not spec.numel:
        memory = f"(new {vector})->data()" if spec.numel else "malloc(64)"
        maker = f"for_blob({memory}, {braced(spec.shape)}, {dtype})"
        maker += f".dim_order({braced(order)})" if order else ""
        maker += f".dynamism({_STATIC})" if is_static else ""
        return f"auto {variable_name} = {maker}.make_tensor_ptr();"
    arguments = [braced(spec.shape), vector]
    # A vector of bytes is taken as raw data, of the type that follows.
    names_type = is_static or _part_type(spec.dtype) == "uint8_t"
    arguments += [braced(order)] if order or names_type else []
    arguments += ["{}", dtype] if names_type else []
    arguments += [_STATIC] if is_static else []
    return f"auto {variable_name} = make_tensor_ptr({', '.join(arguments)});"


def tensor(label: str, given: Tensor) -> str:
    written_as = "float32" if given.dtype in HALVES else given.dtype  # A half converts by itself.
    runs = [
        ([typed(each, written_as) for each in pattern], times)
        for pattern, times in cpp.element_runs(given)
    ]
    if given.numel <= _MOST_LISTED_ELEMENTS or all(times == 1 for _, times in runs):
        numbers = (each for pattern, times in runs for each in pattern * times)
        return _made(name(label), given.spec, braced(numbers))
    lines = [_made(name(label), given.spec, f"({given.numel * _parts(given.spec)}, 0)")]
    first, part = 0, _part_type(given.dtype)
    for pattern, times in runs:
        place = f"{name(label)}->mutable_data_ptr<{part}>()[{f'{first} + ' if first else ''}at]"
        cycled = f"std::vector<{part}>{braced(pattern)}[at % {len(pattern)}]"
        count = len(pattern) * times
        if pattern not in (["0"], ["0.0"]):
            value = pattern[0] if len(pattern) == 1 else cycled
            lines.append(f"for (int at = 0; at < {count}; at++) {place} = {value};")
        first += count
    return "\n".join(lines)


def output(variable_name: str, spec: Spec, is_resizable: bool, kind: base.Kind) -> str:
    """A kernel that gives a wrong value has sized its output rightly, however it was planned."""
    data = f"({spec.numel * _parts(spec)}, {SENTINEL})"
    is_static = not (is_resizable or kind.depends_on_payload)
    return _made(variable_name, spec, data, is_static=is_static)


def refill(finding: Finding, spec: Spec) -> str:
    data = f"{wrong_name(finding)}->mutable_data_ptr<{_part_type(spec.dtype)}>()"
    return f"std::fill_n({data}, {spec.numel * _parts(spec)}, {SENTINEL});"


def _parts(spec: Spec) -> int:
    return 2 if spec.dtype in COMPLEX_PARTS else 1


def spare_elements(variable_name: str, spec: Spec) -> str:
    """A loop over an output's planned elements past its final size."""
    used = f"{variable_name}->numel()" + (" * 2" if _parts(spec) == 2 else "")
    return f"for (int at = {used}; at < {spec.numel * _parts(spec)}; at++)"


def is_written(variable_name: str, spec: Spec) -> str:
    return f"double({variable_name}->const_data_ptr<{_part_type(spec.dtype)}>()[at]) != {SENTINEL}"


def wrong_name(finding: Finding) -> str:
    at, schema = finding.problem.assertion.output or 0, finding.schema
    label = output_name(schema, finding.case.first_call, at)
    return f"out{at}" if schema.is_returned(at) else name(label)


def wrong_element(finding: Finding) -> str:
    tensor_name, (_, dtype, index, part) = wrong_name(finding), cpp.wrong_output(finding)
    steps = [f"{at} * {tensor_name}->strides()[{dim}]" for dim, at in enumerate(index) if at]
    place = " + ".join(steps) or "0"
    if finding.problem.assertion.of_parts:
        place = f"2 * ({place}) + {part}"
    return f"{tensor_name}->const_data_ptr<{_part_type(dtype)}>()[{place}]"


def has_boxed_list(binding: Binding, case: Case) -> bool:
    slots = (
        slot for args in case.calls for slot in stack.slots(binding, args, len(binding.parameters))
    )
    return any(slot.kind in (Kind.INTS, Kind.TENSORS, Kind.OPTIONAL_TENSORS) for slot in slots)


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
            kind = "Tensor" if slot.kind == Kind.TENSORS else "std::optional<Tensor>"
            return f"list<{kind}>({boxed(value)})"
        case Kind.INTS:
            return f"list<int64_t>({braced(map(_long, value))})"
        case Kind.DOUBLES:
            return _span("double", [c.number(float(each)) for each in value])
        case Kind.BOOLS:
            return _span("bool", value)
        case Kind.TEXT:
            size = len(value.encode(errors="replace"))
            return f"new executorch::aten::ArrayRef<char>({c.string(value)}, size_t({size}))"
        case Kind.INT:
            return _long(value)
        case Kind.DOUBLE:
            return c.number(value) if abs(value) < float("inf") else f"double({c.number(value)})"
    return cpp.scalar(slot) or "EValue()"


def _long(value: int) -> str:
    return c.integer(value) + ("L" if value > -(2**63) else "")


def _span(element: str, items: Sequence[object]) -> str:
    data = f"new {element}[{len(items) + 1}]{braced(items)}"
    return f"new executorch::aten::ArrayRef<{element}>({data}, size_t({len(items)}))"
