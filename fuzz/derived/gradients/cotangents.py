"""The gradients that a backward pass is given. They follow from the outputs' shapes alone."""

import math

import numpy as np

from opwitness.model.dtypes import COMPLEX_PARTS, Array
from opwitness.model.tensor import Shape, Spec, Tensor, channels_last, dense_strides

CONTIGUOUS = "contiguous"
# A sum hands back an expanded gradient, a transpose a permuted one, and a `cat` a slice.
LAYOUTS = (
    *(CONTIGUOUS, "expanded", "transposed", "sliced", "padded"),
    *("offset", "channels-last", "expanded rows"),
)
_WEIGHTS = np.array([1, -2, 0.5, 1.5, -1, 2, -0.5, 0.75, -1.5, 1.25, -0.75])


def weights(count: int, number: int) -> Array:
    """Numbers that every float dtype holds exactly. Each `number` gives other ones."""
    at = np.arange(count)
    return np.asarray(
        _WEIGHTS[(at * (number % 10 + 1) + at * at // 7 + 3 * number) % len(_WEIGHTS)]
    )


def cotangent(like: Tensor, layout: str, number: int) -> Tensor:
    spec = _spec(like.dtype, like.shape, layout)
    count = math.prod(like.shape) * (2 if like.dtype in COMPLEX_PARTS else 1)
    return Tensor(spec, b"").with_parts(weights(count, number))


def _spec(dtype: str, shape: Shape, layout: str) -> Spec:
    rank, dense = len(shape), dense_strides(shape)
    strides = {
        "expanded": (0,) * rank,
        "expanded rows": (*dense_strides(shape[:-1]), 0)[:rank],
        "transposed": dense_strides(shape, range(rank)[::-1]),
        "sliced": tuple(2 * stride for stride in dense),
        "padded": dense_strides((*shape[:-1], *(size + 3 for size in shape[-1:]))),
        "channels-last": dense_strides(shape, channels_last(rank)) if rank > 2 else dense,
    }
    return Spec(dtype, shape, strides.get(layout, dense), 3 if layout == "offset" else 0)
