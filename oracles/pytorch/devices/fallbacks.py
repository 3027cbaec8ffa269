"""Finds the ops of a call whose work a device leaves to the CPU."""

import contextlib
from typing import Any

import torch

from opwitness.model import devices
from opwitness.model.case import Args
from opwitness.model.schema import Schema
from opwitness.oracles.op_spec import Function
from opwitness.oracles.pytorch import internals
from opwitness.oracles.pytorch.modes import PlainDispatchMode
from opwitness.oracles.pytorch.nested import tensors_of
from opwitness.oracles.pytorch.real_calls import Arguments
from opwitness.oracles.pytorch.tensors import Memory

_COMPOSITE = (
    "CompositeExplicitAutograd",
    "CompositeExplicitAutogradNonFunctional",
    "CompositeImplicitAutograd",
)
# The ops that copy one tensor to another, with the positions of the source and the destination.
_COPIES = {"copy_": (1, 0), "_copy_from": (0, 1), "_copy_from_and_resize": (0, 1)}
_MOVES = (*_COPIES, "to", "_to_copy", "_to_cpu")
_COMPUTE_NOTHING = (
    "empty",
    "new_empty",
    "resize",
    "set_",
    "_local_scalar_dense",
    "_unsafe_view",
    "_has_",
)


def fallbacks_in(function: Function, schema: Schema, args: Args, memory: Memory) -> tuple[str, ...]:
    """Repeat a call, and watch its ops. A mode can change what they do, so it is never judged."""
    watch = _Watch(memory.device, schema.op)
    with contextlib.suppress(Exception):
        given = Arguments(schema, args, memory)
        with watch:
            result = function(*given.positional, **given.keywords)
        if (results := tensors_of(result)) and results[0].device.type == "cpu":
            watch.ways[schema.op] = devices.LEFT_ON_CPU
    return tuple(f"{op} {way}" for op, way in watch.ways.items())


class _Watch(PlainDispatchMode):
    """Sees the ops that a function calls, and those that their kernels call in turn."""

    def __init__(self, device: str, op: str) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.ways: dict[str, str] = {}  # By op.
        self._device, self._key = device, torch._C._dispatch_key_for_device(device)
        self._running = [op]  # The function's own op, and then those that are on the device.
        self._have_downloaded: set[str] = set()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = str(op), kwargs or {}
        packet = op.overloadpacket.__name__
        if packet in _MOVES:
            result = op(*args, **kwargs)
            self._note_move(*([args[at] for at in _COPIES.get(packet, ())] or (args[0], result)))
            return result
        if op.is_view or packet.startswith(_COMPUTE_NOTHING):
            return op(*args, **kwargs)
        if any(each.device.type == self._device for each in tensors_of((args, kwargs))):
            return self._run_on_device(op, types, args, kwargs)
        if len(self._running) > 1 and _packet_of(name) == _packet_of(self._running[-1]):
            self.ways.setdefault(self._running[-1], devices.CPU_KERNEL)
        return op(*args, **kwargs)

    def _run_on_device(self, op: Any, types: Any, args: Any, kwargs: Any) -> Any:
        name = str(op)
        if not (types or internals.has_kernel(name, self._key, *_COMPOSITE)):
            result = op(*args, **kwargs)
            self.ways[name] = devices.CATCH_ALL
            return result
        self._running.append(name)
        try:
            with self:
                if types:
                    return types[0].__torch_dispatch__(op, types, args, kwargs)
                keys = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, self._key))
                return op.redispatch(keys, *args, **kwargs)
        finally:
            self._running.pop()

    def _note_move(self, source: Any, destination: Any) -> None:
        way = tuple(t.device.type for each in (source, destination) for t in tensors_of(each)[:1])
        if way == (self._device, "cpu"):
            self._have_downloaded.add(self._running[-1])
        elif way == ("cpu", self._device) and self._running[-1] in self._have_downloaded:
            self.ways[self._running[-1]] = devices.ROUND_TRIP


def _packet_of(op: str) -> str:
    return op.rpartition(".")[0]
