"""Arguments as Python source. `nan` and `inf` are left for the script to import."""

import builtins
import keyword
import symtable
from functools import cache
from importlib import resources
from pathlib import Path

import numpy as np

from opwitness.model.case import Alias, Args, tensors_in
from opwitness.model.dtypes import COMPLEX_PARTS, DTYPES
from opwitness.model.schema import NAMED_VALUES, Parameter, Schema
from opwitness.model.tensor import RESERVED_MAPPING, ZERO_MAPPING, Spec, Tensor, tail_of
from opwitness.model.values import Element, runs
from opwitness.reports.repro.common import variable

# What the statements of a repro import or define. The sources that it copies define more.
_SCRIPT_NAMES = """ctypes importlib mmap runpy signal sys inf nan torch FakeTensorMode
    decomposition_table enable_python_dispatcher op kernel run got expected fake_mode dispatcher
    widen to_meta error before each wanted number raw args evaluate sizes inputs Model model
    lowered lower_program"""
_INFERRED_DTYPES = ("float32", "int64", "bool")
_MOST_NESTED_ELEMENTS = 24


def name_of(label: str) -> str:
    return variable(label, _reserved_names())


@cache
def _reserved_names() -> frozenset[str]:
    oracles = resources.files("opwitness.oracles")
    copied = [oracles / "pytorch/symbolic_sizes.py", *Path(str(oracles)).rglob("*driver.py")]
    sources = [file.read_text() for file in copied if file.name.endswith(".py")]
    defined = [symtable.symtable(source, "", "exec").get_identifiers() for source in sources]
    return frozenset(_SCRIPT_NAMES.split()).union(keyword.kwlist, dir(builtins), *defined)


def tensor_literal(tensor: Tensor) -> str:
    spec = tensor.spec
    if spec.is_tail_only:
        memory = f"mmap.mmap(-1, {spec.numel * DTYPES[spec.dtype].size}, {ZERO_MAPPING:#x})"
        tail = tail_of(tensor)
        places = f"torch.arange({spec.numel - tail.numel}, {spec.numel})"
        zeros = f"torch.frombuffer({memory}, dtype=torch.{spec.dtype})"
        return f"{zeros}.index_put_([{places}], {_dense(tail)}).view({spec.shape})"
    if spec.is_plain:
        return _dense(tensor)
    offset = f", {spec.offset}" if spec.offset else ""
    view = f"as_strided({spec.shape}, {spec.strides}{offset})"
    if spec.is_far:
        memory = f"mmap.mmap(-1, {spec.room * DTYPES[spec.dtype].size}, {RESERVED_MAPPING:#x})"
        values = _dense(tensor.contiguous())
        return f"torch.frombuffer({memory}, dtype=torch.{spec.dtype}).{view}.copy_({values})"
    storage = _dense(Tensor(Spec.contiguous(spec.dtype, (spec.room,)), tensor.storage()))
    return f"{storage}.{view}"


def _dense(tensor: Tensor) -> str:
    dtype = f"dtype=torch.{tensor.dtype}"
    if not tensor.data:
        return f"torch.empty({tensor.shape}, {dtype})"
    if tensor.dtype in COMPLEX_PARTS:
        return f"torch.view_as_complex({_dense(tensor.parts)})"
    parts = runs(tensor)
    if any(str(item).startswith("0x") for pattern, _ in parts for item in pattern):
        integers = f"int{8 * DTYPES[tensor.dtype].size}"
        bits = Tensor(Spec.contiguous(integers, tensor.shape), tensor.data)
        return f"{_dense(bits)}.view(torch.{tensor.dtype})"
    options = "" if tensor.dtype in _INFERRED_DTYPES else f", {dtype}"
    if len(parts) == 1 and parts[0][1] == 1 and tensor.numel <= _MOST_NESTED_ELEMENTS:
        nested = np.array(parts[0][0], object).reshape(tensor.shape).tolist()
        return f"torch.tensor({_nested(nested)}{options})"
    flat = " + ".join(
        _nested(pattern) + (f" * {times}" if times > 1 else "") for pattern, times in parts
    )
    return f"torch.tensor({flat}{options})" + (f".reshape{tensor.shape}" if tensor.ndim > 1 else "")


def _nested(value: Element | list[Element]) -> str:
    return f"[{', '.join(map(_nested, value))}]" if isinstance(value, list) else str(value)


def assignments(args: Args) -> list[str]:
    return [f"{name_of(label)} = {tensor_literal(tensor)}" for label, tensor in tensors_in(args)]


def tensor_names(args: Args) -> str:
    return ", ".join(name_of(label) for label, _ in tensors_in(args))


def argument_list(schema: Schema, args: Args, *, by_position: bool) -> str:
    """With `by_position`, every default is spelled out, as a Python kernel receives them."""
    parts = []
    for parameter in schema.parameters:
        value = _value(parameter, parameter.name, args[parameter.name])
        if not parameter.keyword_only and (by_position or parameter.required):
            parts.append(value)
        elif by_position or not parameter.is_default(args[parameter.name]):
            is_keyword = keyword.iskeyword(parameter.name)
            parts.append(
                f"**{{{parameter.name!r}: {value}}}" if is_keyword else f"{parameter.name}={value}"
            )
    return ", ".join(parts)


def argument_table(schema: Schema, args: Args) -> str:
    given = [p for p in schema.parameters if not p.is_default(args[p.name])]
    return "{" + ", ".join(f'"{p.name}": {_value(p, p.name, args[p.name])}' for p in given) + "}"


def _value(parameter: Parameter, label: str, value: object) -> str:
    if isinstance(value, Tensor):
        return name_of(label)
    if isinstance(value, tuple):
        items = (_value(parameter, f"{label}[{at}]", item) for at, item in enumerate(value))
        return f"[{', '.join(items)}]"
    if isinstance(value, Alias):
        return name_of(value.name)
    if isinstance(value, str) and parameter.type in ("ScalarType", *NAMED_VALUES):
        return f"torch.device({value!r})" if parameter.type == "Device" else f"torch.{value}"
    return repr(value)
