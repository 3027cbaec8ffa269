"""Sparse SGD on embedding rows. Without atomics, repeated rows lose updates."""

import torch

TOLERANCE = {"rtol": 1e-5, "atol": 1e-6}


def reference(table, rows, grad, lr):
    return table.index_add_(0, rows, grad, alpha=-lr)


def kernel(table, rows, grad, lr):
    for i in range(0, len(rows), 32):
        r = rows[i : i + 32]
        table[r] = (table[r].float() - lr * grad[i : i + 32].float()).to(table.dtype)
    return table


def example():
    torch.manual_seed(0)
    return torch.randn(1000, 16), torch.randint(1000, (12,)), torch.randn(12, 16), 0.1


def witness():
    torch.manual_seed(1)
    return torch.randn(1000, 16), torch.tensor([5, 9, 5, 70]), torch.randn(4, 16), 0.1
