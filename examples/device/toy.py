"""A PrivateUse1 device named `toy`, in Python. Its memory is a CPU tensor that it keeps hidden.

opwitness fuzz @core --target torch --import toy.py --device toy
"""

import torch
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("toy")
aten, excluded = torch.ops.aten, torch._C._SetExcludeDispatchKeyGuard


def mm(a, b):
    """Sums from the last product to the first, so it rounds otherwise than the CPU does."""
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[0] or a.dtype != b.dtype:
        raise ValueError("these matrices cannot be multiplied")
    if a.dtype == torch.bool or a.is_complex():
        raise NotImplementedError(f"toy has no mm for {a.dtype}")
    wide = torch.promote_types(a.dtype, torch.float32 if a.is_floating_point() else torch.int64)
    total = torch.zeros(a.shape[0], b.shape[1], dtype=wide)
    for k in reversed(range(a.shape[1])):
        total += a[:, k, None].to(wide) * b[k].to(wide)
    return total.to(a.dtype)


def scatter_add(x, dim, index, source):
    """Adds in another order on every call, as atomics do."""
    if index.numel() and index.ndim and index.ndim == source.ndim:
        order = torch.randperm(index.shape[dim])
        index, source = index.index_select(dim, order), source.index_select(dim, order)
    return x.clone().scatter_add_(dim, index, source)


# The device's own kernels. Every other op falls back to ATen's kernel for the CPU.
KERNELS = {aten.mm.default: mm, aten.scatter_add.default: scatter_add}


class ToyTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, memory):
        layout = layout_of(memory)
        tensor = cls._make_wrapper_subclass(cls, *layout, dtype=memory.dtype, device="toy:0")
        torch._C._set_conj(tensor, memory.is_conj())
        torch._C._set_neg(tensor, memory.is_neg())
        tensor.memory = memory
        return tensor

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        if not torch._library.utils.is_builtin(op):  # A custom op brings its own kernel.
            keys = torch.DispatchKeySet(torch.DispatchKey.PrivateUse1)
            return op.redispatch(keys, *args, **(kwargs or {}))
        return run(op, *args, **(kwargs or {}))


def run(op, /, *args, **kwargs):
    given = [each for each in tree_leaves((args, kwargs)) if isinstance(each, ToyTensor)]
    written = {id(each.memory): each for each in given if op._schema.is_mutable}
    is_download = kwargs.get("device") == torch.device("cpu")
    if "device" in kwargs:
        kwargs["device"] = torch.device("cpu")
    args, kwargs = tree_map_only(ToyTensor, lambda each: each.memory, (args, kwargs))
    # `__torch_dispatch__` turns off lazy conjugation and negation, which CPU kernels rely on.
    with excluded(torch.DispatchKey.Conjugate, False), excluded(torch.DispatchKey.Negative, False):
        result = KERNELS.get(op, op)(*args, **kwargs)
    for tensor in written.values():
        if layout_of(tensor) != layout_of(tensor.memory):  # The op has resized it.
            tensor.data = ToyTensor(tensor.memory)

    def wrapped(memory):
        return written[id(memory)] if id(memory) in written else ToyTensor(memory)

    return result if is_download else tree_map_only(torch.Tensor, wrapped, result)


def layout_of(tensor):
    return tensor.shape, tensor.stride(), tensor.storage_offset()


# These never reach `__torch_dispatch__`: factories, and the copy that `torch.tensor` makes.
library = torch.library.Library("aten", "IMPL")
for factory in (aten.empty.memory_format, aten.empty_strided.default):
    library.impl(factory, lambda *a, op=factory, **k: run(op, *a, **k), "PrivateUse1")
library.impl("_copy_from", lambda a, b, *_: run(aten.copy_.default, b, a), "PrivateUse1")
