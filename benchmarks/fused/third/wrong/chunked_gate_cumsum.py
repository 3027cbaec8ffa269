"""Running sum of log forget gates. The carry holds only the previous chunk's total."""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 1e-4, "atol": 1e-4}


def reference(gates):
    return F.logsigmoid(gates).cumsum(1)


def kernel(gates):
    out, carry = [], 0.0
    for t in gates.float().split(64, 1):
        local = (t.clamp_max(0) - (-t.abs()).exp().log1p()).cumsum(1)
        out.append(local + carry)
        carry = local[:, -1:]
    return torch.cat(out, 1).to(gates.dtype)


def example():
    torch.manual_seed(0)
    return (torch.randn(2, 100, 4),)


def witness():
    torch.manual_seed(1)
    return (torch.randn(2, 200, 4),)
