"""The ops of `@int8`. Each dequantizes, runs ATen in float64, and quantizes.

Given its first tensor's codes as floats, each leaves out the last rounding. The bounds are
distances from that result.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from opwitness.fuzz.ops.int8.fakes import Pair, empty_result

PROBABILITY_STEPS = 256  # Softmax's result counts in 256ths.


def _dequantized(codes: Tensor, scale: Tensor | float, zero_point: int) -> Tensor:
    return (codes.double().contiguous() - zero_point) * scale


def _quantized(steps: Tensor, zero_point: int, low: int, high: int, *operands: Tensor) -> Tensor:
    """`steps` is the real result, divided by its scale."""
    steps = steps if operands[0].is_floating_point() else steps.round()
    return empty_result(steps.shape, *operands).copy_((steps + zero_point).clamp(low, high))


def conv2d(
    codes: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    weight_scales: Tensor,
    input_scale: float,
    input_zero_point: int,
    output_scale: float,
    output_zero_point: int,
    low: int,
    high: int,
    weight_zero_point: int,
    stride: Pair = (1, 1),
    padding: Pair = (0, 0),
    extra_padding: Pair = (0, 0),
    dilation: Pair = (1, 1),
    groups: int = 1,
) -> Tensor:
    scales = weight_scales.double()
    values = _dequantized(codes, input_scale, input_zero_point)
    values = functional.pad(values, (0, extra_padding[1], 0, extra_padding[0]))
    filters = _dequantized(weight, scales[:, None, None, None], weight_zero_point)
    offsets = None if bias is None else _dequantized(bias, input_scale * scales, 0)
    result = functional.conv2d(values, filters, offsets, stride, padding, dilation, groups)
    return _quantized(result / output_scale, output_zero_point, low, high, codes)


def depthwise_conv2d(codes: Tensor, weight: Tensor, *rest: Any) -> Tensor:
    rest += (codes.shape[1],)  # The groups.
    return conv2d(codes, weight.transpose(0, 1), *rest)


def linear(codes: Tensor, weight: Tensor, *rest: Any) -> Tensor:
    result = conv2d(codes[..., None, None], weight[..., None, None], *rest)
    return empty_result(result.shape[:2], codes).copy_(result[..., 0, 0])


def max_pool2d(
    codes: Tensor,
    kernel_size: Pair,
    stride: Pair,
    padding: Pair,
    ceil_mode: bool,
    low: int,
    high: int,
    dilation: Pair,
) -> Tensor:
    values = _dequantized(codes, 1, 0)  # Every grid has the same largest code.
    result = torch.ops.aten.max_pool2d(values, kernel_size, stride, padding, dilation, ceil_mode)
    return _quantized(result, 0, low, high, codes)


def avg_pool2d(
    codes: Tensor,
    kernel_size: Pair,
    stride: Pair,
    padding: Pair,
    ceil_mode: bool,
    low: int,
    high: int,
    count_include_pad: bool,
    zero_point: int,
) -> Tensor:
    values = _dequantized(codes, 1, zero_point)  # The result has the input's scale.
    result = torch.ops.aten.avg_pool2d(
        values, kernel_size, stride, padding, ceil_mode, count_include_pad
    )
    return _quantized(result, zero_point, low, high, codes)


def _elementwise(
    combine: Callable[[Tensor, Tensor], Tensor],
    first: Tensor,
    second: Tensor,
    first_scale: float,
    first_zero_point: int,
    second_scale: float,
    second_zero_point: int,
    output_scale: float,
    output_zero_point: int,
    low: int,
    high: int,
) -> Tensor:
    result = combine(
        _dequantized(first, first_scale, first_zero_point),
        _dequantized(second, second_scale, second_zero_point),
    )
    return _quantized(result / output_scale, output_zero_point, low, high, first, second)


def add(*args: Any) -> Tensor:
    return _elementwise(torch.add, *args)


def mul(*args: Any) -> Tensor:
    return _elementwise(torch.mul, *args)


def softmax(codes: Tensor, dim: int, scale: float, zero_point: int, lowest: int) -> Tensor:
    steps = _dequantized(codes, scale, zero_point).softmax(dim) * PROBABILITY_STEPS
    return _quantized(steps, lowest, lowest, lowest + PROBABILITY_STEPS - 1, codes)
