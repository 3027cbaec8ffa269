"""A finding as a C program that calls the kernel as the fuzzer did."""

import json
import math
import shlex
from collections.abc import Iterator, Sequence

import numpy as np

from opwitness.model.case import Args, planning_args, tensors_in
from opwitness.model.dtypes import cast
from opwitness.model.finding import Finding
from opwitness.model.origin import COrigin
from opwitness.model.outcome import DEATHS, FILL
from opwitness.model.schema import Parameter
from opwitness.model.tensor import Spec, Tensor, tail_of
from opwitness.model.values import Element, runs
from opwitness.reports.repro.common import ReproContext, as_run, hang_seconds, header, variable
from opwitness.reports.repro.instances import Instance, instances, scoped
from opwitness.reports.words import printable

_RESERVED = ("kernel", "call", "args", "outputs", "status", "got", "before", "signed", "default")


def c_repro(finding: Finding, setting: ReproContext, origin: COrigin) -> str:
    return c_comment(finding, setting, origin.steps[finding.case.op]) + c_source(finding, origin)


def c_comment(finding: Finding, setting: ReproContext, steps: Sequence[Sequence[str]]) -> str:
    lines = header(finding, setting)
    if steps:
        lines += ["", f"{printable(' && '.join(map(shlex.join, steps)))} -o repro && ./repro"]
    # Nothing in a message or a path may close the comment, or open another.
    safe = (
        line.replace("*/", "*''/").replace("/*", "/''*").replace("??", "?''?") for line in lines
    )
    comment = "\n".join(f" * {line}".rstrip() for line in safe)
    return f"/*\n{comment}\n */\n"


def c_source(finding: Finding, origin: COrigin) -> str:
    is_hang = finding.problem.assertion.aspect == "hang"
    includes = ['#include "opwitness_repro.h"', ""]
    body = [f"alarm({hang_seconds(finding)});"] * is_hang + [
        *_statements(as_run(finding), origin),
        "return 0;",
    ]
    return "\n".join([*includes, "int main(void) {", *_indented(body), "}", ""])


def _indented(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def _statements(finding: Finding, origin: COrigin) -> Iterator[str]:
    yield f"const OwKernel *kernel = ow_find_kernel({json.dumps(origin.names[finding.case.op])});"
    yield from scoped(_instance(finding, each, origin) for each in instances(finding))


def _instance(finding: Finding, instance: Instance, origin: COrigin) -> Iterator[str]:
    case, planned = finding.case, instance.outputs
    yield "OwOutput outputs[] = {"
    yield from (f"    ow_output({_layout(spec)})," for spec in planned)
    yield "};"
    counts = f".arg_count = {len(case.first_call)}, .output_count = {len(planned)}"
    yield f"OwCall call = {{.outputs = outputs, {counts}}};"
    if not case.is_dynamic:
        (call,) = instance.calls
        yield from _call(finding, call, ("prepare", "run"), origin)
        if call < len(case.calls) - 1:
            yield from (
                f"ow_release_input(&{_name(at)});" for at, _ in tensors_in(case.calls[call])
            )
            yield "ow_end_instance(&call);"
        return
    bounds = planning_args(case)
    block = [
        f"OwTensor {_name(at)} = ow_describe({_layout(t.spec)}, 0);" for at, t in tensors_in(bounds)
    ]
    block += [*_arguments(finding, bounds), f"ow_call(kernel->prepare, &call, args, {FILL:#x});"]
    yield from ("{ /* Plan for the largest sizes. */", *_indented(block), "}")
    for call in instance.calls:
        yield from ("{", *_indented(list(_call(finding, call, ("run",), origin))), "}")


def _call(
    finding: Finding, call: int, functions: tuple[str, ...], origin: COrigin
) -> Iterator[str]:
    args, check = finding.case.calls[call], finding.problem.assertion
    for label, tensor in tensors_in(args):
        yield f"OwTensor {_name(label)} = ow_input({_layout(tensor.spec)}, {tensor.spec.offset});"
        yield from _fill(_name(label), tensor)
        if origin.is_guarded and label not in finding.schema.written:
            yield f"ow_seal(&{_name(label)});"
    yield from _arguments(finding, args)
    is_checked = call == finding.problem.call
    if is_checked and check.aspect == "mutates-input":
        yield f"const char *before = ow_snapshot(&{_name(check.got)});"
    calls = [f"ow_call(kernel->{function}, &call, args, {FILL:#x})" for function in functions]
    yield f"OwStatus status = {calls[0]};"
    yield from (f"if (status == OW_OK) status = {each};" for each in calls[1:])
    if is_checked and check.aspect not in DEATHS:
        yield from _expectations(finding)
    else:
        yield f"OW_EXPECT(status != OW_OK || ow_first_overrun(&call, {FILL:#x}) < 0);"


def _expectations(finding: Finding) -> Iterator[str]:
    check, schema = finding.problem.assertion, finding.schema
    if check.aspect == "mutates-input":
        yield f"OW_EXPECT(ow_unchanged(&{_name(check.got)}, before));"
        return
    if check.aspect in ("accepts-invalid", "rejects-valid"):
        wrong = "OW_OK" if check.aspect == "accepts-invalid" else "OW_ILLEGAL"
        yield f"OW_EXPECT(status != {wrong});"
        return
    output = check.output or 0
    place = (
        f"outputs[{output}].tensor"
        if output < schema.returns
        else _name(schema.output_name(output))
    )
    yield from ("OW_EXPECT(status == OW_OK);", f"const OwTensor *got = &{place};")
    if check.aspect == "unwritten":
        conditions = [f"ow_written(got, {check.position}, {FILL:#x})"]
    elif check.aspect == "value" and check.got == check.expected:  # Zeros of opposite sign.
        sign = "" if math.copysign(1, check.expected) < 0 else "!"
        conditions = [f"{sign}signbit(ow_load(got, ow_place(got, {check.position})))"]
    elif check.aspect == "value":
        conditions = [
            f"ow_close(got, {check.position}, {c_number(check.expected)}, {check.tolerance!r})"
        ]
    elif check.aspect == "dtype":
        conditions = [f"ow_dtype(got) == {_dtype(each)}" for each in check.expected]
    else:
        field = "shape" if check.aspect == "shape" else "strides"
        conditions = [
            f"ow_equal(got->{field}, {_sizes(each)}, {len(each)})" for each in check.expected
        ]
    yield f"OW_EXPECT({' || '.join(dict.fromkeys(conditions))});"


def _name(label: str) -> str:
    return variable(label, _RESERVED)


def _dtype(name: str) -> str:
    return f"OW_{name.upper()}"


def _sizes(*groups: tuple[int, ...]) -> str:
    listed = ", /* strides */ ".join(", ".join(map(str, group)) for group in groups)
    return f"OW_LAYOUT({listed})" if groups[0] else "NULL"


def _layout(spec: Spec) -> str:
    return f"{_dtype(spec.dtype)}, {len(spec.shape)}, {_sizes(spec.shape, spec.strides)}"


def _fill(name: str, tensor: Tensor) -> Iterator[str]:
    given = tail_of(tensor) if tensor.spec.is_tail_only else tensor
    first = tensor.numel - given.numel
    for pattern, times in runs(given):
        values = ", ".join(c_element(item, tensor) for item in pattern)
        yield f"OW_PUT({name}, {first}, {times}, {values});"
        first += len(pattern) * times


def c_element(item: Element, tensor: Tensor) -> str:
    if isinstance(item, str) and item.startswith("0x"):
        value = cast(
            np.array([int(item, 16)], tensor.bits.dtype).view(tensor.flat.dtype), "float64"
        )
        return "-NAN" if np.signbit(value[0]) else "NAN"
    return c_number(float(item) if isinstance(item, str) else item)


def c_number(value: float) -> str:
    if isinstance(value, int):
        return f"{value:d}" if abs(value) < 2**53 else f"{value:d}.0L"
    return repr(value).replace("nan", "NAN").replace("inf", "INFINITY")


def c_integer(value: int) -> str:
    return "INT64_MIN" if value == -(2**63) else str(+value)


def c_string(text: str) -> str:
    octal = (
        chr(b) if chr(b).isalnum() and b < 128 else f"\\{b:03o}"
        for b in text.encode(errors="replace")
    )
    return f'"{"".join(octal)}"'


def _arguments(finding: Finding, args: Args) -> Iterator[str]:
    yield "const OwValue args[] = {"
    for parameter in finding.schema.parameters:
        value = args[parameter.name]
        comment = "" if isinstance(value, Tensor) else f" /* {parameter.name} */"
        yield f"    {_value(parameter, parameter.name, value)},{comment}"
    yield "};"


def _value(parameter: Parameter, label: str, value: object) -> str:
    if isinstance(value, Tensor):
        return f"OW_TENSOR({_name(label)})"
    if isinstance(value, tuple):
        items = [_value(parameter, f"{label}[{at}]", item) for at, item in enumerate(value)]
        return f"OW_LIST({len(items)}, {', '.join(items) or 'OW_NONE'})"
    if isinstance(value, int):
        return f"OW_INTEGER({c_integer(value)})"
    if isinstance(value, float):
        return f"OW_REAL({c_number(value)})"
    if isinstance(value, str) and parameter.type == "ScalarType":
        return f"OW_DTYPE({_dtype(value)})"
    if isinstance(value, str):
        return f"OW_STRING({c_string(value)})"
    return "OW_NONE"
