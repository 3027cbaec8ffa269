"""A tiled matrix product that walks its operands with block pointers."""

import torch
import triton
import triton.language as tl

import opwitness

KIND = ("memory", "value")
SLIP = "The load of B checks only its columns, so the last step of K reads rows past its end."


@triton.jit
def matmul_kernel(a_ptr, b_ptr, c_ptr, M, N, K, TILE: tl.constexpr):
    tiles_n = tl.cdiv(N, TILE)
    m0 = tl.program_id(0) // tiles_n * TILE
    n0 = tl.program_id(0) % tiles_n * TILE
    a_block = tl.make_block_ptr(a_ptr, (M, K), (K, 1), (m0, 0), (TILE, TILE), (1, 0))
    b_block = tl.make_block_ptr(b_ptr, (K, N), (N, 1), (0, n0), (TILE, TILE), (1, 0))
    acc = tl.zeros((TILE, TILE), tl.float32)
    for _ in range(0, K, TILE):
        a = tl.load(a_block, boundary_check=(0, 1), padding_option="zero")
        b = tl.load(b_block, boundary_check=(1,), padding_option="zero")
        acc = tl.dot(a, b, acc, input_precision="ieee")
        a_block = tl.advance(a_block, (0, TILE))
        b_block = tl.advance(b_block, (TILE, 0))
    c_block = tl.make_block_ptr(c_ptr, (M, N), (N, 1), (m0, n0), (TILE, TILE), (1, 0))
    tl.store(c_block, acc.to(c_ptr.dtype.element_ty), boundary_check=(0, 1))


def launcher(a, b):
    assert a.ndim == b.ndim == 2 and a.shape[1] == b.shape[0] and a.dtype == b.dtype
    (M, K), N = a.shape, b.shape[1]
    assert max(M, N, K) < 2**30
    c = torch.zeros(M, N, dtype=a.dtype, device=a.device)
    if M and N and K:
        grid = (triton.cdiv(M, 32) * triton.cdiv(N, 32),)
        matmul_kernel[grid](a.contiguous(), b.contiguous(), c, M, N, K, TILE=32)
    return c


def reference(a, b):
    return a @ b


torch.manual_seed(0)
example = (torch.randn(32, 64), torch.randn(64, 96))
opwitness.declare_kernel(launcher, reference=reference, examples=[example], name="block_matmul")
