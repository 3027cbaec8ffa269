"""Arguments as Python source. `nan` and `inf` are left for the script to import."""

import base64
import builtins
import contextlib
import itertools
import keyword
import symtable
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from opwitness.model.case import Alias, Args, Case, output_name, tensors_in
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
    lowered atexit os Path HERE SUPPORT PROJECT READY find_project could_not_run on_error
    child status __file__ checked guarded f outputs cotangents direction tangents factors residual
    extension load_library folder memory triton opwitness inputs_by_name forcing check_bounds
    candidates run_with text_of"""
_BRIEF_NAMES = """self base64 zlib sympy ShapeEnv shape_env fakes values bounds exported edge buffer
    program method module main ranks passes engine"""
_LEAST_PACKED_CHARACTERS, _PACKED_LINE = 300, 92
_MOST_SYMBOLIC_INTEGER = 2**20
_INFERRED_DTYPES = ("float32", "int64", "bool")
_MOST_NESTED_ELEMENTS = 24


@dataclass(frozen=True)
class _Source:
    """An argument that is already an expression."""

    text: str

    def __repr__(self) -> str:
        return self.text


class Literals:
    """Writes one op's arguments, under names that nothing else in the script uses."""

    def __init__(self, schema: Schema, *, is_brief: bool = False, packs: bool = False) -> None:
        """With `packs`, a tensor with a long literal is written as compressed bytes."""
        self._schema, self._packs = schema, packs
        self._reserved = {*_SCRIPT_NAMES.split(), *keyword.kwlist, *dir(builtins)}
        self._renamed = {}
        if is_brief:
            self._reserved.update(_BRIEF_NAMES.split())
            self._renamed = {} if any(p.name == "x" for p in schema.parameters) else {"self": "x"}

    def avoid_names_in(self, source: str) -> None:
        # An executor's broken setup should fail in the repro, and not end the run.
        with contextlib.suppress(SyntaxError):
            self._reserved.update(symtable.symtable(source, "", "exec").get_identifiers())

    def import_of(self, module: str) -> str:
        """A statement that imports a module, and binds no name that the script uses."""
        names = module.split(".")
        is_plain = all(each.isidentifier() and not keyword.iskeyword(each) for each in names)
        is_free = names[0] not in f"{_SCRIPT_NAMES} {_BRIEF_NAMES} x".split()
        return (
            f"import {module}" if is_plain and is_free else f"importlib.import_module({module!r})"
        )

    def name(self, label: str) -> str:
        return variable(self._renamed.get(label, label), self._reserved)

    def names(self, labels: Iterable[str]) -> str:
        return ", ".join(map(self.name, labels))

    def tensor_names(self, args: Args, *first: str) -> str:
        return ", ".join([*first, *(self.name(label) for label, _ in tensors_in(args))])

    def written(self, args: Args, output: int) -> str:
        """The variable of the argument that holds this output."""
        label = output_name(self._schema, args, output)
        return self.name(args[label].name if isinstance(args.get(label), Alias) else label)

    def assignments(self, args: Args) -> str:
        dense = _packed if self._packs else _dense
        return "\n".join(f"{self.name(k)} = {_tensor(t, dense)}" for k, t in tensors_in(args))

    def tensors(self, tensors: Iterable[Tensor]) -> str:
        return (
            f"[{', '.join(_tensor(each, _packed if self._packs else _dense) for each in tensors)}]"
        )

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

    def symbolic_integers(self, args: Args) -> list[int]:
        """The integers that a trace makes symbols of, in order."""
        found: list[int] = []
        self._with_symbols(args, found.append)
        return found

    def arguments_with_symbols(self, args: Args) -> str:
        """The arguments, with the length of a tensor in `sizes` for each symbolic integer."""
        numbers = itertools.count()
        return self.arguments(
            self._with_symbols(args, lambda _: _Source(f"sizes[{next(numbers)}].size(0)"))
        )

    def _with_symbols(self, args: Args, symbol: Callable[[int], object]) -> Args:
        def replaced(value: object) -> object:
            if isinstance(value, tuple):
                return tuple(map(replaced, value))
            is_symbol = isinstance(value, int) and 2 <= value <= _MOST_SYMBOLIC_INTEGER
            return symbol(value) if isinstance(value, int) and is_symbol else value

        sizes = [p.name for p in self._schema.parameters if p.type == "SymInt"]
        return args | {name: replaced(args[name]) for name in sizes}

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
        if isinstance(value, complex):
            return f"complex({value.real}, {value.imag})"
        return repr(value)


def _tensor(tensor: Tensor, dense: Callable[[Tensor], str]) -> str:
    spec, tail = tensor.spec, stated_part(tensor)
    if tail.numel < spec.numel:
        memory = f"mmap.mmap(-1, {spec.numel * DTYPES[spec.dtype].size}, {ZERO_MAPPING:#x})"
        places = f"torch.arange({spec.numel - tail.numel}, {spec.numel})"
        zeros = f"torch.frombuffer({memory}, dtype=torch.{spec.dtype})"
        return f"{zeros}.index_put_([{places}], {dense(tail)}).view({spec.shape})"
    if spec.is_plain:
        return dense(tensor)
    offset = f", {spec.offset}" if spec.offset else ""
    view = f"as_strided({spec.shape}, {spec.strides}{offset})"
    if spec.is_far:
        memory = f"mmap.mmap(-1, {spec.room * DTYPES[spec.dtype].size}, {RESERVED_MAPPING:#x})"
        values = dense(tensor.contiguous())
        return f"torch.frombuffer({memory}, dtype=torch.{spec.dtype}).{view}.copy_({values})"
    storage = dense(Tensor(Spec.contiguous(spec.dtype, (spec.room,)), tensor.storage()))
    return f"{storage}.{view}"


def _packed(tensor: Tensor) -> str:
    if len(spelled := _dense(tensor)) < _LEAST_PACKED_CHARACTERS:
        return spelled
    text = base64.urlsafe_b64encode(zlib.compress(tensor.data, 9)).decode()
    lines = "".join(
        f'\n    "{text[at : at + _PACKED_LINE]}"' for at in range(0, len(text), _PACKED_LINE)
    )
    data = f"bytearray(zlib.decompress(base64.urlsafe_b64decode({lines}\n)))"
    packed = f"torch.frombuffer({data}, dtype=torch.{tensor.dtype}).reshape({tensor.shape}).clone()"
    return min(packed, spelled, key=len)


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
