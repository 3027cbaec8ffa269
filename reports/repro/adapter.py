"""The C file that `init` writes: an empty kernel over pointers and sizes, and its adapter."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from opwitness.model.case import Case
from opwitness.model.dtypes import DTYPES, FLOAT8S, HALVES
from opwitness.model.schema import Parameter, Schema
from opwitness.model.tensor import Spec, Tensor
from opwitness.reports.repro.cpp_literals import c_type

_SCALARS = {
    "int": ("int64_t", "integer"),
    "SymInt": ("int64_t", "integer"),
    "bool": ("bool", "integer"),
    "float": ("double", "real"),
    "Scalar": ("double", "real"),
    "str": ("const char *", "string"),
}
_TAKEN = frozenset(
    """call output default signed unsigned short long float double int char bool auto const static
    register this new class template operator and or not xor""".split()  # noqa: SIM905
)

_SOURCE = """\
/* A kernel for {op}, and the adapter through which opwitness calls it. */
#include "opwitness.h"

/* Write your kernel here, or include it and call it. */
static void {function}(
{parameters}) {{
{unused}
}}

static OwStatus adapter(OwCall *call) {{
{tensors}
{call}
  return OW_OK;
}}

/* The kernel gets only these dtypes and layouts, outputs of just the right size (`static`), and
 * only `legal` calls. Take a word away to fuzz more. */
OW_KERNEL_FOR("{op}", adapter,
              "{supports}")
"""

_Argument = tuple[str, str, str]  # Its C type, its name, and the value that the adapter passes.


def function_name(schema: Schema) -> str:
    _, packet, overload = schema.op.split(".")
    suffix = "" if overload in ("default", "Tensor") else f"_{overload}"
    return re.sub(r"\W", "_", f"my_{packet.lstrip('_')}{suffix}".lower())


def _element_type(dtype: str) -> str:
    """C has no type for a narrow float, so the kernel gets its bits."""
    return f"uint{8 * DTYPES[dtype].size}_t" if dtype in (*HALVES, *FLOAT8S) else c_type(dtype)


def _variable(name: str) -> str:
    return f"{name}_" if name in _TAKEN else name


def _for_tensor(name: str, element: str, *, optional: bool = False) -> Iterator[_Argument]:
    shape, rank = f"{name}->shape", f"{name}->ndim"
    yield f"{element} *", name, f"OW_DATA({element}, {name})"
    yield "const int64_t *", f"{name}_shape", f"{name} ? {shape} : NULL" if optional else shape
    yield "int", f"{name}_rank", f"{name} ? {rank} : 0" if optional else rank


def _arguments(at: int, parameter: Parameter, element: str) -> Iterator[_Argument]:
    name, given = _variable(parameter.name), f"call->args[{at}]"
    if parameter.is_list:
        yield "const OwValue *", name, f"{given}.items"
        yield "int64_t", f"{name}_count", f"{given}.length"
    elif parameter.type == "Tensor":
        element = element if parameter.written else f"const {element}"
        yield from _for_tensor(name, element, optional=parameter.optional)
    elif parameter.type in _SCALARS:
        declared_as, field = _SCALARS[parameter.type]
        yield declared_as, name, f"{given}.{field}"
        if parameter.optional:
            yield "bool", f"has_{name}", f"{given}.kind != OW_VALUE_NONE"


def _listed(start: str, items: Iterable[str], end: str, indent: int) -> str:
    """The items, with commas between them, on lines that break only after a comma."""
    text = ", ".join(item.replace(" ", "\0") for item in items) + end
    wrapper = textwrap.TextWrapper(96, start, " " * indent, break_on_hyphens=False)
    return wrapper.fill(text).replace("\0", " ")


def adapter_source(schema: Schema, case: Case, outputs: Sequence[Spec]) -> str:
    """`case` is a plain call, whose dtypes the kernel is written for."""
    args = case.first_call
    firsts = {k: v[0] if isinstance(v, tuple) and v else v for k, v in args.items()}
    dtypes = {name: value.dtype for name, value in firsts.items() if isinstance(value, Tensor)}
    usual = next(iter(dtypes.values()), outputs[0].dtype)
    arguments: list[_Argument] = []
    tensors = []
    for at, parameter in enumerate(schema.parameters):
        arguments += _arguments(at, parameter, _element_type(dtypes.get(parameter.name, usual)))
        if parameter.type == "Tensor" and not parameter.is_list:
            tensors.append(f"{_variable(parameter.name)} = call->args[{at}].tensor")
    words = [usual, *(f"{name}={dtype}" for name, dtype in dtypes.items() if dtype != usual)]
    options = [p.name for p in schema.parameters if p.type == "ScalarType"]
    words += [f"{name}={args[name]}" for name in options if args[name] not in (None, usual)]
    if schema.returned == "list":
        arguments.append(("OwOutput *", "outputs", "call->outputs"))
        arguments.append(("int64_t", "output_count", "call->output_count"))
        words.append(f"output={outputs[0].dtype}")
    for at, spec in enumerate(() if schema.returned == "list" else outputs[: schema.returns]):
        name = "output" if schema.returns == 1 else f"output{at}"
        arguments += _for_tensor(name, _element_type(spec.dtype))
        arguments.append(("int64_t", f"{name}_count", f"ow_numel({name})"))
        tensors.append(f"{name} = &call->outputs[{at}].tensor")
        words.append(f"{name}={spec.dtype}")
    declared = (f"{declared_as} {name}".replace("* ", "*") for declared_as, name, _ in arguments)
    function = function_name(schema)
    return _SOURCE.format(
        op=schema.op,
        function=function,
        parameters=_listed("    ", declared, "", indent=4),
        unused=_listed("  ", (f"(void){name}" for _, name, _ in arguments), ";", indent=6),
        tensors="\n".join(f"  const OwTensor *{each};" for each in tensors),
        call=_listed(f"  {function}(", (value for _, _, value in arguments), ");", indent=6),
        supports=" ".join([*words, "contiguous static legal"]),
    )
