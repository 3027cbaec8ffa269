"""Grows a small call past 2^31 elements, by putting rows of zeros in front of some of its tensors.

Pages of zeros that are only read take no memory, and eager need only answer the small call.
A grown `Tensor` holds only its last elements, and exists only on its way to a kernel.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from opwitness.model.case import Args, map_tensors, tensors_in
from opwitness.model.dtypes import DTYPES
from opwitness.model.limits import TAIL_ELEMENTS
from opwitness.model.tensor import Spec, Tensor

_SIGNED_LIMIT = 1 << 31


def can_grow(tensor: Tensor) -> bool:
    return tensor.spec.is_plain and tensor.ndim > 0 and 0 < tensor.numel <= TAIL_ELEMENTS


def can_shift(tensor: Tensor) -> bool:
    return tensor.dtype in ("int32", "int64") and tensor.numel > 0


def unfit(args: Args, padded: Sequence[str], shifted: str | None) -> str | None:
    """Why these tensors cannot be padded and shifted, if they cannot."""
    tensors = dict(tensors_in(args))
    for label in padded:
        if label not in tensors or not can_grow(tensors[label]):
            return f"{label} must be contiguous, with a dimension and 1 to {TAIL_ELEMENTS} elements"
    if (label := shifted or "") and (
        label in padded or label not in tensors or not can_shift(tensors[label])
    ):
        return f"{label} must hold int32 or int64 indices, and not be padded"
    return None


def times_for(sizes: Iterable[int]) -> int:
    """The factor that puts all the elements of the largest of these past the limit."""
    return -(-_SIGNED_LIMIT // max(sizes)) + 1


def with_more_rows(spec: Spec, rows: int) -> Spec:
    shape = (spec.shape[0] + rows, *spec.shape[1:]) if rows else spec.shape
    return Spec.contiguous(spec.dtype, shape)


def grow_call(args: Args, padded: Sequence[str], shifted: str | None, times: int) -> Args | None:
    """The call with `times` as many rows. `None` if the indices' dtype cannot reach them."""
    tensors = dict(tensors_in(args))
    for label in padded:
        tensor = tensors[label]
        spec = with_more_rows(tensor.spec, tensor.shape[0] * (times - 1))
        tensors[label] = Tensor(spec, tensor.data.rjust(spec.held * DTYPES[spec.dtype].size, b"\0"))
    if shifted:
        indices, rows = tensors[shifted], tensors[padded[0]].shape[0]
        shift = rows - rows // times
        if int(indices.flat.max()) + shift > np.iinfo(indices.flat.dtype).max:
            return None
        tensors[shifted] = Tensor.laid_out(indices.spec, indices.numbers() + shift)
    return map_tensors(args, lambda label, _: tensors[label])
