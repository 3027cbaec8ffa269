"""A finding as a C++ program that needs only ExecuTorch, and calls its kernel by name."""

from collections.abc import Iterator
from importlib import resources

from opwitness.kernels_c.executorch import stack
from opwitness.kernels_c.executorch.stack import Kind, Slot
from opwitness.model.case import tensors_in
from opwitness.model.finding import Finding
from opwitness.model.origin import Binding, ExecuTorchOrigin
from opwitness.model.outcome import DEATHS
from opwitness.model.tensor import Spec
from opwitness.reports.repro.c import c_comment, c_integer, c_number, c_string
from opwitness.reports.repro.common import ReproContext, hang_seconds
from opwitness.reports.repro.cpp_literals import braced, c_type, element_runs, name_of, scalar_type
from opwitness.reports.repro.instances import Instance, instances, scoped

_SUPPORT = ("values.h", "repro_support.h")


def cpp_repro(finding: Finding, setting: ReproContext, origin: ExecuTorchOrigin) -> str:
    return c_comment(finding, setting, [origin.command]) + cpp_source(finding, origin)


def cpp_source(finding: Finding, origin: ExecuTorchOrigin) -> str:
    home = resources.files("opwitness.kernels_c.executorch")
    support = "\n".join(home.joinpath(name).read_text() for name in _SUPPORT)
    body = "\n".join(f"  {line}" for line in _statements(finding, origin.bindings[finding.case.op]))
    scenario = f"static void scenario() {{\n{body}\n}}\n"
    return f"// The witness is `scenario`, at the end.\n\n{support}\n{scenario}"


def _layout(spec: Spec) -> str:
    order = "kChannelsLast" if stack.is_channels_last(spec) else "kContiguous"
    return f"{scalar_type(spec.dtype)}, {braced(spec.shape)}, {order}"


def _statements(finding: Finding, binding: Binding) -> Iterator[str]:
    yield from [f"alarm({hang_seconds(finding)});"] * (finding.problem.assertion.aspect == "hang")
    yield from ["pass_on_abort();"] * finding.is_illegal
    yield from scoped(_instance(finding, binding, each) for each in instances(finding))


def _instance(finding: Finding, binding: Binding, instance: Instance) -> Iterator[str]:
    outputs = () if finding.schema.returned == "scalar" else instance.outputs
    dynamism = "DYNAMIC_BOUND" if stack.is_resizable(binding, finding.case) else "STATIC"
    for at, spec in enumerate(outputs):
        yield f"EValue* out{at} = output({_layout(spec)}, TensorShapeDynamism::{dynamism});"
    yield from scoped(_call(finding, binding, call, len(outputs)) for call in instance.calls)
    if finding.case.plan.separate:
        yield "outputs.clear();"


def _call(finding: Finding, binding: Binding, call: int, output_count: int) -> Iterator[str]:
    args, check = finding.case.calls[call], finding.problem.assertion
    for label, tensor in tensors_in(args):
        parts = [
            f"Numbers{braced(pattern)}" + f" * {times}" * (times > 1)
            for pattern, times in element_runs(tensor)
        ]
        numbers = " + ".join(parts) or "{}"
        written = ", /*is_written=*/true" * (label in finding.schema.written)
        made = f"input<{c_type(tensor.dtype)}>({_layout(tensor.spec)}, {numbers}{written})"
        yield f"EValue* {name_of(label)} = {made};"
    values = map(_value, stack.slots(binding, args, output_count))
    invocation = f'call("{binding.kernel}", {braced(list(values))})'
    if call != finding.problem.call or check.aspect in (*DEATHS, "mutates-input"):
        yield f"{invocation};"
    elif check.aspect == "accepts-invalid":
        yield f"EXPECT({invocation} != Error::Ok);"
    else:
        yield f"EXPECT({invocation} == Error::Ok);"
        if check.aspect != "rejects-valid":
            yield f"EXPECT({_condition(finding)});"


def _condition(finding: Finding) -> str:
    check, schema, output = (
        finding.problem.assertion,
        finding.schema,
        finding.problem.assertion.output or 0,
    )
    if schema.returned == "scalar":
        if check.aspect == "dtype":
            return {"bool": "returned.isBool()", "int64": "returned.isInt()"}.get(
                check.expected[0], "returned.isDouble()"
            )
        return f"is_close(returned_number(), {c_number(check.expected)}, 0)"
    is_returned = schema.is_returned(output)
    name = f"out{output}" if is_returned else name_of(schema.output_name(output))
    if check.aspect in ("shape", "stride"):
        field = "sizes" if check.aspect == "shape" else "strides"
        return " || ".join(
            f"equal({name}->toTensor().{field}(), {braced(each)})" for each in check.expected
        )
    if check.aspect == "dtype":
        return f"{name}->toTensor().scalar_type() == {scalar_type(check.expected[0])}"
    spec = (
        finding.problem.planned[output]
        if is_returned
        else finding.case.calls[finding.problem.call][schema.output_name(output)].spec
    )
    index, part = (check.element[:-1], check.element[-1]) if check.of_parts else (check.element, 0)
    if check.aspect == "unwritten":
        start = f"element<char>({name}, {braced(index)}) + sizeof({c_type(spec.dtype)}) * "
        return f"!is_fill({start}{part}, {start}{part + 1})"
    kind = "uint8_t" if spec.dtype == "bool" else c_type(spec.dtype)
    got = f"element<{kind}>({name}, {braced(index)})[{part}]"
    got = f"float({got})" if kind in ("Half", "BFloat16") else got
    return f"is_close({got}, {c_number(check.expected)}, {check.tolerance!r})"


def _value(slot: Slot) -> str:
    value = slot.value
    match slot.kind:
        case Kind.TENSOR:
            return name_of(slot.label)
        case Kind.OUTPUT:
            return f"out{value}"
        case Kind.TENSORS | Kind.OPTIONAL_TENSORS:
            items = ["nullptr" if item.kind == Kind.NONE else _value(item) for item in value]
            kind = "Tensor" if slot.kind == Kind.TENSORS else "std::optional<Tensor>"
            return f"values.list<{kind}>({braced(items)})"
        case Kind.INTS:
            return f"values.integers({braced(list(map(c_integer, value)))})"
        case Kind.DOUBLES:
            return f"values.span<double>({braced([c_number(float(each)) for each in value])})"
        case Kind.BOOLS:
            return f"values.span<bool>({braced(value)})"
        case Kind.TEXT:
            return f"values.text({c_string(value)})"
        case Kind.INT:
            return f"values.of(int64_t{{{c_integer(value)}}})"
        case Kind.DOUBLE:
            return f"values.of(double{{{c_number(value)}}})"
    return f"values.of({'' if value is None else str(value).lower()})"
