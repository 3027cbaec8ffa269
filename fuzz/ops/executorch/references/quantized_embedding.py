"""Lookups in quantized tables, as ExecuTorch defines them."""

from typing import Any

import torch
from torch import Tensor


def _unpack(weight: Tensor, shifts: tuple[int, ...], bits: int) -> Tensor:
    fields = [(weight >> shift) & (2**bits - 1) for shift in shifts]
    return torch.stack(fields, dim=-1).flatten(1).to(torch.int16) - (1 << bits - 1)


def _look_up(table: Tensor, scales: Tensor, zero_points: Tensor | None, indices: Tensor) -> Tensor:
    """The dequantized rows, in float32 unless the scales are wider."""
    wide = torch.promote_types(scales.dtype, torch.float32)
    rows, columns = table.shape
    groups = scales.shape[1] if scales.dim() == 2 else 1
    values = table.to(wide).reshape(rows, groups, columns // max(groups, 1))
    if zero_points is not None:
        values = values - zero_points.to(wide).reshape(rows, groups, 1)
    values = values * scales.to(wide).reshape(rows, groups, 1)
    return torch.embedding(values.reshape(rows, columns), indices)


def embedding(
    bits: int,
    weight: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    quant_min: int,
    quant_max: int,
    indices: Tensor,
    *,
    dtype: torch.dtype | None = None,
) -> Tensor:
    table = weight if bits == 8 else _unpack(weight, (4, 0) if bits == 4 else (0, 2, 4, 6), bits)
    return _look_up(table, scales, zero_points, indices).to(dtype or scales.dtype)


def fake_embedding(
    bits: int, weight: Tensor, scales: Tensor, *rest: Any, dtype: torch.dtype | None = None
) -> Tensor:
    indices = rest[-1]
    shape = (*indices.shape, weight.shape[1] * 8 // bits)
    return weight.new_empty(shape, dtype=dtype or scales.dtype)


def embedding_q4gsw(
    weight: Tensor, scales: Tensor, group_size: int, indices: Tensor, is_linear_weight: bool
) -> Tensor:
    table = _unpack(weight, (0, 4) if is_linear_weight else (4, 0), bits=4)
    return _look_up(table, scales, None, indices)


def fake_embedding_q4gsw(
    weight: Tensor, scales: Tensor, group_size: int, indices: Tensor, is_linear_weight: bool
) -> Tensor:
    return weight.new_empty((*indices.shape, weight.shape[1] * 2), dtype=torch.float32)
