"""A fake mode that remembers what ATen's ops gave, since decompositions repeat their small steps.

FakeTensor has such a cache too, but its keys allow for symbols and cost more than they save.
"""

from collections.abc import Hashable, Mapping, Sequence
from functools import cache, cached_property
from typing import Any, Literal, NamedTuple

import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode, in_kernel_invocation_manager

_MOST_ENTRIES = 20_000
_PLAIN = (int, bool, str, type(None), torch.dtype, torch.device, torch.layout, torch.memory_format)
_CPU = torch.device("cpu")
# It changes no metadata, unlike other ops that write.
_COPY = torch.ops.aten.copy_.default


class _UncacheableError(Exception):
    pass


class _Output(NamedTuple):
    source: Literal["new", "view", "itself"]  # The last two are of the first argument.
    dtype: torch.dtype
    shape: torch.Size
    strides: tuple[int, ...]
    offset: int


class CachingFakeMode(FakeTensorMode):
    def __init__(self) -> None:
        super().__init__()
        self.cache_enabled = False
        self._outputs: dict[Hashable, _Output] = {}
        self._attributes = vars(FakeTensor(self, torch.empty(0, device="meta"), _CPU))

    @cached_property
    def avoid_device_init(self) -> bool:
        """Asked once, since torch looks for every accelerator each time."""
        return super().avoid_device_init

    def as_fake(self, meta: torch.Tensor) -> FakeTensor:
        """A fake CPU tensor, as `FakeTensor(self, meta, "cpu")` gives in four times the time."""
        options: dict[str, Any] = {"dispatch_device": True, "device_for_backend_keys": _CPU}
        fake = torch.Tensor._make_subclass(FakeTensor, meta, False, **options)
        torch._C._set_warn_deprecated_on_mutable_data_ptr(fake)
        vars(fake).update(self._attributes)
        return fake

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
        if key and (output := _described(result, args)):
            if len(self._outputs) > _MOST_ENTRIES:
                self._outputs.clear()
            self._outputs[key] = output
        return result

    def _rebuilt(self, output: _Output, args: Sequence[Any]) -> object:
        source, dtype, shape, strides, offset = output
        if source == "itself":
            return args[0]
        with in_kernel_invocation_manager(self):
            if source == "view":
                meta = args[0].as_strided(shape, strides, offset)
            else:
                meta = torch.empty_strided(shape, strides, dtype=dtype, device="meta")
        return self.as_fake(meta)


@cache
def _is_pure(func: Any) -> bool:
    """Whether it is torch's own, changes no input's metadata, and depends only on `_key`."""
    if getattr(func, "namespace", None) not in ("aten", "prims"):
        return False
    reads_storage_size = "as_strided" in func.name()
    return func is _COPY or not (func._schema.is_mutable or reads_storage_size)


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


def _described(result: object, args: Sequence[Any]) -> _Output | None:
    """How to make the result again. `None` unless it is one tensor, from a plain source."""
    if type(result) is not FakeTensor or not _is_ordinary(result):
        return None
    items = (item for arg in args for item in (arg if isinstance(arg, list | tuple) else [arg]))
    storage, offset = result.untyped_storage(), int(result.storage_offset())
    bases = [each for each in items if torch.is_tensor(each) and each.untyped_storage() is storage]
    layout = result.dtype, result.shape, result.stride(), offset
    if not bases:
        return None if offset else _Output("new", *layout)
    if len(bases) > 1 or bases[0] is not args[0] or result.dtype != args[0].dtype:
        return None
    return _Output("itself" if result is args[0] else "view", *layout)
