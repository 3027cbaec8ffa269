"""The dtype, shape and layout of each op's result."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from opwitness.fuzz.generation.strategies.windows import extent
from opwitness.model.tensor import Shape, Spec

Pair = Sequence[int]  # For the height and the width.


def empty_result(shape: Sequence[int], *operands: Tensor) -> Tensor:
    """It has the first operand's dtype, and is channels-last if an operand of its rank is."""
    specs = (Spec("int8", tuple(each.shape), each.stride()) for each in operands)
    layout = torch.contiguous_format
    if any(len(spec.shape) == len(shape) and spec.is_channels_last for spec in specs):
        layout = torch.channels_last if len(shape) == 4 else torch.channels_last_3d
    return torch.empty(shape, dtype=operands[0].dtype, memory_format=layout)


def convolved_sizes(sizes: Pair, kernel: Pair, *geometry: Pair) -> Shape:
    """`geometry` is the stride, the padding, the extra padding and the dilation."""
    axes = zip(sizes, kernel, *geometry, strict=True)
    return tuple((n + 2 * p + extra - extent(k, d)) // s + 1 for n, k, s, p, extra, d in axes)


def _convolved(channels: int, codes: Tensor, weight: Tensor, geometry: Sequence[Pair]) -> Tensor:
    sizes = convolved_sizes(codes.shape[2:], weight.shape[2:], *geometry)
    return empty_result((codes.shape[0], channels, *sizes), codes)


def conv2d(codes: Tensor, weight: Tensor, *rest: Any) -> Tensor:
    return _convolved(weight.shape[0], codes, weight, rest[-5:-1])


def depthwise_conv2d(codes: Tensor, weight: Tensor, *rest: Any) -> Tensor:
    return _convolved(weight.shape[1], codes, weight, rest[-4:])


def linear(codes: Tensor, weight: Tensor, *_: object) -> Tensor:
    return empty_result((codes.shape[0], weight.shape[0]), codes)


def _pooled(codes: Tensor, *geometry: Any) -> Tensor:
    shape = torch.max_pool2d(torch.empty(codes.shape), *geometry).shape
    return empty_result(shape, codes)


def max_pool2d(codes: Tensor, kernel: Pair, stride: Pair, padding: Pair, *rest: Any) -> Tensor:
    ceil_mode, *_, dilation = rest
    return _pooled(codes, kernel, stride, padding, dilation, ceil_mode)


def avg_pool2d(codes: Tensor, kernel: Pair, stride: Pair, padding: Pair, *rest: Any) -> Tensor:
    return _pooled(codes, kernel, stride, padding, 1, rest[0])


def elementwise(first: Tensor, second: Tensor, *_: object) -> Tensor:
    return empty_result(torch.broadcast_shapes(first.shape, second.shape), first, second)


def softmax(codes: Tensor, *_: object) -> Tensor:
    return empty_result(codes.shape, codes)
