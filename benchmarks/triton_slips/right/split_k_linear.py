"""x @ weight.T, with K split among programs that add into a float32 buffer with atomics."""

import torch
import triton
import triton.language as tl

import opwitness


@triton.autotune(
    configs=[triton.Config({"SPLITS": splits}) for splits in (2, 4)],
    key=["M", "N", "K"],
    reset_to_zero=["out_ptr"],
)
@triton.jit
def linear_kernel(x_ptr, w_ptr, out_ptr, M, N, K, TILE: tl.constexpr, SPLITS: tl.constexpr):
    pid = tl.program_id(0).to(tl.int64)
    tiles_n = tl.cdiv(N, TILE)
    rows = (pid // tiles_n * TILE + tl.arange(0, TILE))[:, None]
    cols = (pid % tiles_n * TILE + tl.arange(0, TILE))[None, :]
    acc = tl.zeros((TILE, TILE), tl.float32)
    for start in range(tl.program_id(1) * TILE, K, SPLITS * TILE):
        ks = start + tl.arange(0, TILE)
        x = tl.load(x_ptr + rows * K + ks[None, :], mask=(rows < M) & (ks[None, :] < K), other=0.0)
        w = tl.load(w_ptr + cols * K + ks[:, None], mask=(cols < N) & (ks[:, None] < K), other=0.0)
        acc = tl.dot(x, w, acc, input_precision="ieee")
    tl.atomic_add(out_ptr + rows * N + cols, acc, mask=(rows < M) & (cols < N))


def launcher(x, weight):
    assert x.ndim == weight.ndim == 2 and x.shape[1] == weight.shape[1] and x.dtype == weight.dtype
    (M, K), N = x.shape, len(weight)
    assert max(M, N, K) < 2**30
    out = torch.zeros(M, N, dtype=torch.float32, device=x.device)
    if M and N and K:
        tiles = triton.cdiv(M, 32) * triton.cdiv(N, 32)
        linear_kernel[lambda meta: (tiles, meta["SPLITS"])](
            x.contiguous(), weight.contiguous(), out, M, N, K, TILE=32
        )
    return out.to(x.dtype)


def reference(x, weight):
    return torch.nn.functional.linear(x, weight)


torch.manual_seed(0)
example = (torch.randn(10, 150), torch.randn(36, 150))
opwitness.declare_kernel(launcher, reference=reference, examples=[example], name="split_k_linear")
