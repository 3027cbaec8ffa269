"""Linear layer with the inner dimension split across partial sums."""

import torch

TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}


class SplitK(torch.nn.Linear):
    def forward(self, input):
        assert input.shape[-1] == self.in_features and input.dtype == self.weight.dtype
        dt = torch.promote_types(input.dtype, torch.float32)
        pairs = zip(input.to(dt).split(32, -1), self.weight.to(dt).split(32, -1), strict=True)
        return (torch.stack([a @ w.T for a, w in pairs]).sum(0) + self.bias).to(input.dtype)


with torch.random.fork_rng(devices=[]):
    torch.manual_seed(3)
    reference, kernel = torch.nn.Linear(100, 24), SplitK(100, 24)
kernel.load_state_dict(reference.state_dict())


def example():
    torch.manual_seed(0)
    return (torch.randn(1, 7, 100),)
