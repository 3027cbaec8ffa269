"""ExecuTorch's `llama` ops. Each computes in float64, and rounds once."""

import torch
from torch import Tensor

from opwitness.fuzz.ops.llm.references import update_kv_cache


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    start: int,
    mask: Tensor | None,
    is_causal: bool,
    scale: float | None,
) -> Tensor:
    """On [batch, tokens, heads, width]. Without a mask, the keys end with the last query."""
    tokens, heads, width = query.shape[1:]
    keys = start + tokens if mask is None else key.shape[1]
    key, value = (
        each[:, :keys].double().repeat_interleave(heads // each.shape[2], dim=2)
        for each in (key, value)
    )
    scores = torch.einsum("bqhd,bkhd->bhqk", query.double(), key) * (scale or width**-0.5)
    if mask is not None:
        scores += mask
    if is_causal:
        is_later = torch.arange(keys) > start + torch.arange(tokens).unsqueeze(1)
        scores.masked_fill_(is_later, -torch.inf)
    return torch.einsum("bhqk,bkhd->bqhd", scores.softmax(-1), value)


def custom_sdpa(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    start: int,
    mask: Tensor | None,
    dropout: float,
    is_causal: bool,
    scale: float | None,
) -> Tensor:
    result = _attention(query, key, value, start, mask, is_causal, scale)
    return query.new_empty(query.shape).copy_(result)


def sdpa_with_kv_cache(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    start: int,
    tokens: int,
    mask: Tensor | None,
    dropout: float,
    is_causal: bool,
    scale: float | None,
) -> Tensor:
    update_cache(key, key_cache, start)
    update_cache(value, value_cache, start)
    return custom_sdpa(query, key_cache, value_cache, start, mask, dropout, is_causal, scale)


def custom_quantized_sdpa(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    start: int,
    mask: Tensor | None,
    dropout: float,
    is_causal: bool,
    scale: float | None,
    q_zero_points: Tensor,
    q_scales: Tensor,
    k_zero_points: Tensor,
    k_scales: Tensor,
    v_zero_points: Tensor,
    v_scales: Tensor,
    is_seq_at_dim_2: bool,
) -> Tensor:
    tokens = 2 if is_seq_at_dim_2 else 1
    query = ((query.double() - q_zero_points) * q_scales).transpose(1, tokens)
    key = ((key.double() - k_zero_points) * k_scales).transpose(1, tokens)
    value = ((value.double() - v_zero_points) * v_scales).transpose(1, tokens)
    result = _attention(query, key, value, start, mask, is_causal, scale).transpose(1, tokens)
    return q_scales.new_empty(result.shape).copy_(result)


def fake_custom_quantized_sdpa(query: Tensor, *_: object) -> Tensor:
    return query.new_empty(query.shape, dtype=torch.float32)


def placeholder(value: Tensor, *_: object) -> Tensor:
    """What the updates of a cache return, since a kernel must have an output."""
    return value.new_zeros(1)


def update_cache(value: Tensor, cache: Tensor, start: int) -> Tensor:
    cache[:, start : start + value.shape[1]] = value
    return placeholder(value)


def update_cache_with_indices(value: Tensor, cache: Tensor, start: int, indices: Tensor) -> Tensor:
    update_kv_cache(cache, value, indices)
    return placeholder(value)


def fast_hadamard_transform(values: Tensor) -> Tensor:
    length = values.shape[-1]
    result = values.double().reshape(-1, length)
    for level in range(length.bit_length() - 1):
        first, second = result.reshape(-1, 2, 1 << level).unbind(1)
        result = torch.stack([first + second, first - second], dim=1)
    return values.new_empty(values.shape).copy_(result.reshape(values.shape) / length**0.5)


def gated_delta_rule(
    query: Tensor, key: Tensor, value: Tensor, decay: Tensor, beta: Tensor, initial_state: Tensor
) -> tuple[Tensor, Tensor]:
    result, final_state = fake_gated_delta_rule(query, key, value, decay, beta, initial_state)
    state, group = initial_state.double(), query.shape[1] // key.shape[1]
    decay = decay if decay.dim() == 4 else decay.unsqueeze(-1)
    for token in range(query.shape[2]):
        column = key[:, :, token, :, None]
        state = state * decay[:, :, token, :, None]
        surprise = (value[:, :, token] - (state * column).sum(2)) * beta[:, :, token, None]
        state = state + column * surprise.unsqueeze(2)
        shared = state.repeat_interleave(group, dim=1)
        result[:, :, token] = (shared * query[:, :, token, :, None]).sum(2)
    return result, final_state.copy_(state)


def fake_gated_delta_rule(
    query: Tensor, key: Tensor, value: Tensor, decay: Tensor, beta: Tensor, initial_state: Tensor
) -> tuple[Tensor, Tensor]:
    return query.new_empty((*query.shape[:3], value.shape[3])), query.new_empty(initial_state.shape)
