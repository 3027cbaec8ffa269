"""Lets a reference be written in numpy, and so owe nothing to the kernels that it judges."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from opwitness.model.tensor import Tensor
from opwitness.oracles.op_spec import Function
from opwitness.oracles.pytorch.tensors import from_torch, to_torch


def on_arrays(function: Function, *first: object) -> Callable[..., Any]:
    """`function` gets `first`, and then the op's arguments with arrays for tensors."""
    return partial(_call, partial(function, *first))


def _call(function: Function, *args: object) -> object:
    with np.errstate(all="ignore"):
        result = function(*map(_as_array, args))
    return tuple(map(_as_tensor, result)) if isinstance(result, tuple) else _as_tensor(result)


def _as_array(value: object) -> object:
    if isinstance(value, list):
        return list(map(_as_array, value))
    return from_torch(value).array if isinstance(value, torch.Tensor) else value


def _as_tensor(value: Any) -> object:
    return None if value is None else to_torch(Tensor.of(value, value.dtype.name))
