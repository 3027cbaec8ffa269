"""The C file that `init` writes: an empty kernel over pointers and sizes, and its adapter."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from opwitness.model.case import Case
from opwitness.model.schema import Parameter, Schema
from opwitness.model.tensor import Spec, Tensor

_C_TYPES = {"float32": "float", "float64": "double", "bool": "bool"}
_BITS = {
    "float16": "uint16_t",
    "bfloat16": "uint16_t",
    "complex64": "float",
    "complex128": "double",
}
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


class _Argument(NamedTuple):
    type: str
    name: str
    value: str


def function_name(schema: Schema) -> str:
    _, packet, overload = schema.op.split(".")
    suffix = "" if overload in ("default", "Tensor") else f"_{overload}"
    return re.sub(r"\W", "_", f"my_{packet.lstrip('_')}{suffix}".lower())


def _c_type(dtype: str) -> str:
    narrow = "uint8_t" if dtype.startswith("float8") else f"{dtype}_t"
    return _C_TYPES.get(dtype) or _BITS.get(dtype) or narrow


def _variable(name: str) -> str:
    return f"{name}_" if name in _TAKEN else name


def _for_tensor(name: str, element: str, *, optional: bool = False) -> Iterator[_Argument]:
    def guarded(value: str, otherwise: str) -> str:
        return f"{name} ? {value} : {otherwise}" if optional else value

    yield _Argument(f"{element} *", name, f"OW_DATA({element}, {name})")
    yield _Argument("const int64_t *", f"{name}_shape", guarded(f"{name}->shape", "NULL"))
    yield _Argument("int", f"{name}_rank", guarded(f"{name}->ndim", "0"))


def _arguments(at: int, parameter: Parameter, dtype: str) -> Iterator[_Argument]:
    name, given = _variable(parameter.name), f"call->args[{at}]"
    if parameter.is_list:
        yield _Argument("const OwValue *", name, f"{given}.items")
        yield _Argument("int64_t", f"{name}_count", f"{given}.length")
    elif parameter.type == "Tensor":
        element = _c_type(dtype) if parameter.written else f"const {_c_type(dtype)}"
        yield from _for_tensor(name, element, optional=parameter.optional)
    elif parameter.type in _SCALARS:
        yield _Argument(_SCALARS[parameter.type][0], name, f"{given}.{_SCALARS[parameter.type][1]}")
        if parameter.optional:
            yield _Argument("bool", f"has_{name}", f"{given}.kind != OW_VALUE_NONE")


def _wrapped(text: str, first: str, rest: str) -> str:
    """Wrap text, breaking lines only at its tabs. The other tabs become spaces."""
    lines = textwrap.wrap(
        text.replace(" ", "\0").replace("\t", " "),
        96,
        initial_indent=first,
        subsequent_indent=rest,
        break_on_hyphens=False,
    )
    return "\n".join(lines).replace("\0", " ")


def adapter_source(schema: Schema, case: Case, outputs: Sequence[Spec]) -> str:
    """`case` is a plain call, whose dtypes the kernel is written for."""
    args = case.first_call
    firsts = {k: v[0] if isinstance(v, tuple) and v else v for k, v in args.items()}
    dtypes = {name: value.dtype for name, value in firsts.items() if isinstance(value, Tensor)}
    usual = next(iter(dtypes.values()), outputs[0].dtype)
    arguments: list[_Argument] = []
    tensors = []
    for at, parameter in enumerate(schema.parameters):
        arguments += _arguments(at, parameter, dtypes.get(parameter.name, usual))
        if parameter.type == "Tensor" and not parameter.is_list:
            tensors.append(f"{_variable(parameter.name)} = call->args[{at}].tensor")
    words = [usual, *(f"{name}={dtype}" for name, dtype in dtypes.items() if dtype != usual)]
    options = [p.name for p in schema.parameters if p.type == "ScalarType"]
    words += [f"{name}={args[name]}" for name in options if args[name] not in (None, usual)]
    if schema.returned == "list":
        arguments.append(_Argument("OwOutput *", "outputs", "call->outputs"))
        arguments.append(_Argument("int64_t", "output_count", "call->output_count"))
        words.append(f"output={outputs[0].dtype}")
    for at, spec in enumerate(() if schema.returned == "list" else outputs[: schema.returns]):
        name = "output" if schema.returns == 1 else f"output{at}"
        arguments += _for_tensor(name, _c_type(spec.dtype))
        arguments.append(_Argument("int64_t", f"{name}_count", f"ow_numel({name})"))
        tensors.append(f"{name} = &call->outputs[{at}].tensor")
        words.append(f"{name}={spec.dtype}")
    declared = (f"{each.type} {each.name}".replace("* ", "*") for each in arguments)
    function = function_name(schema)
    return _SOURCE.format(
        op=schema.op,
        function=function,
        parameters=_wrapped(",\t".join(declared), "    ", "    "),
        unused=_wrapped(
            ",\t".join(f"(void){each.name}" for each in arguments) + ";", "  ", "      "
        ),
        tensors="\n".join(f"  const OwTensor *{each};" for each in tensors),
        call=_wrapped(
            ",\t".join(each.value for each in arguments) + ");", f"  {function}(", "      "
        ),
        supports=" ".join([*words, "contiguous static legal"]),
    )
