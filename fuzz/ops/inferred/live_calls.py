"""A call on torch's tensors, as the arguments of a case."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from opwitness.model.case import Args
from opwitness.model.dtypes import DTYPES
from opwitness.model.limits import MAX_ELEMENTS
from opwitness.model.schema import Parameter, Schema
from opwitness.model.tensor import Spec, Tensor
from opwitness.oracles.pytorch import internals
from opwitness.oracles.pytorch.tensors import dtype_name, from_torch


class UnholdableError(ValueError):
    """A case has no way to hold the argument."""


def case_arguments(
    schema: Schema, args: Sequence[object], kwargs: Mapping[str, object], *, with_data: bool = True
) -> Args:
    given = dict(zip(schema.names, args, strict=False)) | dict(kwargs)
    missing = [p.name for p in schema.parameters if p.required and p.name not in given]
    unknown = [name for name in given if name not in schema.names]
    if missing or unknown or len(args) > len(schema.names):
        raise UnholdableError(f"the arguments of {schema.op} are {', '.join(schema.names)}")
    return {
        p.name: _value(p, given[p.name], with_data) if p.name in given else p.default
        for p in schema.parameters
    }


def _value(parameter: Parameter, value: object, with_data: bool) -> object:
    if value is None or parameter.type == "Generator":
        return None
    if isinstance(value, list | tuple):
        return tuple(_value(parameter, item, with_data) for item in value)
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, torch.SymInt):
        return internals.usual_value(value)
    if parameter.type == "Tensor":
        # Torch passes a Python number where an op such as `add.Tensor` has a tensor.
        is_number = isinstance(value, int | float | complex)
        tensor = torch.tensor(value) if is_number else value
        return held_tensor(parameter.name, tensor, with_data=with_data or is_number)
    if isinstance(value, torch.device):
        return "cpu"
    if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
        name = str(value).removeprefix("torch.")
        if isinstance(value, torch.memory_format) or name in (*DTYPES, "strided"):
            return name
    elif isinstance(value, int | float | complex | str):
        return float(value) if parameter.type == "float" and type(value) is int else value
    raise UnholdableError(f"a case cannot hold {parameter.name}={value!r:.60}")


def held_tensor(name: str, tensor: object, *, with_data: bool = True) -> Tensor:
    if (
        not isinstance(tensor, torch.Tensor)
        or tensor.layout is not torch.strided
        or tensor.is_nested
        or dtype_name(tensor.dtype) not in DTYPES
    ):
        raise UnholdableError(f"{name} must be a dense tensor of a usual dtype")
    shape, strides = (
        tuple(map(internals.usual_value, each)) for each in (tensor.shape, tensor.stride())
    )
    spec = Spec(dtype_name(tensor.dtype), shape, strides)
    if not with_data:
        return Tensor(spec, b"")
    if max(spec.numel, spec.span) > MAX_ELEMENTS or not internals.holds_data(tensor):
        raise UnholdableError(f"{name} has no data, or more than {MAX_ELEMENTS} elements")
    return Tensor(spec, from_torch(tensor.detach().cpu()).data)
