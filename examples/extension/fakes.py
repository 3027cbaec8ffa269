"""The extension's fake kernels, as its Python package would register them."""

import torch


@torch.library.register_fake("rows::pair_sums")
def _(x):
    torch._check(x.ndim == 2 and x.dtype == torch.float32)
    return x.new_empty(x.shape[0], (x.shape[1] + 1) // 2)


@torch.library.register_fake("rows::row_sums")
def _(x):
    torch._check(x.ndim == 2 and x.dtype == torch.float32)
    return x.new_empty(x.shape[0])
