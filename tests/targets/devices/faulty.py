"""The example's device with a runtime that, like CUDA's, reports a fault late and for good."""

import torch
import toy

aten, faults, run = torch.ops.aten, [], toy.run


def synchronize():
    if faults:
        raise RuntimeError(f"toy error: {faults[0]}")


def run_unless_faulted(op, /, *args, **kwargs):
    synchronize()
    return run(op, *args, **kwargs)


def neg(x):
    if x.numel() > 4:
        faults.append("an illegal memory access was encountered")
    return torch.neg(x)


def gather(x, dim, index, **options):
    try:
        return torch.gather(x, dim, index, **options)
    except RuntimeError as error:
        if "out of bounds" not in str(error):
            raise
        faults.append("device-side assert triggered")
        return x.new_zeros(index.shape)


def sign(x):
    """Leaves the last of three or more elements unwritten."""
    right = torch.sign(x).flatten()
    out, count = torch.empty(right.shape, dtype=x.dtype), len(right) - (len(right) > 2)
    out[:count] = right[:count]
    return out.view(x.shape)


def floor(x):
    """Writes to the first place in the storage, which may be a gap."""
    result = torch.floor(x)
    if x.storage_offset():
        x.as_strided((1,), (1,), 0).fill_(1)
    return result


torch.toy.synchronize, toy.run = synchronize, run_unless_faulted
toy.KERNELS.update({getattr(aten, f.__name__).default: f for f in (neg, gather, sign, floor)})
