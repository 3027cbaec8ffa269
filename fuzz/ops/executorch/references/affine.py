"""Affine quantization, `code = round(value / scale) + zero_point`, and ops built on it.

They compute in float64 whatever they are given.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

_Number = Tensor | float


def _along(values: Tensor, parameter: Tensor | None, axis: int) -> _Number:
    trailing = values.dim() - 1 - axis % values.dim()
    return 0 if parameter is None else parameter.reshape(-1, *[1] * trailing)


def _wide(number: _Number) -> _Number:
    """One-element tensors stand for numbers, whatever their rank."""
    if not isinstance(number, Tensor):
        return number
    return number.double().reshape(()) if number.numel() == 1 else number.double()


def quantize(
    values: Tensor, scale: _Number, zero_point: _Number, low: int, high: int, dtype: torch.dtype
) -> Tensor:
    codes = (values.double() / _wide(scale)).round() + _wide(zero_point)
    return codes.nan_to_num().clamp(low, high).to(dtype)


def dequantize(
    codes: Tensor,
    scale: _Number,
    zero_point: _Number,
    low: int,
    high: int,
    dtype: torch.dtype,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    return ((codes.double() - _wide(zero_point)) * _wide(scale)).to(out_dtype or torch.float32)


def _per_channel(
    function: Callable[..., Tensor],
    values: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    axis: int,
    *rest: object,
    **options: object,
) -> Tensor:
    scale, zero_point = _along(values, scales, axis), _along(values, zero_points, axis)
    return function(values, scale, zero_point, *rest, **options)


quantize_channels = partial(_per_channel, quantize)
dequantize_channels = partial(_per_channel, dequantize)


def fake_quantize(values: Tensor, *rest: object) -> Tensor:
    assert isinstance(rest[-1], torch.dtype)
    return torch.empty_like(values, dtype=rest[-1])


def fake_dequantize(codes: Tensor, *rest: object, out_dtype: torch.dtype | None = None) -> Tensor:
    return torch.empty_like(codes, dtype=out_dtype or torch.float32)


def _parameters(rows: Tensor, low: int, high: int, least_scale: float) -> tuple[Tensor, Tensor]:
    """For each row, the grid that spans its values and 0."""
    with_zero = torch.nn.functional.pad(rows.double(), (0, 1))
    least, most = torch.aminmax(with_zero, dim=-1, keepdim=True)
    scale = ((most - least) / (high - low)).clamp(min=least_scale)
    return scale, (low - (least / scale).round()).nan_to_num().clamp(low, high).long()


def choose_parameters(
    values: Tensor, low: int, high: int, eps: float, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    return _parameters(values.flatten(), low, high, eps)


def choose_for_tokens(values: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    return _parameters(values, -128, 127, torch.finfo(torch.float32).eps)


def fake_choose(values: Tensor, *rest: object) -> tuple[Tensor, Tensor]:
    shape = (*values.shape[:-1], 1) if len(rest) == 1 else (1,)
    return values.new_empty(shape, dtype=torch.float64), values.new_empty(shape, dtype=torch.int64)


def add(first: Tensor, *rest: Any) -> Tensor:
    """Each operand, and then the result, comes with a scale, a zero point and a range."""
    operands = ((first, *rest[:2]), rest[4:7])
    one, other = ((codes.double() - zero_point) * scale for codes, scale, zero_point in operands)
    scale, zero_point, low, high = rest[9:]
    return quantize(one + other, scale, zero_point, low, high, first.dtype)


def fake_add(first: Tensor, *rest: object) -> Tensor:
    return torch.empty_like(first)


def _dequantized(weight: Tensor, scales: Tensor, zero_points: Tensor | None) -> Tensor:
    """A scale serves a row of `weight`, or an equal share of its columns."""
    groups = scales.shape[1] if scales.dim() == 2 else 1

    def spread(parameter: Tensor) -> Tensor:
        by_group = parameter.double().reshape(len(weight), groups)
        return by_group.repeat_interleave(weight.shape[1] // groups, 1)

    return (weight.double() - (0 if zero_points is None else spread(zero_points))) * spread(scales)


def mixed_mm(values: Tensor, weight: Tensor, scales: Tensor, zero_points: Tensor | None) -> Tensor:
    return (values.double() @ _dequantized(weight, scales, zero_points)).to(values.dtype)


def mixed_linear(
    values: Tensor,
    weight: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    dtype: torch.dtype | None,
) -> Tensor:
    return (values.double() @ _dequantized(weight, scales, zero_points).T).to(dtype or values.dtype)


def fake_mixed_mm(values: Tensor, weight: Tensor, *rest: object) -> Tensor:
    return values.new_empty(len(values), weight.shape[1])


def fake_mixed_linear(values: Tensor, weight: Tensor, *rest: Any) -> Tensor:
    return values.new_empty((len(values), len(weight)), dtype=rest[-1])
