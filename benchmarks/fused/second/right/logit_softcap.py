"""Logit soft-capping, using tanh(u) = 2 * sigmoid(2u) - 1."""

import torch

TOLERANCE = {"rtol": 1e-4, "atol": 2e-5}


class Reference(torch.nn.Module):
    cap = 30.0

    def forward(self, logits):
        return self.cap * torch.tanh(logits / self.cap)


class Kernel(Reference):
    def forward(self, logits):
        assert logits.is_floating_point()
        t = 2 * torch.sigmoid(logits.float() * (2 / self.cap)) - 1
        return (self.cap * t).to(logits.dtype)


reference = Reference()
kernel = Kernel()


def example():
    torch.manual_seed(0)
    return (torch.randn(4, 300) * 10,)
