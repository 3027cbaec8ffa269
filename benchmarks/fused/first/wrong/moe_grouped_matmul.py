"""Grouped expert product.

Group sizes come from the experts present, so an idle expert shifts all later ones.
"""

import torch

TOLERANCE = {"rtol": 1e-4, "atol": 1e-4}


def reference(x, weights, expert_ids):
    return torch.einsum("td,tdh->th", x, weights[expert_ids])


def kernel(x, weights, expert_ids):
    sorted_ids, order = (expert_ids % weights.shape[0]).sort(stable=True)
    _, counts = torch.unique_consecutive(sorted_ids, return_counts=True)
    out = x.new_empty(x.shape[0], weights.shape[-1])
    for expert, rows in enumerate(order.split(counts.tolist())):
        out[rows] = x[rows] @ weights[expert]
    return out


def example():
    g = torch.Generator().manual_seed(0)
    return (
        torch.randn(64, 32, generator=g),
        torch.randn(4, 32, 24, generator=g),
        torch.randint(4, (64,), generator=g),
    )


def witness():
    x, weights, _ = example()
    return x[:4], weights, torch.tensor([3, 0, 2, 3])
