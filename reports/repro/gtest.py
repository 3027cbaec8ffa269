"""A finding as a test to paste into one of ExecuTorch's GoogleTest kernel suites."""

from collections.abc import Iterator

import numpy as np

from opwitness.kernels_c.executorch import stack
from opwitness.kernels_c.executorch.stack import Kind, Slot
from opwitness.model.case import tensors_in
from opwitness.model.dtypes import COMPLEX_PARTS, HALVES, is_float
from opwitness.model.finding import Finding
from opwitness.model.origin import Binding, ExecuTorchOrigin
from opwitness.model.outcome import DEATHS
from opwitness.model.tensor import Spec, Tensor, channels_last
from opwitness.reports.repro.c import c_comment, c_integer, c_number, c_string
from opwitness.reports.repro.common import ReproContext
from opwitness.reports.repro.cpp_literals import braced, c_type, element_runs, name_of, scalar_type
from opwitness.reports.repro.instances import Instance, instances, scoped

_ATEN = "executorch::aten"
_SENTINEL = 123


def gtest_case(finding: Finding, setting: ReproContext, origin: ExecuTorchOrigin) -> str | None:
    """`None` for a primitive op, which has no unboxed function to call."""
    binding = origin.bindings[finding.case.op]
    if finding.schema.returned == "scalar":
        return None
    body = list(_statements(finding, binding))
    dtypes = dict.fromkeys(spec.dtype for spec in _specs(finding))
    factories = [
        f"torch::executor::testing::TensorFactory<{_ATEN}::{scalar_type(each)}> tf_{each};"
        for each in dtypes
    ]
    lines = "\n".join(f"  {line}" for line in (*factories, *body))
    name = f"{finding.signature.symptom.kind.title().replace('-', '')}_{finding.signature.id}"
    return f"{c_comment(finding, setting, ())}TEST_F(OperatorTest, {name}) {{\n{lines}\n}}\n"


def _specs(finding: Finding) -> list[Spec]:
    given = [tensor.spec for args in finding.case.calls for _, tensor in tensors_in(args)]
    return [*given, *(spec for each in instances(finding) for spec in each.outputs)]


def _element_type(dtype: str) -> str:
    name = c_type(dtype)
    return f"{_ATEN}::{name}" if name in ("Half", "BFloat16") else name


def _typed(number: str, dtype: str) -> str:
    if is_float(dtype) or dtype in COMPLEX_PARTS:
        return f"{_element_type(dtype)}({number})" if dtype in HALVES else number
    return c_integer(int(number.removesuffix(".0L")))


def _made(spec: Spec, data: str, dynamism: str = "") -> str:
    order = channels_last(len(spec.shape)) if stack.is_channels_last(spec) else ()
    if not (order or dynamism):
        return f"tf_{spec.dtype}.make({braced(spec.shape)}, {data})"
    arguments = f"{braced(spec.shape)}, {data}, {braced(order)}{dynamism}"
    return f"tf_{spec.dtype}.make_with_dimorder({arguments})"


def _data(tensor: Tensor) -> str:
    numbers = [
        _typed(each, tensor.dtype)
        for pattern, times in element_runs(tensor)
        for each in pattern * times
    ]
    if tensor.dtype in COMPLEX_PARTS:
        numbers = [braced(pair) for pair in zip(numbers[::2], numbers[1::2], strict=True)]
    return braced(numbers)


def _statements(finding: Finding, binding: Binding) -> Iterator[str]:
    return scoped(_instance(finding, binding, each) for each in instances(finding))


def _instance(finding: Finding, binding: Binding, instance: Instance) -> Iterator[str]:
    is_resizable = stack.is_resizable(binding, finding.case)
    dynamism = ", torch::executor::TensorShapeDynamism::DYNAMIC_BOUND" * is_resizable
    for at, spec in enumerate(instance.outputs):
        data = _data(Tensor.of(np.full(spec.numel, _SENTINEL), spec.dtype))
        yield f"{_ATEN}::Tensor out{at} = {_made(spec, data, dynamism)};"
    yield from scoped(
        _call(finding, binding, call, len(instance.outputs)) for call in instance.calls
    )


def _call(finding: Finding, binding: Binding, call: int, output_count: int) -> Iterator[str]:
    args, check = finding.case.calls[call], finding.problem.assertion
    for label, tensor in tensors_in(args):
        yield f"{_ATEN}::Tensor {name_of(label)} = {_made(tensor.spec, _data(tensor))};"
    slots = list(stack.slots(binding, args, output_count))
    yield from filter(None, map(_declaration, slots))
    namespace, _, name = binding.kernel.partition(".")[0].partition("::")
    function = f"torch::executor::{namespace}::{name}" + "_outf" * any(
        p.is_out for p in binding.parameters
    )
    invocation = f"{function}({', '.join(['context_', *map(_argument, slots)])})"
    is_checked = call == finding.problem.call
    if is_checked and finding.is_illegal:
        yield f"ET_EXPECT_KERNEL_FAILURE(context_, {invocation});"
        return
    yield f"{invocation};" + "  // Run it under ASan." * (check.aspect == "memory")
    if is_checked and check.aspect not in (*DEATHS, "rejects-valid"):
        yield from _expectations(finding)


def _expectations(finding: Finding) -> Iterator[str]:
    check, schema, args = (
        finding.problem.assertion,
        finding.schema,
        finding.case.calls[finding.problem.call],
    )
    if check.aspect == "mutates-input":
        tensor = dict(tensors_in(args))[check.got]
        yield f"EXPECT_TENSOR_EQ({name_of(check.got)}, {_made(tensor.spec, _data(tensor))});"
        return
    output = check.output or 0
    is_returned = schema.is_returned(output)
    name = f"out{output}" if is_returned else name_of(schema.output_name(output))
    if check.aspect not in ("value", "unwritten"):
        field = "strides" if check.aspect == "stride" else "sizes"
        got = f"std::vector<int32_t>({name}.{field}().begin(), {name}.{field}().end())"
        yield f"EXPECT_EQ({got}, (std::vector<int32_t>{braced(check.expected[0])}));"
        return
    dtype = (
        finding.problem.planned[output] if is_returned else args[schema.output_name(output)]
    ).dtype
    index = check.element[:-1] if check.of_parts else check.element
    place = (
        " + ".join(f"{at} * {name}.strides()[{dim}]" for dim, at in enumerate(index) if at) or "0"
    )
    place = f"2 * ({place}) + {check.element[-1]}" if check.of_parts else place
    got = f"{name}.const_data_ptr<{_element_type(dtype)}>()[{place}]"
    if check.aspect == "unwritten":
        yield f"EXPECT_NE(double({got}), {1 if dtype == 'bool' else _SENTINEL});"
    elif isinstance(check.expected, int):
        yield f"EXPECT_EQ({got}, {c_integer(check.expected)});"
    elif check.expected != check.expected:
        yield f"EXPECT_TRUE(std::isnan(double({got})));"
    elif check.tolerance and abs(check.expected) != float("inf"):
        yield f"EXPECT_NEAR(double({got}), {c_number(check.expected)}, {check.tolerance!r});"
    else:
        yield f"EXPECT_EQ(double({got}), {c_number(check.expected)});"


def _declaration(slot: Slot) -> str | None:
    """The storage behind a list, which must outlive the call."""
    match slot.kind:
        case Kind.INTS:
            items = list(map(c_integer, slot.value))
        case Kind.DOUBLES:
            items = [c_number(float(each)) for each in slot.value]
        case Kind.TENSORS | Kind.OPTIONAL_TENSORS:
            items = list(map(_argument, slot.value))
        case Kind.BOOLS:
            return f"std::array<bool, {len(slot.value)}> {slot.label} = {braced(slot.value)};"
        case _:
            return None
    return f"std::vector<{_item_type(slot)}> {name_of(slot.label)} = {braced(items)};"


def _item_type(slot: Slot) -> str:
    types = {Kind.INTS: "int64_t", Kind.DOUBLES: "double", Kind.TENSORS: f"{_ATEN}::Tensor"}
    return types.get(slot.kind, f"std::optional<{_ATEN}::Tensor>")


def _argument(slot: Slot) -> str:
    name, value, kind = name_of(slot.label), slot.value, slot.parameter.type
    match slot.kind:
        case Kind.NONE:
            return "std::nullopt"
        case Kind.TENSOR | Kind.BOOLS:
            return name
        case Kind.OUTPUT:
            return f"out{value}"
        case Kind.TEXT:
            return f"std::string_view({c_string(value)})"
        case Kind.INT if kind in ("ScalarType", "MemoryFormat"):
            return f"static_cast<{_ATEN}::{kind}>({value})"
        case Kind.INT | Kind.DOUBLE | Kind.BOOL:
            literal = {
                Kind.INT: f"int64_t{{{c_integer(value)}}}",
                Kind.DOUBLE: f"double{{{c_number(value)}}}",
            }.get(slot.kind, str(value).lower())
            return f"{_ATEN}::Scalar({literal})" if kind == "Scalar" else literal
    return f"{_ATEN}::ArrayRef<{_item_type(slot)}>({name}.data(), {name}.size())"
