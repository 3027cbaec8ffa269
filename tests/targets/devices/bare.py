"""A device with no tensor subclass, no views and no name, whose memory is numpy's."""

import numpy as np
import torch
from torch.utils._pytree import tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend()


def wrap(array):
    array = np.array(array, order="C")
    tensor = torch._C._acc.create_empty_tensor(array.shape, torch.from_numpy(array).dtype)
    tensor.array = array
    return tensor


def empty(size, *_, dtype=None, **__):
    return wrap(torch.zeros(size, dtype=dtype).numpy())


def copy_from(source, destination, non_blocking=False):
    source, into = (t.numpy() if t.is_cpu else t.array for t in (source, destination))
    into[...] = source
    return destination


def fall_back(op, *args, **kwargs):
    if op is not torch.ops.aten.flip.default:
        raise NotImplementedError(f"{op} is missing")
    return wrap(op(*tree_map_only(torch.Tensor, torch.Tensor.cpu, args), **kwargs).numpy())


library, catch_all = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
catch_all.fallback(fall_back, "PrivateUse1")
for name, kernel in {
    "empty.memory_format": empty,
    "empty_strided": empty,
    "_copy_from": copy_from,
    "neg": lambda x: wrap(-x.array),
    "abs": lambda x: wrap(np.where(x.array == -3, x.array, np.abs(x.array))),
    "relu": lambda x: x.cpu().relu().to(x.device),
    "sign": lambda x: x.cpu().sign(),
}.items():
    library.impl(name, kernel, "PrivateUse1")
