"""Arguments as Python source. `nan` and `inf` are left for the script to import."""

import builtins
import contextlib
import keyword
import symtable
from collections.abc import Iterable

import numpy as np

from opwitness.model.case import Alias, Args, Case, tensors_in
from opwitness.model.dtypes import COMPLEX_PARTS, DTYPES
from opwitness.model.lowering import dynamic_dims
from opwitness.model.schema import NAMED_VALUES, Parameter, Schema
from opwitness.model.tensor import RESERVED_MAPPING, ZERO_MAPPING, Spec, Tensor
from opwitness.model.values import Element, runs
from opwitness.reports.repro.common import stated_part, variable

# What the templates import or define.
_SCRIPT_NAMES = """ctypes importlib mmap runpy signal sys inf nan torch FakeTensorMode
    decomposition_table enable_python_dispatcher op kernel run got expected fake_mode dispatcher
    widen to_meta error before each wanted number raw args evaluate sizes inputs Model model
    lowered"""
_INFERRED_DTYPES = ("float32", "int64", "bool")
_MOST_NESTED_ELEMENTS = 24


class Literals:
    """Writes one op's arguments, under names that nothing else in the script uses."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._reserved = {*_SCRIPT_NAMES.split(), *keyword.kwlist, *dir(builtins)}

    def avoid_names_in(self, source: str) -> None:
        # An executor's broken setup should fail in the repro, and not end the run.
        with contextlib.suppress(SyntaxError):
            self._reserved.update(symtable.symtable(source, "", "exec").get_identifiers())

    def name(self, label: str) -> str:
        return variable(label, self._reserved)

    def names(self, labels: Iterable[str]) -> str:
        return ", ".join(map(self.name, labels))

    def tensor_names(self, args: Args, *first: str) -> str:
        return ", ".join([*first, *(self.name(label) for label, _ in tensors_in(args))])

    def written(self, args: Args, output: int) -> str:
        """The variable of the argument that holds this output."""
        label = self._schema.output_name(output)
        return self.name(args[label].name if isinstance(args[label], Alias) else label)

    def assignments(self, args: Args) -> str:
        return "\n".join(f"{self.name(k)} = {_tensor(each)}" for k, each in tensors_in(args))

    def arguments(self, args: Args, in_full: Schema | None = None) -> str:
        """With `in_full`, every parameter of that schema is passed, as a Python kernel expects."""
        parts = []
        for parameter in (in_full or self._schema).parameters:
            name = parameter.name
            value = self._value(parameter, name, args[name])
            if not parameter.keyword_only and (in_full or parameter.required):
                parts.append(value)
            elif in_full or not parameter.is_default(args[name]):
                is_keyword = keyword.iskeyword(name)
                parts.append(f"**{{{name!r}: {value}}}" if is_keyword else f"{name}={value}")
        return ", ".join(parts)

    def argument_table(self, args: Args) -> str:
        given = [p for p in self._schema.parameters if not p.is_default(args[p.name])]
        items = (f'"{p.name}": {self._value(p, p.name, args[p.name])}' for p in given)
        return "{" + ", ".join(items) + "}"

    def dynamic_shapes(self, case: Case) -> str:
        """The argument that tells a driver which sizes vary, after a comma, if any does."""
        tables = [
            ", ".join(f"{dim}: torch.export.Dim.AUTO(max={top})" for dim, top in dims.items())
            for dims in dynamic_dims(case).values()
        ]
        return f", [({''.join(f'{{{each}}}, ' for each in tables)})]" if any(tables) else ""

    def _value(self, parameter: Parameter, label: str, value: object) -> str:
        if isinstance(value, Tensor):
            return self.name(label)
        if isinstance(value, tuple):
            items = (self._value(parameter, f"{label}[{at}]", v) for at, v in enumerate(value))
            return f"[{', '.join(items)}]"
        if isinstance(value, Alias):
            return self.name(value.name)
        if isinstance(value, str) and parameter.type in ("ScalarType", *NAMED_VALUES):
            return f"torch.device({value!r})" if parameter.type == "Device" else f"torch.{value}"
        return repr(value)


def _tensor(tensor: Tensor) -> str:
    spec, tail = tensor.spec, stated_part(tensor)
    if tail.numel < spec.numel:
        memory = f"mmap.mmap(-1, {spec.numel * DTYPES[spec.dtype].size}, {ZERO_MAPPING:#x})"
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
