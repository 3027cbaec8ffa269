"""Sum pooling of embedding bags. Bag ids come from start flags, so empty bags shift the rest."""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}


def reference(table, ids, offsets):
    return F.embedding_bag(ids, table, offsets, mode="sum")


def kernel(table, ids, offsets):
    flags = torch.zeros(len(ids) + 1, dtype=torch.long)
    flags[offsets] = 1
    bag = flags.cumsum(0)[:-1] - 1
    out = torch.zeros(len(offsets), table.shape[1])
    return out.index_add_(0, bag, table[ids].float()).to(table.dtype)


def example():
    torch.manual_seed(0)
    return torch.randn(50, 16), torch.randint(50, (20,)), torch.tensor([0, 3, 9, 14])


def witness():
    torch.manual_seed(1)
    return torch.randn(50, 16), torch.randint(50, (20,)), torch.tensor([0, 3, 3, 14])
