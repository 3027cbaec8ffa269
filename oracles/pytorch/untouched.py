"""Calls a function on tensors too large to fill, whose memory is reserved and never touched."""

import mmap
from collections.abc import Callable, Sequence
from typing import Any

import torch

from opwitness.model.case import Args, map_tensors
from opwitness.model.launches import GROWTH, Growth
from opwitness.model.outcome import Outcome
from opwitness.model.schema import Schema
from opwitness.model.tensor import RESERVED_MAPPING, Tensor
from opwitness.oracles.op_spec import Function
from opwitness.oracles.pytorch import internals
from opwitness.oracles.pytorch.modes import PlainDispatchMode
from opwitness.oracles.pytorch.nested import mapped, tensors_of
from opwitness.oracles.pytorch.real_calls import invoke, refusal, torch_arguments
from opwitness.oracles.pytorch.tensors import HOST, TORCH_DTYPES

_MOST_COMPUTED = 1 << 18  # Elements.


def _untouched(like: torch.Tensor) -> torch.Tensor:
    """A tensor of zeros with the layout of one on the meta device."""
    if not (size := like.untyped_storage().nbytes()):
        return torch.empty_like(like, device="cpu")
    storage = torch.frombuffer(mmap.mmap(-1, size, RESERVED_MAPPING), dtype=like.dtype)
    return storage.as_strided(like.shape, like.stride())


def _on_meta(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def _with_tensors(change: Callable[[torch.Tensor], torch.Tensor], values: Any) -> Any:
    return mapped(values, lambda each: change(each) if isinstance(each, torch.Tensor) else each)


def _is_large(values: object) -> bool:
    return any(each.numel() > _MOST_COMPUTED for each in tensors_of(values))


class WithoutValues(PlainDispatchMode):
    """An op with a large operand or result gives zeros, and leaves what it writes as it is."""

    def __torch_dispatch__(self, op: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not internals.is_built_in(str(op)):
            with self:
                return op.redispatch(torch.DispatchKeySet(torch.DispatchKey.CPU), *args, **kwargs)
        if op.is_view or torch.Tag.inplace_view in op.tags:
            return op(*args, **kwargs)
        if torch.Tag.data_dependent_output in op.tags and not _is_large((args, kwargs)):
            return op(*args, **kwargs)
        given, named = _with_tensors(_on_meta, (args, kwargs))
        result = op(*given, **named | ({"device": "meta"} if "device" in named else {}))
        if not _is_large((args, kwargs, result)):
            return op(*args, **kwargs)
        pairs = zip(tensors_of((given, named)), tensors_of((args, kwargs)), strict=True)
        written = {id(meta): real for meta, real in pairs}
        return _with_tensors(
            lambda t: written[id(t)] if id(t) in written else _untouched(t), result
        )


def call_grown(schema: Schema, args: Args, function: Function) -> Outcome:
    """Make the call as its `Growth` says. Its outputs are not read."""
    growth: Growth = args[GROWTH]

    def grown(label: str, tensor: Tensor) -> torch.Tensor:
        if (shape := growth.shape_of(label, tensor.shape)) == tensor.shape:
            return HOST.upload(tensor).tensor
        return _untouched(torch.empty(shape, dtype=TORCH_DTYPES[tensor.dtype], device="meta"))

    HOST.poison(0xFF)  # glibc then fills nothing.
    built = torch_arguments(schema, map_tensors(growth.with_options(args), grown))
    inputs = [each for each in tensors_of([*built.values()]) if each.is_floating_point()]
    try:
        with WithoutValues(), torch.set_grad_enabled(growth.backward):  # type: ignore[no-untyped-call]
            for each in inputs if growth.backward else ():
                each.requires_grad_()
            _run_backward(tensors_of(invoke(function, schema, built)), inputs)
    except Exception as error:
        return refusal(error)
    return Outcome("ok")


def _run_backward(results: Sequence[torch.Tensor], inputs: Sequence[torch.Tensor]) -> None:
    if tracked := [each for each in results if each.requires_grad]:
        incoming = [torch.zeros(each.shape, dtype=each.dtype) for each in tracked]
        torch.autograd.grad(tracked, inputs, incoming, allow_unused=True)
