"""Attention, causal or not, with an online softmax over tiles of keys."""

import torch
import triton
import triton.language as tl

import opwitness


@triton.jit
def load_tile(pointer, rows, length, d, dim):
    mask = (rows[:, None] < length) & (d[None, :] < dim)
    return tl.load(pointer + rows[:, None] * dim + d[None, :], mask=mask, other=0.0).to(tl.float32)


@triton.jit
def attention_kernel(
    q_ptr,
    k_ptr,
    v_ptr,
    out_ptr,
    queries,
    keys,
    dim,
    scale,
    CAUSAL: tl.constexpr,
    TILE: tl.constexpr,
    BLOCK_D: tl.constexpr,
):
    pid = tl.program_id(0).to(tl.int64)
    tiles = tl.cdiv(queries, TILE)
    head = pid // tiles
    rows = pid % tiles * TILE + tl.arange(0, TILE)
    d = tl.arange(0, BLOCK_D)
    q = load_tile(q_ptr + head * queries * dim, rows, queries, d, dim)
    top = tl.full((TILE,), float("-inf"), tl.float32)
    total = tl.zeros((TILE,), tl.float32)
    acc = tl.zeros((TILE, BLOCK_D), tl.float32)
    for start in range(0, keys, TILE):
        cols = start + tl.arange(0, TILE).to(tl.int64)
        k = load_tile(k_ptr + head * keys * dim, cols, keys, d, dim)
        v = load_tile(v_ptr + head * keys * dim, cols, keys, d, dim)
        scores = tl.dot(q, tl.trans(k), input_precision="ieee") * scale
        scores = tl.where(cols[None, :] < keys, scores, float("-inf"))
        if CAUSAL:
            scores = tl.where(cols[None, :] <= rows[:, None], scores, float("-inf"))
        # Every query sees key 0, so the maximum is finite from the first tile on.
        new_top = tl.maximum(top, tl.max(scores, axis=1))
        p = tl.exp(scores - new_top[:, None])
        decay = tl.exp(top - new_top)
        total = total * decay + tl.sum(p, axis=1)
        acc = tl.dot(p, v, acc * decay[:, None], input_precision="ieee")
        top = new_top
    offsets = (head * queries + rows[:, None]) * dim + d[None, :]
    tl.store(
        out_ptr + offsets, acc / total[:, None], mask=(rows[:, None] < queries) & (d[None, :] < dim)
    )


def launcher(q, k, v, causal=False):
    assert q.ndim == k.ndim == 4 and k.shape == v.shape
    assert q.shape[:2] == k.shape[:2] and q.shape[3] == k.shape[3] <= 128
    batch, heads, queries, dim = q.shape
    keys = k.shape[2]
    programs = batch * heads * triton.cdiv(queries, 16)
    assert max(queries, keys, programs) < 2**30
    out = torch.zeros(q.shape, dtype=q.dtype, device=q.device)
    if out.numel() and keys:
        attention_kernel[(programs,)](
            q.contiguous(),
            k.contiguous(),
            v.contiguous(),
            out,
            queries,
            keys,
            dim,
            dim**-0.5,
            CAUSAL=bool(causal),
            TILE=16,
            BLOCK_D=max(16, triton.next_power_of_2(dim)),
        )
    return out


def reference(q, k, v, causal=False):
    scores = q.float() @ k.float().mT * q.shape[-1] ** -0.5
    if causal:
        scores = scores.masked_fill(torch.ones_like(scores, dtype=torch.bool).triu(1), -torch.inf)
    return (scores.softmax(-1) @ v.float()).to(q.dtype)


torch.manual_seed(0)
example = (torch.randn(2, 3, 20, 16), torch.randn(2, 3, 20, 16), torch.randn(2, 3, 20, 16), True)
opwitness.declare_kernel(
    launcher,
    reference=reference,
    examples=[example],
    name="flash_attention",
    contract={"range": [-1e4, 1e4]},
)
