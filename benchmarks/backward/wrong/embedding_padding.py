"""Embedding lookup; the backward ignores padding_idx and gives the padding row a gradient."""

import torch
import torch.nn.functional as F
from torch import Tensor


def reference(ids, table, padding_idx=None):
    return F.embedding(ids, table, padding_idx)


@torch.library.custom_op("backward_wrong::embedding_padding", mutates_args=())
def kernel(ids: Tensor, table: Tensor, padding_idx: int | None = None) -> Tensor:
    return table[ids.reshape(-1)].reshape(*ids.shape, table.shape[1]).contiguous()


def setup_context(ctx, inputs, output):
    ctx.save_for_backward(inputs[0])
    ctx.shape = inputs[1].shape


def backward(ctx, grad):
    (ids,) = ctx.saved_tensors
    rows = grad.reshape(ids.numel(), ctx.shape[1])
    return None, grad.new_zeros(ctx.shape).index_add(0, ids.reshape(-1), rows), None


kernel.register_fake(lambda ids, table, *_: table.new_empty(*ids.shape, table.shape[1]))
kernel.register_autograd(backward, setup_context=setup_context)


def example():
    torch.manual_seed(0)
    return torch.randint(10, (3, 7)), torch.randn(10, 8)


def witness():
    return (torch.tensor([[2, 1, 0, 0]]), torch.ones(3, 4), 0), torch.ones(1, 4, 4)
