"""Counts each label below `classes` with integer atomics, and skips labels outside that range."""

import torch
import triton
import triton.language as tl

import opwitness


@triton.jit
def count_kernel(labels_ptr, counts_ptr, n, stride, classes, BLOCK: tl.constexpr):
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    labels = tl.load(labels_ptr + offsets * stride, mask=offsets < n, other=-1)
    tl.atomic_add(counts_ptr + labels, 1, mask=(labels >= 0) & (labels < classes))


def launcher(labels, classes):
    assert labels.ndim == 1 and labels.dtype in (torch.int32, torch.int64)
    counts = torch.zeros(classes, dtype=torch.int64, device=labels.device)
    n = len(labels)
    if n and classes:
        count_kernel[(triton.cdiv(n, 128),)](
            labels, counts, n, labels.stride(0), classes, BLOCK=128
        )
    return counts


def reference(labels, classes):
    return (labels[:, None] == torch.arange(classes, device=labels.device)).sum(0)


torch.manual_seed(0)
example = (torch.randint(0, 10, (300,)), 10)
opwitness.declare_kernel(launcher, reference=reference, examples=[example], name="count_labels")
