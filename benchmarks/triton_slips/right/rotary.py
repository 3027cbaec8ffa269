"""Rotary position embedding, in which every head of a token reads the same cosines and sines."""

import torch
import triton
import triton.language as tl

import opwitness


@triton.heuristics({"BLOCK": lambda args: triton.next_power_of_2(args["half"])})
@triton.jit
def rotary_kernel(
    x_ptr, cos_ptr, sin_ptr, out_ptr, heads, half, stride_t, stride_h, stride_d, BLOCK: tl.constexpr
):
    token = tl.program_id(0).to(tl.int64)
    head = tl.program_id(1).to(tl.int64)
    d = tl.arange(0, BLOCK).to(tl.int64)
    mask = d < half
    cos = tl.load(cos_ptr + token * half + d, mask=mask).to(tl.float32)
    sin = tl.load(sin_ptr + token * half + d, mask=mask).to(tl.float32)
    x_ptr += token * stride_t + head * stride_h
    first = tl.load(x_ptr + d * stride_d, mask=mask).to(tl.float32)
    second = tl.load(x_ptr + (half + d) * stride_d, mask=mask).to(tl.float32)
    out_ptr += (token * heads + head) * half * 2
    tl.store(out_ptr + d, first * cos - second * sin, mask=mask)
    tl.store(out_ptr + half + d, second * cos + first * sin, mask=mask)


def launcher(x, cos, sin):
    assert x.ndim == 3 and x.shape[2] % 2 == 0
    tokens, heads, half = x.shape[0], x.shape[1], x.shape[2] // 2
    assert cos.shape == sin.shape == (tokens, half)
    assert tokens < 2**31 and heads <= 65535 and half <= 4096
    out = torch.empty(x.shape, dtype=x.dtype, device=x.device)
    if out.numel():
        rotary_kernel[(tokens, heads)](
            x, cos.contiguous(), sin.contiguous(), out, heads, half, *x.stride()
        )
    return out


def reference(x, cos, sin):
    first, second = x.float().chunk(2, dim=-1)
    cos, sin = cos.float()[:, None], sin.float()[:, None]
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1).to(x.dtype)


angles = torch.outer(torch.arange(7.0), 100.0 ** -torch.linspace(0, 1, 12))

torch.manual_seed(0)
example = (torch.randn(7, 3, 24), angles.cos(), angles.sin())
opwitness.declare_kernel(launcher, reference=reference, examples=[example], name="rotary")
