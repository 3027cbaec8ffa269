"""Kernels for `@llm` that round unlike the references. Each takes the name of a mistake to make.

They compute in float32 and store intermediate tensors in the input's dtype, as real kernels do.
"""

import math
from functools import partial

import torch

BLOCK = 64


def wide(tensor):
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def rms_norm(x, shape, weight, eps, mistake=None):
    values, dims = wide(x), tuple(range(-len(shape), 0))
    if eps is None:
        eps = torch.finfo(x.dtype if mistake == "default eps of a half" else values.dtype).eps
    if mistake == "subtracts the mean":
        values = values - values.mean(dims, keepdim=True)
    squares = (x * x if mistake == "squares in half" else values * values).to(values.dtype)
    mean = squares.mean(dims, keepdim=True)
    root = mean.sqrt() + eps if mistake == "eps outside the root" else (mean + eps).sqrt()
    result = (values / root).to(x.dtype)
    return (result if weight is None else result * weight).to(x.dtype).contiguous()


def _bias(query, key, mask, is_causal, mistake):
    queries, keys = query.shape[-2], key.shape[-2]
    bias = wide(query.new_zeros(queries, keys))
    if is_causal:
        offset = {"causal from the end": keys - queries, "sees the next key": 1}.get(mistake, 0)
        return bias.masked_fill(~torch.ones_like(bias).tril(offset).bool(), -math.inf)
    if mask is None or mistake == "ignores the mask":
        return bias
    if mistake == "one mask for all heads" and mask.dim() > 2:
        mask = mask[..., :1, :, :]
    return bias + (torch.where(mask, 0, -math.inf) if mask.dtype == torch.bool else mask)


def _shared(tensor, query, mistake):
    heads = torch.arange(query.shape[-3])
    group = query.shape[-3] // tensor.shape[-3]
    chosen = heads % tensor.shape[-3] if mistake == "heads in turn" else heads // group
    return tensor.index_select(-3, chosen)


def attention(
    query, key, value, mask, dropout, is_causal, *, scale, enable_gqa, mistake=None, stores=False
):
    """An online softmax. With `stores`, the scores are rounded to the input's dtype too."""
    if enable_gqa:
        key, value = _shared(key, query, mistake), _shared(value, query, mistake)
    if scale is None or mistake == "ignores the scale":
        scale = (value if mistake == "scale from the values" else query).shape[-1] ** -0.5
    scores = wide(query) @ wide(key).mT * scale
    if stores:
        scores = torch.where(scores.abs() < 6e4, scores.to(query.dtype), scores)
    bias = _bias(query, key, mask, is_causal, mistake)
    scores = scores + (bias * scale if mistake == "scales the mask" else bias)
    top = scores.new_full((*scores.shape[:-1], 1), torch.finfo(scores.dtype).min)
    total, result = torch.zeros_like(top), scores.new_zeros(*scores.shape[:-1], value.shape[-1])
    keys = key.shape[-2]
    for start in range(
        0, keys - keys % BLOCK if mistake == "drops a last block" and keys > 1024 else keys, BLOCK
    ):
        block = scores[..., start : start + BLOCK]
        earlier, top = top, torch.maximum(top, block.amax(-1, keepdim=True))
        weights, rescale = (block - top).exp(), (earlier - top).exp()
        total = total * rescale + weights.sum(-1, keepdim=True)
        result = result if mistake == "does not rescale" else result * rescale
        result = result + wide(weights.to(value.dtype)) @ wide(value[..., start : start + BLOCK, :])
    return (result / total).to(query.dtype).contiguous()


def attention_summed_in_half(query, key, value, mask, dropout, is_causal, *, scale, enable_gqa):
    """Right, but that the weighted values are added up one by one in the input's dtype."""
    if enable_gqa:
        key, value = _shared(key, query, None), _shared(value, query, None)
    scores = wide(query) @ wide(key).mT * (scale or query.shape[-1] ** -0.5)
    scores = scores + _bias(query, key, mask, is_causal, None)
    result = query.new_zeros(*query.shape[:-1], value.shape[-1])
    if not key.shape[-2]:
        return result
    weights = (scores - scores.amax(-1, keepdim=True)).exp()
    for weight, row in zip(weights.split(1, -1), wide(value).split(1, -2), strict=True):
        result.copy_(torch.addcmul(result, weight, row))
    return (result / weights.sum(-1, keepdim=True)).to(query.dtype).contiguous()


def rotary(x, cos, sin, interleaved, mistake=None):
    pairs = cos.shape[-1]
    if mistake == "tables of the first sequence" and cos.dim() == 3:
        cos, sin = cos[:1], sin[:1]
    cos, sin = (each.to(x.dtype).unsqueeze(-2) for each in (cos, sin))
    sin = -sin if mistake == "turns backwards" else sin
    turned, rest = x.split([2 * pairs, x.shape[-1] - 2 * pairs], -1)
    dim = -1 if interleaved and mistake != "always halves" else -2
    a, b = turned.unflatten(-1, (pairs, 2) if dim == -1 else (2, pairs)).unbind(dim)
    turned = torch.stack([a * cos - b * sin, b * cos + a * sin], dim).flatten(-2)
    return torch.cat([turned, rest * 0 if mistake == "clears the rest" else rest], -1).contiguous()


def rotary_at(x, positions, base, interleaved, rotated, mistake=None):
    rotated = x.shape[-1] if rotated is None else rotated
    width = x.shape[-1] if mistake == "frequencies of the whole head" else rotated
    ratios = wide(x.new_empty(rotated // 2)).fill_(base ** (-2 / max(width, 1)))
    ratios[:1] = 1
    places = positions.to(x.dtype if mistake == "positions in half" else ratios.dtype)
    angles = places.unsqueeze(-1) * ratios.cumprod(0)
    return rotary(x, angles.cos(), angles.sin(), interleaved)


def swiglu(gate, up, mistake=None):
    gate, up = (up, gate) if mistake == "gates the other" else (gate, up)
    values = wide(gate)
    sigmoid = 1 / (1 + (-values).exp())
    if mistake == "overflows in exp":
        sigmoid = values.exp() / (1 + values.exp())
    return (gate * sigmoid.to(gate.dtype) * up).contiguous()


def cross_entropy(logits, target, weight, reduction, ignored, smoothing, mistake=None):
    is_soft, dim = target.shape == logits.shape, min(logits.dim() - 1, 1)
    values, classes = wide(logits).movedim(dim, -1), logits.shape[dim]
    total = values.exp().sum(-1).log() if mistake == "keeps the maximum" else values.logsumexp(-1)
    weight = values.new_ones(classes) if weight is None else wide(weight)
    losses = (total.unsqueeze(-1) - values) * weight
    spread = smoothing / (max(classes - 1, 1) if mistake == "smooths the others" else classes)
    if is_soft:
        shares = wide(target).movedim(dim, -1) * (1 - smoothing) + spread
        loss, count = (losses * shares).sum(-1), total.numel()
    else:
        counts = target != ignored
        index = torch.where(counts, target, 0)
        loss = losses.gather(-1, index.unsqueeze(-1)).squeeze(-1)
        if smoothing:
            loss = loss * (1 - smoothing) + losses.sum(-1) * spread
        loss, count = torch.where(counts, loss, 0), (weight[index] * counts).sum()
        count = {"counts the ignored": counts.numel(), "counts no weights": counts.sum()}.get(
            mistake, count
        )
    return (loss, loss.sum() / count, loss.sum())[reduction].to(logits.dtype).contiguous()


def update_kv_cache(cache, value, positions, mistake=None):
    for at, places in enumerate(positions.long()):
        if mistake == "places of the first sequence":
            places = positions[0].long()
        if mistake == "writes a run":
            places = (places[:1] + torch.arange(len(places))) % cache.shape[1]
        cache[at].index_copy_(0, places, value[at])


def group_quantized_linear(x, weight, scales, zero_points, group_size, bits, mistake=None):
    """The scale and the zero point are applied to each group's sums, and not to its codes."""
    shifts = torch.arange(0, 8, bits)
    shifts = shifts.flip(0) if mistake == "high bits first" else shifts
    codes = ((weight.unsqueeze(-1) >> shifts) % 2**bits).flatten(1).float()
    if zero_points is None or mistake == "ignores zero points":
        zero_points = torch.full(scales.shape, 2.0 ** (bits - 1))
    result = torch.zeros(len(x), len(weight))
    for group in range(
        x.shape[1] // group_size if mistake == "whole groups only" else scales.shape[1]
    ):
        columns = slice(group * group_size, (group + 1) * group_size)
        part = x[:, columns].float()
        sums = part @ codes[:, columns].T - part.sum(1, keepdim=True) * zero_points[:, group]
        result += sums * scales[:, 0 if mistake == "one scale for a row" else group]
    return result.to(x.dtype)


def int8_product(x, codes, scales, mistake=None):
    codes = codes.view(torch.uint8) if mistake == "unsigned codes" else codes
    return (x.float() @ (codes * scales.unsqueeze(1)).float().T).to(x.dtype)


KERNELS = {
    "aten.rms_norm.default": rms_norm,
    "aten.scaled_dot_product_attention.default": partial(attention, stores=True),
    "aten.cross_entropy_loss.default": cross_entropy,
    "aten._weight_int8pack_mm.default": int8_product,
    "opwitness.rotary_embedding.default": rotary,
    "opwitness.rotary_embedding_at.default": rotary_at,
    "opwitness.swiglu.default": swiglu,
    "opwitness.update_kv_cache.default": update_kv_cache,
    "opwitness.group_quantized_linear.default": group_quantized_linear,
}
SUPPORTS = dict.fromkeys(KERNELS, "legal")
MISTAKES = {
    "aten.rms_norm.default": (
        "eps outside the root",
        "default eps of a half",
        "subtracts the mean",
        "squares in half",
    ),
    "aten.scaled_dot_product_attention.default": (
        "ignores the mask",
        "one mask for all heads",
        "scales the mask",
        "causal from the end",
        "sees the next key",
        "heads in turn",
        "ignores the scale",
        "scale from the values",
        "does not rescale",
        "drops a last block",
    ),
    "aten.cross_entropy_loss.default": (
        "keeps the maximum",
        "smooths the others",
        "counts the ignored",
        "counts no weights",
    ),
    "aten._weight_int8pack_mm.default": ("unsigned codes",),
    "opwitness.rotary_embedding.default": (
        "always halves",
        "turns backwards",
        "clears the rest",
        "tables of the first sequence",
    ),
    "opwitness.rotary_embedding_at.default": ("frequencies of the whole head", "positions in half"),
    "opwitness.swiglu.default": ("gates the other", "overflows in exp"),
    "opwitness.update_kv_cache.default": ("places of the first sequence", "writes a run"),
    "opwitness.group_quantized_linear.default": (
        "high bits first",
        "ignores zero points",
        "one scale for a row",
        "whole groups only",
    ),
}
