"""A small call grown past 2^31 elements, by rows of zeros in front of some of its tensors.

Pages of zeros that are only read take no memory, and eager need only answer the small call.
A huge `Tensor` holds just its last `HUGE_TAIL` elements, and exists only on its way to a kernel.
"""

from collections.abc import Iterable

import numpy as np

from opwitness.model.case import Args, Huge, map_tensors, tensors_in
from opwitness.model.dtypes import DTYPES
from opwitness.model.limits import HUGE_TAIL, MAX_CALL_MEMORY, MAX_HUGE_MEMORY
from opwitness.model.tensor import Spec, Tensor
from opwitness.system.memory import free_memory

_SIGNED_LIMIT = 1 << 31


def can_grow(tensor: Tensor) -> bool:
    return tensor.spec.is_plain and tensor.ndim > 0 and 0 < tensor.numel <= HUGE_TAIL


def can_shift(tensor: Tensor) -> bool:
    return tensor.dtype in ("int32", "int64") and tensor.numel > 0


def unfit(args: Args, huge: Huge) -> str | None:
    """Why the plan does not suit the call, if it does not."""
    tensors = dict(tensors_in(args))
    for label in huge.padded:
        if label not in tensors or not can_grow(tensors[label]):
            return f"{label} must be contiguous, with a dimension and 1 to {HUGE_TAIL} elements"
    if (label := huge.shifted or "") and (
        label in huge.padded or label not in tensors or not can_shift(tensors[label])
    ):
        return f"{label} must hold int32 or int64 indices, and not be padded"
    return None


def times_for(sizes: Iterable[int]) -> int:
    """The factor that puts all the elements of the largest of these past the limit."""
    return -(-_SIGNED_LIMIT // max(sizes)) + 1


def grown(spec: Spec, times: int) -> Spec:
    return Spec.contiguous(spec.dtype, (spec.shape[0] * times, *spec.shape[1:]))


def padded(args: Args, huge: Huge, times: int) -> Args | None:
    """The call with `times` as many rows. `None` if the indices' dtype cannot reach them."""
    tensors = dict(tensors_in(args))
    for label in huge.padded:
        tensor = tensors[label]
        spec = grown(tensor.spec, times)
        tensors[label] = Tensor(spec, tensor.data.rjust(spec.held * DTYPES[spec.dtype].size, b"\0"))
    if huge.shifted:
        indices, rows = tensors[huge.shifted], tensors[huge.padded[0]].shape[0]
        shift = rows - rows // times
        if int(indices.flat.max()) + shift > np.iinfo(indices.flat.dtype).max:
            return None
        tensors[huge.shifted] = Tensor.laid_out(indices.spec, indices.numbers() + shift)
    return map_tensors(args, lambda label, _: tensors[label])


def last_part(tensor: Tensor, like: Spec) -> Tensor:
    return Tensor(like, tensor.data[len(tensor.data) - like.numel * DTYPES[like.dtype].size :])


def tail_of(tensor: Tensor) -> Tensor:
    """The elements that it holds, from the first that is not zero."""
    count = -(-len(tensor.data.lstrip(b"\0")) // DTYPES[tensor.dtype].size)
    return last_part(tensor, Spec.contiguous(tensor.dtype, (count or 1,)))


def memory_for(args: Args) -> int:
    """What the call may add. The rest of what is free is for ASan's shadow, and late sampling."""
    is_huge = any(tensor.spec.is_huge for _, tensor in tensors_in(args))
    return min(MAX_HUGE_MEMORY, free_memory() * 2 // 3) if is_huge else MAX_CALL_MEMORY
