"""Tensors and numbers as C++ source, for ExecuTorch."""

import numpy as np

from opwitness.kernels_c.executorch.stack import SCALAR_TYPES, is_channels_last
from opwitness.model.dtypes import COMPLEX_PARTS
from opwitness.model.tensor import Spec, Tensor, channels_last
from opwitness.model.values import runs
from opwitness.reports.repro.c import c_element
from opwitness.reports.repro.common import variable

_RESERVED = (
    "values",
    "input",
    "output",
    "outputs",
    "call",
    "element",
    "error",
    "returned",
    "equal",
)
_C_TYPES = {
    "float16": "Half",
    "bfloat16": "BFloat16",
    "float32": "float",
    "float64": "double",
    "bool": "bool",
}


def name_of(label: str) -> str:
    return variable(label, _RESERVED)


def c_type(dtype: str) -> str:
    """Of an element or, if it is complex, of each of its parts."""
    dtype = COMPLEX_PARTS.get(dtype, dtype)
    return _C_TYPES.get(dtype, f"{dtype}_t")


def scalar_type(dtype: str) -> str:
    return f"ScalarType::{SCALAR_TYPES[dtype][0]}"


def braced(items: object) -> str:
    assert isinstance(items, list | tuple)
    return (
        "{"
        + ", ".join(str(each).lower() if type(each) is bool else str(each) for each in items)
        + "}"
    )


def in_memory_order(tensor: Tensor) -> Tensor:
    order = channels_last(tensor.ndim) if is_channels_last(tensor.spec) else range(tensor.ndim)
    data = np.transpose(tensor.array, order).tobytes()
    return Tensor(Spec.contiguous(tensor.dtype, (tensor.numel,)), data).parts


def element_runs(tensor: Tensor) -> list[tuple[list[str], int]]:
    flat = in_memory_order(tensor)
    return [([c_element(item, flat) for item in pattern], times) for pattern, times in runs(flat)]
