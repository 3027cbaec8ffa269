"""Sum or mean of embedding bags. Empty bags give zeros."""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}


def reference(table, ids, offsets, mode="mean"):
    return F.embedding_bag(ids, table, offsets, mode=mode)


def kernel(table, ids, offsets, mode="mean"):
    assert mode in ("sum", "mean") and ids.dim() == 1 and len(offsets) > 0
    sizes = torch.cat([offsets, offsets.new_tensor([len(ids)])]).diff().long()
    assert offsets[0] == 0 and bool((sizes >= 0).all())
    dt = torch.promote_types(table.dtype, torch.float32)
    bag, rows = torch.repeat_interleave(sizes), table[ids].to(dt)
    if mode == "mean":
        rows = rows / sizes[bag, None]
    out = torch.zeros(len(offsets), table.shape[1], dtype=dt)
    return out.index_add_(0, bag.flip(0), rows.flip(0)).to(table.dtype)


def example():
    torch.manual_seed(0)
    return torch.randn(40, 12), torch.randint(40, (25,)), torch.tensor([0, 6, 6, 17]), "mean"
