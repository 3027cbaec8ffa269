"""Each token's slot within its expert. Mistake: the counts stay in the uint8 one-hot type."""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 0, "atol": 0}


def reference(expert, num_experts):
    return F.one_hot(expert, num_experts).cumsum(0).gather(1, expert[:, None])[:, 0] - 1


def kernel(expert, num_experts):
    out = torch.empty_like(expert)
    seen = torch.zeros(num_experts, dtype=torch.uint8)
    for start in range(0, len(expert), 128):
        ids = expert[start : start + 128, None]
        hot = (ids == torch.arange(num_experts)).to(torch.uint8)
        running = seen + hot.cumsum(0, dtype=hot.dtype)
        out[start : start + 128] = (running - hot).gather(1, ids)[:, 0]
        seen = running[-1]
    return out


def example():
    torch.manual_seed(0)
    return torch.randint(8, (96,)), 8


def witness():
    torch.manual_seed(1)
    return torch.randint(2, (700,)), 2
