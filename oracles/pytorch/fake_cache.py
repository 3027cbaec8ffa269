"""A fake mode that remembers what ATen's ops gave, since decompositions repeat their small steps.

FakeTensor has such a cache too, but its keys allow for symbols and cost more than they save.
"""

from collections.abc import Hashable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode, in_kernel_invocation_manager

_MOST_ENTRIES = 20_000
_PLAIN = (int, bool, str, type(None), torch.dtype, torch.device, torch.layout, torch.memory_format)
_CPU = torch.device("cpu")


class _UncacheableError(Exception):
    pass


class _Output(NamedTuple):
    dtype: torch.dtype
    shape: torch.Size
    strides: tuple[int, ...]
    offset: int
    is_view: bool  # Of the first argument.


class CachingFakeMode(FakeTensorMode):
    def __init__(self) -> None:
        super().__init__()
        self.cache_enabled = False
        self._outputs: dict[Hashable, _Output] = {}

    def dispatch(
        self,
        func: Any,
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        kwargs = kwargs or {}
        try:
            key = _is_pure(func) and (func, _key(args), tuple(kwargs), _key(list(kwargs.values())))
        except _UncacheableError:
            key = None
        if key and (output := self._outputs.get(key)):
            return self._rebuilt(output, args)
        result = super().dispatch(func, types, args, kwargs)
        if key and (output := _described(result, args, is_view=func.is_view)):
            if len(self._outputs) > _MOST_ENTRIES:
                self._outputs.clear()
            self._outputs[key] = output
        return result

    def _rebuilt(self, output: _Output, args: Sequence[Any]) -> FakeTensor:
        dtype, shape, strides, offset, is_view = output
        with in_kernel_invocation_manager(self):
            if is_view:
                meta = args[0].as_strided(shape, strides, offset)
            else:
                meta = torch.empty_strided(shape, strides, dtype=dtype, device="meta")
        return FakeTensor(self, meta, _CPU)


@cache
def _is_pure(func: Any) -> bool:
    """Whether it is torch's own, writes nothing, and depends on no more than `_key` holds."""
    if getattr(func, "namespace", None) not in ("aten", "prims") or func._schema.is_mutable:
        return False
    return "as_strided" not in func.name()  # It checks the size of the storage.


def _key(values: Sequence[object]) -> Hashable:
    parts: list[object] = []
    for value in values:
        if type(value) is FakeTensor and _is_ordinary(value):
            parts.append((value.dtype, value.shape, value.stride(), value.storage_offset()))
        elif type(value) in _PLAIN:
            parts += type(value), value
        elif type(value) is float:
            parts.append(value.hex())  # It tells -0.0 from 0.0, and NaN equals itself.
        elif isinstance(value, list | tuple):
            parts.append(_key(value))
        else:
            raise _UncacheableError
    return tuple(parts)


def _is_ordinary(tensor: FakeTensor) -> bool:
    """Whether its dtype and layout say all that there is to say of it."""
    is_special = tensor.constant is not None or tensor.is_conj() or tensor.is_neg()
    return not is_special and tensor.fake_device == _CPU and tensor.layout is torch.strided


def _described(result: object, args: Sequence[Any], *, is_view: bool) -> _Output | None:
    """How to make the result again. `None` unless it is one plain view, or one new tensor."""
    if type(result) is not FakeTensor or not _is_ordinary(result):
        return None
    items = (item for arg in args for item in (arg if isinstance(arg, list | tuple) else [arg]))
    storage = result.untyped_storage()
    bases = [each for each in items if torch.is_tensor(each) and each.untyped_storage() is storage]
    offset = int(result.storage_offset())
    if is_view:
        is_plain = len(bases) == 1 and bases[0] is args[0] is not result
        is_plain = is_plain and result.dtype == args[0].dtype
    else:
        is_plain = not (bases or offset)
    return (
        _Output(result.dtype, result.shape, result.stride(), offset, is_view) if is_plain else None
    )
