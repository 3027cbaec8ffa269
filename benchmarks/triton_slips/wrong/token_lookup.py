"""Looks up a row of an embedding table for each token."""

import torch
import triton
import triton.language as tl

import opwitness

KIND = ("memory", "value")
SLIP = (
    "The token is narrowed to int32 before it is multiplied by the width, which wraps in a table "
    "of more than 2^31 elements."
)


@triton.jit
def lookup_kernel(tokens_ptr, table_ptr, out_ptr, width, BLOCK: tl.constexpr):
    position = tl.program_id(0).to(tl.int64)
    token = tl.load(tokens_ptr + position).to(tl.int32)
    source = table_ptr + token * width
    for start in range(0, width, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        row = tl.load(source + cols, mask=cols < width)
        tl.store(out_ptr + position * width + cols, row, mask=cols < width)


def launcher(tokens, table):
    assert table.ndim == 2 and max(*table.shape, tokens.numel()) < 2**30
    width = table.shape[1]
    out = torch.empty(*tokens.shape, width, dtype=table.dtype, device=table.device)
    if out.numel():
        lookup_kernel[(tokens.numel(),)](
            tokens.contiguous(), table.contiguous(), out, width, BLOCK=256
        )
    return out


def reference(tokens, table):
    return torch.nn.functional.embedding(tokens, table)


torch.manual_seed(0)
example = (torch.randint(0, 50, (2, 9)), torch.randn(50, 64))
opwitness.declare_kernel(launcher, reference=reference, examples=[example], name="token_lookup")
