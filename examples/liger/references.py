"""What Liger's ops compute, in plain PyTorch.

The parameters are in Liger's order. A reference also says which calls are legal, so it refuses with
`require` those that Liger does not offer and that torch would let through, as by broadcasting.
"""

import torch
import torch.nn.functional as F


def require(*conditions):
    if not all(conditions):
        raise ValueError("not a legal call")


# Activations


def swiglu(a, b, gate_multiplier=1.0, down_multiplier=1.0):
    require(a.shape == b.shape)
    return F.silu(a * gate_multiplier) * b * down_multiplier


def swiglu_fused_gate_up(y):
    return swiglu(*y.chunk(2, -1))


def geglu(a, b):
    require(a.shape == b.shape)
    return F.gelu(a, approximate="tanh") * b


def relu_squared(x):
    return x.relu().square()


def softmax(x):
    return x.softmax(-1)


def sparsemax(x, dim):
    x = x.movedim(dim, -1)
    shifted = x.float() - x.float().amax(-1, keepdim=True).detach()
    sums = shifted.sort(descending=True).values.cumsum(-1)
    threshold = ((sums - 1) / torch.arange(1, x.shape[-1] + 1)).amax(-1, keepdim=True)
    return (shifted - threshold).relu().to(x.dtype).movedim(-1, dim)


# Norms


def unit_rms(x, eps):
    return x.float() * (x.float().square().mean(-1, keepdim=True) + eps).rsqrt()


def rms_norm(x, weight, eps, offset=0.0, casting_mode="llama", in_place=False):
    require(casting_mode in ("llama", "gemma"), weight is None or weight.shape == x.shape[-1:])
    y = unit_rms(x, eps)
    if casting_mode == "llama":
        y = y.to(x.dtype)
    return (y if weight is None else y * (offset + weight.to(y.dtype))).to(x.dtype)


def fused_add_rms_norm(x, residual, weight, eps, offset=0.0, casting_mode="llama"):
    require(x.shape == residual.shape)
    total = x + residual
    return rms_norm(total, weight, eps, offset, casting_mode), total


def modulated_rms_norm(x, weight, scale, shift, eps, offset, casting_mode, in_place):
    require(x.ndim == 3, scale.shape == x.shape[::2], shift is None or shift.shape == scale.shape)
    y = rms_norm(x, weight, eps, offset, casting_mode) * (1 + scale[:, None])
    return y if shift is None else y + shift[:, None]


def layer_norm(x, weight, bias, eps):
    return F.layer_norm(x, x.shape[-1:], weight, bias, eps)


def group_norm(x, weight, bias, num_channels, num_groups, eps):
    require(x.ndim >= 3, x.shape[1] == num_channels)
    return torch.group_norm(x, num_groups, weight, bias, eps)


def poly_norm(x, weight, bias, eps, in_place):
    require(weight.shape == (3,), bias.ndim == 0)
    terms = (w * unit_rms(x.float() ** n, eps) for w, n in zip(weight, (3, 2, 1), strict=True))
    return (sum(terms) + bias).to(x.dtype)


def dyt(x, alpha, gamma, beta):
    require(alpha.shape == (1,), gamma.shape == x.shape[-1:])
    require(beta is None or beta.shape == gamma.shape)
    y = gamma * (alpha * x).tanh()
    return y if beta is None else y + beta


# Losses


def reduce(losses, reduction, count):
    """A mean over no rows is 0 in Liger, where torch gives NaN."""
    if reduction == "none":
        return losses
    require(reduction in ("sum", "mean"))
    return losses.sum() / count if reduction == "mean" and count != 0 else losses.sum()


def kept_rows(x, labels, ignore_index):
    require(x.ndim == 2)
    if labels is None:
        return torch.ones(len(x), dtype=torch.bool)
    require(labels.shape == x.shape[:1])
    return labels != ignore_index


def divergence(terms, labels, ignore_index, reduction):
    kept = kept_rows(terms, labels, ignore_index)
    terms = terms.where(kept[:, None], 0)
    if reduction == "batchmean":
        return reduce(terms, "mean", kept.sum())
    return reduce(terms, reduction, kept.sum() * terms.shape[1])


def cross_entropy(
    logits, target, weight, ignore_index, lse_square_scale, label_smoothing, reduction, softcap
):
    kept = kept_rows(logits, target, ignore_index)
    require(softcap is None or softcap > 0, 0 <= label_smoothing <= 1)
    require(weight is None or reduction != "mean" or weight[target[kept]].sum() != 0)
    x = logits.float() if softcap is None else softcap * (logits.float() / softcap).tanh()
    weight = None if weight is None else weight.float()
    options = {"ignore_index": ignore_index, "label_smoothing": label_smoothing}
    losses = F.cross_entropy(x, target, weight, reduction="none", **options)
    loss = reduce(losses, reduction, kept.sum() if weight is None else weight[target[kept]].sum())
    if lse_square_scale:
        z_losses = lse_square_scale * x.logsumexp(-1).square().where(kept, 0)
        loss = loss + reduce(z_losses, reduction, kept.sum())
    return loss.to(logits.dtype)


def fused_linear_cross_entropy(
    x,
    weight,
    target,
    bias,
    ce_weight,
    ignore_index,
    lse_square_scale,
    label_smoothing,
    reduction,
    softcap,
):
    require(bias is None or bias.shape == weight.shape[:1])
    options = ignore_index, lse_square_scale, label_smoothing, reduction, softcap
    return cross_entropy(F.linear(x, weight, bias).float(), target, ce_weight, *options)


def kl_div(log_q, p, reduction="batchmean", log_target=False, eps=1e-10):
    require(log_q.shape == p.shape, eps > 0, "mean" not in reduction or len(p) > 0)
    log_q, p = log_q.float(), p.float()
    terms = p.exp() * (p - log_q) if log_target else p * (p.clamp(min=eps).log() - log_q)
    return divergence(terms, None, None, reduction)


def fused_linear_kl_div(x, weight, p, labels, reduction, ignore_index, temperature, eps=1e-10):
    require(reduction != "none", temperature > 0, p.any(-1).all())  # Zeros are no distribution.
    log_q = (F.linear(x, weight).float() / temperature).log_softmax(-1)
    return divergence(kl_div(log_q, p, "none", eps=eps), labels, ignore_index, reduction)


def jsd(log_q, log_p, labels=None, beta=0.5, ignore_index=-100):
    require(log_q.shape == log_p.shape, 0 <= beta <= 1)
    x, y = log_q.float(), log_p.float()
    if beta in (0, 1):
        terms = x.exp() * (x - y) if beta else y.exp() * (y - x)
    else:
        p, q = beta * y.exp(), (1 - beta) * x.exp()
        top = torch.maximum(x, y).detach()
        log_m = top + (beta * (y - top).exp() + (1 - beta) * (x - top).exp()).log()
        terms = p * (y - log_m) + q * (x - log_m)
    return divergence(terms, labels, ignore_index, "batchmean").to(log_q.dtype)


def fused_linear_jsd(x, weight, teacher_x, teacher_weight, labels, beta, ignore_index, temperature):
    require(temperature > 0)
    log_q = (F.linear(x, weight).float() / temperature).log_softmax(-1)
    log_p = (F.linear(teacher_x, teacher_weight).float() / temperature).log_softmax(-1)
    return jsd(log_q, log_p, labels, beta, ignore_index)


def tvd(p, q, labels=None, reduction="batchmean", ignore_index=-100):
    require(p.shape == q.shape)
    return divergence((p - q).abs().float() / 2, labels, ignore_index, reduction)


def fused_ce_tvd(student, teacher, target, ignore_index=-100):
    p, q = student.float().softmax(-1), teacher.float().softmax(-1)
    ce = F.cross_entropy(student.float(), target, ignore_index=ignore_index, reduction="none")
    return ce, tvd(p, q, target, "none", ignore_index).sum(-1)


# Rotary embeddings


def rotate(x, cos, sin, half):
    """Turn the first `half` features of each head with the next `half`, and keep the rest."""
    require(cos.shape == sin.shape, x.shape[-1] % 2 == 0, half > 0)
    a, b, rest = x.split([half, half, x.shape[-1] - 2 * half], -1)
    cos, sin = cos[..., :half], sin[..., :half]
    return torch.cat([a * cos - b * sin, b * cos + a * sin, rest], -1).to(x.dtype)


def require_same_tokens(q, k, heads):
    require(q.ndim == k.ndim == 4, all(q.shape[d] == k.shape[d] for d in range(4) if d != heads))


def rope(q, k, cos, sin):
    """The tables are meant to repeat their first half, so only that is read."""
    require_same_tokens(q, k, heads=1)
    require(
        cos.ndim == 3, len(cos) in (1, len(q)), cos.shape[1] == q.shape[2], cos.shape[2] % 2 == 0
    )
    return tuple(rotate(x, cos[:, None], sin[:, None], cos.shape[2] // 2) for x in (q, k))


def strided_rope(q, k, cos, sin):
    require_same_tokens(q, k, heads=2)
    require(cos.ndim == 2, len(cos) == len(q))
    return tuple(rotate(x, cos[:, None, None], sin[:, None, None], cos.shape[1]) for x in (q, k))


def qwen2vl_mrope(q, k, cos, sin, time, height):
    """The first pairs of features are placed in time, the next in height, and the rest in width."""
    width = q.shape[-1] // 2 - time - height
    require(cos.shape == sin.shape == (3, len(q), *q.shape[2:]))
    parts = (table.split([time, height, width] * 2, -1) for table in (cos, sin))
    return rope(q, k, *(torch.cat([p[i % 3] for i, p in enumerate(ps)], -1) for ps in parts))


def llama4_rope(q, k, freqs):
    """`freqs` holds a real and an imaginary part for each position and pair of features."""
    require_same_tokens(q, k, heads=2)
    require(q.shape[3] % 2 == 0, freqs.shape == (q.shape[1], q.shape[3] // 2, 2))
    cos, sin = freqs[:, None].unbind(-1)

    def turn(x):
        a, b = x[..., 0::2], x[..., 1::2]
        return torch.stack([a * cos - b * sin, b * cos + a * sin], -1).flatten(-2).to(x.dtype)

    return turn(q), turn(k)


# Embedding, attention and residual streams


def embedding(weight, indices):
    return F.embedding(indices, weight)


def multi_token_attention(scores, weight, bias):
    """The filter ends at each query and is centred on each key, so that the size is kept."""
    require(scores.ndim == 4, scores.shape[2] == scores.shape[3], weight.ndim == 4)
    queries, keys = weight.shape[2:]
    require(queries % 2 == 1, keys % 2 == 1)
    future = torch.ones(scores.shape[2:], dtype=torch.bool).triu(1)
    probs = scores.masked_fill(future, -torch.inf).softmax(-1)
    padded = F.pad(probs, (keys // 2, keys // 2, queries - 1, 0))
    return F.conv2d(padded, weight, bias).masked_fill(future, 0)


def fused_neighborhood_attention(q, k, v, kernel_size, dilation):
    require(q.ndim == 4, q.shape == k.shape == v.shape)
    require(kernel_size > 0, kernel_size % 2 == 1, dilation > 0)
    positions = torch.arange(q.shape[2])
    distance = (positions[:, None] - positions).abs()
    far = (distance > kernel_size // 2 * dilation) | (distance % dilation != 0)
    return (q @ k.mT * q.shape[3] ** -0.5).masked_fill(far, -torch.inf).softmax(-1) @ v


def attn_res(blocks, query, weight, eps):
    require(blocks.ndim == 4, query.shape == weight.shape == blocks.shape[3:])
    scores = (unit_rms(blocks, eps) * weight * query).sum(-1, keepdim=True)
    return (scores.softmax(0) * blocks).sum(0).to(blocks.dtype)


def mhc_pre(x, h_pre):
    require(x.ndim >= 3, h_pre.shape == x.shape[:-1])
    return (h_pre[..., None].float() * x).sum(-2).to(x.dtype)


def mhc_post_res(x, f_out, h_post, h_res):
    require(x.ndim >= 3, f_out.shape == (*x.shape[:-2], x.shape[-1]))
    require(h_post.shape == x.shape[:-1], h_res.shape == (*x.shape[:-1], x.shape[-2]))
    mixed = h_res.float() @ x.float()
    return (mixed + h_post[..., None].float() * f_out[..., None, :]).to(x.dtype)
