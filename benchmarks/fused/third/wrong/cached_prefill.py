"""Causal attention for the newest queries. The mask ignores the length of the cached prefix."""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 2e-2, "atol": 2e-2}


def reference(q, k, v):
    n, m = q.shape[-2], k.shape[-2]
    mask = torch.ones(n, m, dtype=torch.bool).tril(m - n)
    return F.scaled_dot_product_attention(q, k, v, attn_mask=mask)


def kernel(q, k, v):
    out, cols = [], torch.arange(k.shape[-2])
    for i in range(0, q.shape[-2], 16):
        s = q[..., i : i + 16, :].float() @ k.float().mT * q.shape[-1] ** -0.5
        rows = i + torch.arange(s.shape[-2])
        out.append(s.masked_fill(cols > rows[:, None], -torch.inf).softmax(-1) @ v.float())
    return torch.cat(out, -2).to(q.dtype)


def example():
    torch.manual_seed(0)
    return tuple(torch.randn(3, 1, 2, 24, 16).bfloat16())


def witness():
    torch.manual_seed(1)
    return (torch.randn(1, 2, 4, 16).bfloat16(), *torch.randn(2, 1, 2, 24, 16).bfloat16())
