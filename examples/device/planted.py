"""The device `toy`, with two wrong kernels.

opwitness fuzz flip cumsum --target torch --import planted.py --device toy
"""

import torch
from toy import KERNELS, aten


def flip(x, dims):
    """Forgets the storage offset."""
    return torch.flip(x.as_strided(x.shape, x.stride(), 0), dims)


def cumsum(x, dim, dtype=None):
    """Scans blocks of 32 elements, and carries nothing from one to the next."""
    blocks = x.split(32, dim) if x.ndim else [x]
    sums = [torch.cumsum(block, dim, dtype=dtype) for block in blocks]
    return torch.cat(sums, dim) if len(sums) > 1 else sums[0]


KERNELS.update({aten.flip.default: flip, aten.cumsum.default: cumsum})
