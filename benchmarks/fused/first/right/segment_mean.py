"""Mean of the rows in each segment, from per-block partial sums in at least float32.

Empty segments give 0.
"""

import torch

TOLERANCE = {"rtol": 1e-5, "atol": 1e-5}
BLOCK = 32


def reference(x, segment_ids, segments):
    total = x.new_zeros(segments, x.shape[1]).index_add(0, segment_ids, x)
    return total / torch.bincount(segment_ids, minlength=segments).clamp_min(1)[:, None]


def kernel(x, segment_ids, segments):
    if not x.is_floating_point():
        raise NotImplementedError("floating-point inputs only")
    acc = torch.promote_types(x.dtype, torch.float32)
    total = x.new_zeros(segments, x.shape[1], dtype=acc)
    for rows, ids in zip(x.split(BLOCK), segment_ids.split(BLOCK), strict=False):
        total += torch.zeros_like(total).index_add_(0, ids, rows.to(acc))
    inverse = torch.bincount(segment_ids, minlength=segments).clamp_min(1).to(acc).reciprocal()
    return (total * inverse[:, None]).to(x.dtype)


def example():
    g = torch.Generator().manual_seed(0)
    return torch.randn(150, 24, generator=g), torch.randint(10, (150,), generator=g), 10
