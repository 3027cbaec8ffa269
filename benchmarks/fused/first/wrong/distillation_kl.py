"""KL divergence from teacher probabilities.

It computes p * log(p) unguarded, so a zero probability gives NaN.
"""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}


def reference(student_logits, teacher_probs):
    return F.kl_div(F.log_softmax(student_logits, dim=-1), teacher_probs, reduction="none").sum(-1)


def kernel(student_logits, teacher_probs):
    acc = torch.promote_types(student_logits.dtype, torch.float32)
    x, p = student_logits.to(acc), teacher_probs.to(acc)
    log_q = x - x.logsumexp(-1, keepdim=True)
    return (p * (p.log() - log_q)).sum(-1).to(student_logits.dtype)


def example():
    g = torch.Generator().manual_seed(0)
    return torch.randn(16, 100, generator=g), torch.randn(16, 100, generator=g).softmax(-1)


def witness():
    student, teacher = example()
    teacher = torch.where(teacher >= teacher.topk(10).values[:, -1:], teacher, 0)
    return student, teacher / teacher.sum(-1, keepdim=True)
