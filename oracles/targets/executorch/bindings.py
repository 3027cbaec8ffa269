"""Pairs each kernel in ExecuTorch's registry with the functional op that it implements."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from opwitness.model.names import overload_name
from opwitness.model.origin import Binding
from opwitness.model.schema import Schema
from opwitness.oracles.pytorch import internals
from opwitness.oracles.targets.executorch import llama_schemas

_JUDGED_NAMESPACES = ("aten", "quantized_decomposed")
_QUANTIZED_HEADER = "executorch/kernels/quantized/Functions.h"
_KEYED, _ONLY_KEYED = "\tkeyed", "it is registered only under keys for some dtypes and dim orders"


def bind_kernels(
    kernels: Iterable[str], package: Path
) -> tuple[dict[str, Binding], dict[str, str]]:
    """The binding of each op, and the reason for each kernel that has none."""
    declared = _declared_schemas(package)
    bindings, left_out = {}, {}
    names = set(kernels)
    for kernel in sorted({name.removesuffix(_KEYED) for name in names}):
        found = _bind(kernel, declared) if kernel in names else _ONLY_KEYED
        if isinstance(found, str):
            left_out[kernel] = found
        else:
            bindings[found[0]] = found[1]
    return bindings, left_out


def _declared_schemas(package: Path) -> dict[str, Schema]:
    """The `out` forms of the quantized ops, which the package declares and torch lacks."""
    file = package / "kernels/quantized/quantized.yaml"
    texts = re.findall(r"^- func: (.*)$", file.read_text(), re.MULTILINE) if file.is_file() else []
    return {schema.op: schema for schema in map(internals.parse_schema, texts)}


def _bind(kernel: str, declared: Mapping[str, Schema]) -> tuple[str, Binding] | str:
    name = overload_name(kernel)
    if name.startswith("llama."):
        return _bind_llama(kernel, name.split(".")[1])
    if not name.startswith(_JUDGED_NAMESPACES):
        return "it serves the runtime itself, and is no ATen, quantized or llama op"
    if ".sym_" in name:
        return "it reads a size, and computes no tensor"
    if name not in declared and not internals.has_op(name):
        return "neither torch nor the package declares its schema"
    schema = declared.get(name) or internals.schema_of(name)
    packet = name.rpartition(".")[0]
    others = map(internals.schema_of, internals.overloads_of(packet))
    functional = (each.op for each in others if schema.is_out_form_of(each))
    op = next(functional, None) if schema.outs else name
    if op is None:
        return "no functional op takes the same arguments"
    # ExecuTorch generates a wrapper of this name for each kernel that a YAML file declares.
    function = f"torch::executor::{kernel.partition('.')[0]}{'_outf' if schema.outs else ''}"
    header = "" if schema.is_aten else _QUANTIZED_HEADER
    return op, Binding(kernel, schema.parameters, internals.depends_on_data(op), function, header)


def _bind_llama(kernel: str, name: str) -> tuple[str, Binding] | str:
    if name not in llama_schemas.SIGNATURES:
        return llama_schemas.LEFT_OUT.get(name, "opwitness does not know its schema")
    schema = llama_schemas.llama_schema(name)
    function, header = llama_schemas.declaration(name)
    parameters = llama_schemas.out_parameters(schema)
    return schema.op, Binding(kernel, parameters, function=function, header=header)
