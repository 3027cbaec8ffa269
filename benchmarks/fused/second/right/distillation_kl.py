"""Per-row KL divergence between tempered logits, with reciprocal temperature."""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}


def reference(student, teacher, temperature):
    log_q = (student / temperature).log_softmax(-1)
    p = (teacher / temperature).softmax(-1)
    return F.kl_div(log_q, p, reduction="none").sum(-1) * temperature**2


def kernel(student, teacher, temperature):
    assert student.shape == teacher.shape and temperature > 0
    s, t = student.float() * (1 / temperature), teacher.float() * (1 / temperature)
    s, t = s - s.amax(-1, keepdim=True), t - t.amax(-1, keepdim=True)
    e = t.exp()
    z = e.sum(-1)
    cross = torch.where(e > 0, e * (t - s), 0.0).sum(-1) / z
    return ((cross + s.exp().sum(-1).log() - z.log()) * temperature**2).to(student.dtype)


def example():
    torch.manual_seed(0)
    return torch.randn(8, 100), torch.randn(8, 100), 2.0
