"""The order in which one case is simpler than another."""

import math

import numpy as np

from opwitness.fuzz.generation.derived import derived_calls
from opwitness.fuzz.generation.features import count_unusual
from opwitness.model.case import Case, tensors_in
from opwitness.model.dtypes import DTYPES
from opwitness.model.routes import Features
from opwitness.model.tensor import Tensor

SortKey = tuple[float, ...]

_DTYPE_ORDER = {name: position for position, name in enumerate(DTYPES)}
_READ_AT_A_GLANCE = 16


def sort_key(case: Case, features: Features) -> SortKey:
    """Lower is simpler. Features count before size, so a tensor is empty only if it must be."""
    tensors = [tensor for args in case.calls for _, tensor in tensors_in(args)]
    options = [value for args in case.calls for value in args.values()]
    planned = [shape for _, shape in case.plan.bounds] + [s for s in case.plan.shapes if s]
    return (
        len(case.calls),
        count_unusual(features),
        case.plan.vector_bits + sum(each.complexity(case) for each in derived_calls()),
        case.elements,
        sum(tensor.ndim for tensor in tensors),
        sum(sum(tensor.shape) for tensor in tensors) + sum(map(sum, planned)),
        sum(_DTYPE_ORDER[tensor.dtype] for tensor in tensors),
        sum(tensor.spec.offset + _irregularity(tensor) for tensor in tensors),
        sum(_changes(tensor) for tensor in tensors),
        sum(_cost(tensor.parts.numbers()) for tensor in tensors) + sum(map(_option_cost, options)),
    )


def _irregularity(tensor: Tensor) -> int:
    return (
        0 if tensor.contiguous().spec.strides == tensor.spec.strides else sum(tensor.spec.strides)
    )


def _changes(tensor: Tensor) -> int:
    """How often a long payload changes value. One with few changes is short on the page."""
    bits = tensor.parts.bits
    return int((bits[1:] != bits[:-1]).sum()) if bits.size > _READ_AT_A_GLANCE else 0


def _cost(values: np.ndarray) -> float:
    """Roughly the digits that it takes to write the values."""
    with np.errstate(all="ignore"):
        values = values.astype(np.float64)
    finite = np.isfinite(values)
    sizes = np.abs(values[finite & (values != 0)])
    mantissas = np.ldexp(np.frexp(sizes)[0], 53).astype(np.int64)
    significant_bits = 53 - np.log2(mantissas & -mantissas)
    digits = np.abs(np.log2(sizes)) + significant_bits / 4 + 4 * (sizes % 1 != 0)
    return float(digits.sum() + 2 * np.signbit(values).sum() + 2000 * (~finite).sum())


def _option_cost(value: object) -> float:
    if isinstance(value, tuple):
        return len(value) + sum(map(_option_cost, value))
    if isinstance(value, str):
        return _DTYPE_ORDER.get(value, 0)
    if isinstance(value, float):
        return len(repr(value)) + (math.log2(1 + abs(value)) if math.isfinite(value) else 2000)
    return math.log2(1 + abs(value)) + (value < 0) if isinstance(value, int) else 0
