"""The ops of a language model that torch lacks. Each computes in float64, and rounds once."""

import torch
from torch import Tensor


def like_first(first: Tensor, *_: object) -> Tensor:
    """The fake kernel of an op whose result has its first argument's dtype and shape."""
    return first.new_empty(first.shape)


def no_result(*_: object) -> None:
    """The fake kernel of an op that only writes to its arguments."""


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    wide = gate.double()
    return (wide * wide.sigmoid() * up).to(gate.dtype).contiguous()


def rotary_embedding(values: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    pairs = cos.shape[-1]
    first, second = (
        (slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2))
        if interleaved
        else (slice(pairs), slice(pairs, 2 * pairs))
    )
    x, y = values[..., first].double(), values[..., second].double()
    cos, sin = cos.unsqueeze(-2), sin.unsqueeze(-2)  # Every head turns by the same angles.
    result = values.clone(memory_format=torch.contiguous_format)
    result[..., first], result[..., second] = x * cos - y * sin, x * sin + y * cos
    return result


def rotary_embedding_at(
    values: Tensor, positions: Tensor, base: float, interleaved: bool, rotated: int | None
) -> Tensor:
    rotated = values.shape[-1] if rotated is None else rotated
    frequencies = base ** (-torch.arange(0, rotated, 2, dtype=torch.float64) / rotated)
    angles = positions.unsqueeze(-1) * frequencies
    return rotary_embedding(values, angles.cos(), angles.sin(), interleaved)


def update_kv_cache(cache: Tensor, value: Tensor, positions: Tensor) -> None:
    cache[torch.arange(len(cache)).unsqueeze(1), positions] = value


def group_quantized_linear(
    values: Tensor,
    weight: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    group_size: int,
    bits: int,
) -> Tensor:
    fields = [(weight >> shift) & (2**bits - 1) for shift in range(0, 8, bits)]
    codes = torch.stack(fields, dim=-1).flatten(1).double()
    groups = torch.arange(codes.shape[1]) // group_size
    codes -= 2 ** (bits - 1) if zero_points is None else zero_points[:, groups]
    return (values.double() @ (codes * scales[:, groups]).T).to(values.dtype).contiguous()


def fake_group_quantized_linear(values: Tensor, weight: Tensor, *_: object) -> Tensor:
    return values.new_empty((values.shape[0], weight.shape[0]))
