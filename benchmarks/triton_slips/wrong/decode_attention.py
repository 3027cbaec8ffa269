"""Attention of one query for each head over that head's cached keys and values."""

import torch
import triton
import triton.language as tl

import opwitness

KIND = ("memory", "value")
SLIP = (
    "The values are addressed with the keys' strides, which is right only if both have one layout."
)


@triton.jit
def decode_kernel(
    q_ptr,
    k_ptr,
    v_ptr,
    out_ptr,
    length,
    dim,
    stride_h,
    stride_t,
    stride_d,
    scale,
    BLOCK_T: tl.constexpr,
    BLOCK_D: tl.constexpr,
):
    head = tl.program_id(0).to(tl.int64)
    d = tl.arange(0, BLOCK_D).to(tl.int64)
    q = tl.load(q_ptr + head * dim + d, mask=d < dim, other=0.0).to(tl.float32)
    top = tl.full((), float("-inf"), tl.float32)
    total = tl.zeros((), tl.float32)
    acc = tl.zeros((BLOCK_D,), tl.float32)
    for start in range(0, length, BLOCK_T):
        t = start + tl.arange(0, BLOCK_T).to(tl.int64)
        mask = (t[:, None] < length) & (d[None, :] < dim)
        offsets = head * stride_h + t[:, None] * stride_t + d[None, :] * stride_d
        k = tl.load(k_ptr + offsets, mask=mask, other=0.0).to(tl.float32)
        v = tl.load(v_ptr + offsets, mask=mask, other=0.0).to(tl.float32)
        scores = tl.where(t < length, tl.sum(k * q[None, :], axis=1) * scale, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, axis=0))
        p = tl.exp(scores - new_top)
        decay = tl.exp(top - new_top)
        total = total * decay + tl.sum(p, axis=0)
        acc = acc * decay + tl.sum(p[:, None] * v, axis=0)
        top = new_top
    tl.store(out_ptr + head * dim + d, acc / total, mask=d < dim)


def launcher(q, k, v):
    assert k.ndim == 3 and k.shape == v.shape
    heads, length, dim = k.shape
    assert q.shape == (heads, dim) and dim <= 256 and max(heads, length) < 2**30
    out = torch.zeros(heads, dim, dtype=q.dtype, device=q.device)
    if k.numel():
        decode_kernel[(heads,)](
            q.contiguous(),
            k,
            v,
            out,
            length,
            dim,
            *k.stride(),
            dim**-0.5,
            BLOCK_T=32,
            BLOCK_D=triton.next_power_of_2(dim),
        )
    return out


def reference(q, k, v):
    scores = torch.einsum("hd,htd->ht", q.float(), k.float()) * q.shape[-1] ** -0.5
    return torch.einsum("ht,htd->hd", scores.softmax(-1), v.float()).to(q.dtype)


torch.manual_seed(0)
example = (torch.randn(4, 16), torch.randn(4, 40, 16), torch.randn(4, 40, 16))
opwitness.declare_kernel(
    launcher,
    reference=reference,
    examples=[example],
    name="decode_attention",
    contract={"range": [-1e4, 1e4]},
)
