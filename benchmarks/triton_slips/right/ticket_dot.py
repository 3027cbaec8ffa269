"""A dot product in one launch, where the last program to take a ticket adds the partial sums."""

import torch
import triton
import triton.language as tl

import opwitness


@triton.jit
def dot_kernel(
    a_ptr,
    b_ptr,
    partials_ptr,
    tickets_ptr,
    out_ptr,
    n,
    steps,
    BLOCK: tl.constexpr,
    MAX_PROGRAMS: tl.constexpr,
):
    pid = tl.program_id(0)
    programs = tl.num_programs(0)
    offsets = pid.to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    acc = tl.zeros((BLOCK,), tl.float32)
    for _ in range(steps):
        a = tl.load(a_ptr + offsets, mask=offsets < n, other=0.0).to(tl.float32)
        b = tl.load(b_ptr + offsets, mask=offsets < n, other=0.0).to(tl.float32)
        acc += a * b
        offsets += programs * BLOCK
    tl.store(partials_ptr + pid, tl.sum(acc, axis=0))
    tl.debug_barrier()
    # The ticket releases this program's partial sum, and acquires those of the earlier ones.
    if tl.atomic_add(tickets_ptr, 1, sem="acq_rel") == programs - 1:
        slots = tl.arange(0, MAX_PROGRAMS)
        partials = tl.load(partials_ptr + slots, mask=slots < programs, other=0.0, volatile=True)
        tl.store(out_ptr, tl.sum(partials, axis=0))


def launcher(a, b):
    assert a.ndim == 1 and a.shape == b.shape
    n = len(a)
    if n == 0:
        return a.new_zeros(())
    programs = min(triton.cdiv(n, 128), 256)
    partials = torch.empty(programs, dtype=torch.float32, device=a.device)
    tickets = torch.zeros(1, dtype=torch.int32, device=a.device)
    out = torch.empty((), dtype=a.dtype, device=a.device)
    steps = triton.cdiv(n, programs * 128)
    dot_kernel[(programs,)](
        a.contiguous(),
        b.contiguous(),
        partials,
        tickets,
        out,
        n,
        steps,
        BLOCK=128,
        MAX_PROGRAMS=256,
    )
    return out


def reference(a, b):
    return torch.dot(a.float(), b.float()).to(a.dtype)


torch.manual_seed(0)
example = (torch.randn(500), torch.randn(500))
opwitness.declare_kernel(launcher, reference=reference, examples=[example], name="ticket_dot")
