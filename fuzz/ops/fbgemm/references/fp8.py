"""Rowwise FP8 quantization. A row is the last dimension."""

import torch
from torch import Tensor


def quantize(values: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    limit = torch.finfo(dtype).max
    values = values.float().contiguous()
    # The padding gives a row with no elements a largest magnitude of 0.
    largest = torch.nn.functional.pad(values.abs(), (0, 1)).amax(dim=-1)
    scales = largest / torch.full_like(largest, limit)
    divisors = torch.where(scales == 0, 1.0, scales).unsqueeze(-1)
    return (values / divisors).clamp(-limit, limit).to(dtype), scales


def fake_quantize(values: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    scales = values.new_empty(values.shape[:-1], dtype=torch.float32)
    return values.new_empty(values.shape, dtype=dtype), scales


def dequantize(codes: Tensor, scales: Tensor, dtype: torch.dtype) -> Tensor:
    wide = torch.promote_types(scales.dtype, dtype)
    return (codes.to(wide) * scales.unsqueeze(-1)).to(dtype).contiguous()


def fake_dequantize(codes: Tensor, scales: Tensor, dtype: torch.dtype) -> Tensor:
    return codes.new_empty(codes.shape, dtype=dtype)
