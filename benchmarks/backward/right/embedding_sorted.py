"""Embedding lookup; the backward sorts the ids and adds their rows in float32."""

import torch
import torch.nn.functional as F
from torch import Tensor


def reference(ids, table, padding_idx=None):
    return F.embedding(ids, table, padding_idx)


@torch.library.custom_op("backward_right::embedding_sorted", mutates_args=())
def kernel(ids: Tensor, table: Tensor, padding_idx: int | None = None) -> Tensor:
    return F.embedding(ids, table).contiguous()


def setup_context(ctx, inputs, output):
    ctx.save_for_backward(inputs[0])
    ctx.shape, ctx.padding_idx = inputs[1].shape, inputs[2]


def backward(ctx, grad):
    ids, order = ctx.saved_tensors[0].reshape(-1).sort()
    rows = grad.reshape(ids.numel(), ctx.shape[1])[order]
    rows = rows.to(torch.promote_types(grad.dtype, torch.float32))
    if ctx.padding_idx is not None:
        rows = rows.masked_fill((ids == ctx.padding_idx % ctx.shape[0])[:, None], 0)
    return None, rows.new_zeros(ctx.shape).index_add(0, ids, rows).to(grad.dtype), None


kernel.register_fake(lambda ids, table, *_: table.new_empty(*ids.shape, table.shape[1]))
kernel.register_autograd(backward, setup_context=setup_context)


def example():
    torch.manual_seed(0)
    return torch.randint(10, (3, 7)), torch.randn(10, 8)
