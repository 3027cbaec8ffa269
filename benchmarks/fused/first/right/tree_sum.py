"""Row sum by a pairwise tree in at least float32, as a warp-shuffle reduction does it."""

import torch

TOLERANCE = {"rtol": 1e-4, "atol": 1e-4}


def reference(x, keepdim):
    return x.sum(dim=-1, keepdim=keepdim)


def kernel(x, keepdim):
    if not x.is_floating_point():
        raise NotImplementedError("floating-point inputs only")
    if x.dim() == 0:
        return x.clone()
    n = x.shape[-1]
    width = 1 << max(n - 1, 0).bit_length()
    lanes = torch.cat([x, x.new_zeros((*x.shape[:-1], width - n))], dim=-1).to(
        torch.promote_types(x.dtype, torch.float32)
    )
    while width > 1:
        width //= 2
        lanes = lanes[..., :width] + lanes[..., width:]
    return (lanes if keepdim else lanes[..., 0]).to(x.dtype)


def example():
    g = torch.Generator().manual_seed(0)
    return torch.randn(14, 777, generator=g), False
