"""Cosine similarity.

The eps floor is put on the squared norms instead of the norms, so short vectors score low.
"""

import torch

TOLERANCE = {"rtol": 1e-4, "atol": 1e-6}


class FusedCosineSimilarity(torch.nn.CosineSimilarity):
    def forward(self, a, b):
        x, y = (
            t.to(torch.promote_types(a.dtype, torch.float32)) for t in torch.broadcast_tensors(a, b)
        )
        xx, yy, xy = (x * x).sum(self.dim), (y * y).sum(self.dim), (x * y).sum(self.dim)
        return (xy * xx.clamp_min(self.eps).rsqrt() * yy.clamp_min(self.eps).rsqrt()).to(
            torch.result_type(a, b)
        )


reference = torch.nn.CosineSimilarity(dim=-1, eps=1e-8)
kernel = FusedCosineSimilarity(dim=-1, eps=1e-8)


def example():
    g = torch.Generator().manual_seed(0)
    return torch.randn(32, 96, generator=g), torch.randn(32, 96, generator=g)


def witness():
    a, _ = example()
    return 1e-6 * a, a
