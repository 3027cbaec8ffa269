"""Finds the elements of a result that still hold the byte that its memory was filled with."""

import numpy as np

from opwitness.model.dtypes import COMPLEX_PARTS, DTYPES, Array
from opwitness.model.outcome import FILL
from opwitness.model.tensor import Tensor

_FILLED = {name: bytes([FILL]) * DTYPES[COMPLEX_PARTS.get(name, name)].size for name in DTYPES}


def may_hold_fill(tensor: Tensor) -> bool:
    pattern = _FILLED.get(tensor.spec.dtype)
    return pattern is not None and pattern in tensor.data


def holds_only(tensor: Tensor, byte: int) -> Array:
    bits = tensor.bits
    return np.asarray(bits == int.from_bytes(bytes([byte]) * bits.itemsize))
