"""Runs every operation of a function in float64, whatever the function casts to."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from opwitness.model.dtypes import FLOATS
from opwitness.oracles.pytorch import operations
from opwitness.oracles.pytorch.modes import PlainDispatchMode
from opwitness.oracles.pytorch.nested import mapped, tensors_of
from opwitness.oracles.pytorch.tensors import TORCH_DTYPES

FLOAT_DTYPES = frozenset(TORCH_DTYPES[name] for name in FLOATS)
_WIDER = {torch.complex64: torch.complex128}


def is_float_tensor(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.dtype in FLOAT_DTYPES


def floats_of(value: Any) -> list[torch.Tensor]:
    return [each for each in tensors_of(value) if each.dtype in FLOAT_DTYPES]


def widened(value: Any) -> Any:
    if isinstance(value, torch.dtype):
        return torch.float64 if value in FLOAT_DTYPES else _WIDER.get(value, value)
    if isinstance(value, torch.Tensor) and value.dtype in _WIDER:
        return value.to(_WIDER[value.dtype])
    return value.double() if is_float_tensor(value) else value


class InFloat64(PlainDispatchMode):
    is_smooth = True

    def __torch_dispatch__(self, op: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        if op is torch.ops.aten.view.dtype and (
            is_float_tensor(args[0]) or args[1] in FLOAT_DTYPES
        ):
            raise TypeError("the bits of a float depend on its width")
        return self.compute(op, args, kwargs or {})

    def compute(self, op: Any, args: Any, kwargs: Any) -> Any:
        result = op(*mapped(args, widened), **mapped(kwargs, widened))
        self.is_smooth = self.is_smooth and not operations.may_jump(op, args, kwargs, result)
        return result


@contextlib.contextmanager
def in_mode(mode: InFloat64) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        with mode:
            yield
    finally:
        torch.set_default_dtype(before)
