"""Every private interface of torch that we use, so that a new release breaks one file at most."""

import logging
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode

from opwitness.model.schema import Parameter, Schema

_CPU = torch.device("cpu")


@cache
def find_op(name: str) -> Callable[..., Any]:
    """The overload with a name such as "aten.add.Tensor"; raises `AttributeError` without one."""
    namespace, packet, overload = name.split(".")
    op: Callable[..., Any] = getattr(getattr(getattr(torch.ops, namespace), packet), overload)
    return op


def find_decomposition(name: str) -> Callable[..., Any] | None:
    table: dict[Any, Callable[..., Any]] = decomposition_table
    return table.get(find_op(name))


@cache
def schema_of(name: str) -> Schema:
    op: Any = find_op(name)
    return _convert(op._schema)


def is_core(name: str) -> bool:
    op: Any = find_op(name)
    return torch.Tag.core in op.tags


def parse_schema(text: str) -> Schema:
    return _convert(torch._C.parse_schema(text))


def _convert(schema: Any) -> Schema:
    name = f"{schema.name.replace('::', '.')}.{schema.overload_name or 'default'}"
    return Schema(name, tuple(map(_parameter, schema.arguments)), len(schema.returns))


def _parameter(argument: Any) -> Parameter:
    spelled = str(argument.real_type)
    kind = spelled.rstrip("]").rpartition("[")[2]
    default = argument.default_value
    return Parameter(
        name=argument.name,
        type="Scalar" if kind == "number" else kind,
        is_list="List[" in spelled,
        optional=spelled.startswith("Optional["),
        optional_items="List[Optional[" in spelled,
        required=not argument.has_default_value(),
        default=tuple(default) if isinstance(default, list) else default,
        keyword_only=argument.kwarg_only,
        written=argument.alias_info is not None and argument.alias_info.is_write,
    )


@cache
def fake_mode() -> FakeTensorMode:
    """One mode for all calls: a new one costs several calls, and its cache would only grow."""
    # It logs every exception from a fake kernel, and we provoke many.
    logging.getLogger("torch._subclasses.fake_tensor").setLevel(logging.CRITICAL)
    mode = FakeTensorMode()
    mode.cache_enabled = False
    return mode


def as_fake(meta_tensor: torch.Tensor) -> torch.Tensor:
    """A fake CPU tensor. Wrapping a meta tensor is several times as quick as `from_tensor`."""
    return FakeTensor(fake_mode(), meta_tensor, _CPU)


def has_op(name: str) -> bool:
    """Looks the name up as text, so that a case file cannot reach other attributes of torch."""
    namespace, _, rest = name.partition(".")
    packet, _, overload = rest.partition(".")
    if not (name.isascii() and namespace.isidentifier() and packet.isidentifier()):
        return False
    schemas = torch._C._jit_get_schemas_for_operator(f"{namespace}::{packet}")
    return any((schema.overload_name or "default") == overload for schema in schemas)
