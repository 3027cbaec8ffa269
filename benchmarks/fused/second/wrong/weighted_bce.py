"""BCE with logits. Mistake: pos_weight scales the whole loss, true only for hard labels."""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}


class Reference(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("pos_weight", torch.tensor(3.0))

    def forward(self, logits, target):
        return F.binary_cross_entropy_with_logits(logits, target, pos_weight=self.pos_weight)


class Kernel(Reference):
    def forward(self, logits, target):
        x, t = logits.float(), target.float()
        loss = x.clamp(min=0) - x * t + torch.log1p(torch.exp(-x.abs()))
        return (loss * (1 + (self.pos_weight - 1) * t)).mean().to(logits.dtype)


reference = Reference()
kernel = Kernel()


def example():
    torch.manual_seed(0)
    return torch.randn(16, 10), torch.randint(2, (16, 10)).float()


def witness():
    torch.manual_seed(1)
    return torch.randn(16, 10) + 2, torch.rand(16, 10)
