"""Makes an extension's calls with checked memory. This runs inside a sandbox under ASan."""

import ctypes
import os
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace

from opwitness.kernels_c.protocol import TRACE_RECORD_BYTES, Placement
from opwitness.kernels_c.stacks import Symbolizer
from opwitness.kernels_c.toolchain import is_system_header
from opwitness.model.case import Args
from opwitness.model.dtypes import DTYPES
from opwitness.model.limits import AFTER_A_SLICE
from opwitness.model.outcome import Outcome
from opwitness.model.schema import Schema
from opwitness.model.tensor import Spec, Tensor, positions
from opwitness.oracles.loading.fork_server import Loaded
from opwitness.oracles.pytorch import tensors
from opwitness.oracles.pytorch.real_calls import call_real
from opwitness.oracles.pytorch.tensors import Input, Memory
from opwitness.oracles.targets.checkers import READ
from opwitness.oracles.targets.extension.contents import Binaries
from opwitness.oracles.targets.extension.loading import Harness, harness_of

Outcomes = tuple[Outcome, ...]
# A sandbox's function, which also takes the keyword `memory`.
CallsWithMemory = Callable[..., Outcomes]

_ORDER = (Placement.ON_HEAP, Placement.GUARDED_START, Placement.FLUSH_END, Placement.ALIGNED_END)


class _ExactInput(Input):
    """An input of which ASan lets only the elements be touched.

    Its storage ends at its last element, unless `room` says that it goes on.
    """

    __slots__ = ("_is_poisoned",)

    def __init__(self, harness: Harness, source: Tensor, room: int) -> None:
        super().__init__(source, room)
        gaps = _gaps_of(source.spec, room)
        self._is_poisoned = bool(gaps)
        if gaps:
            harness.library.ow_poison_storage(self._address, gaps, len(gaps) // 16)

    def changed(self) -> bool:
        if self._is_poisoned and self.is_in_place:
            _unpoison()(self._address, self._storage.nbytes())
        return super().changed()


@lru_cache(maxsize=1)
def _unpoison() -> Callable[[int, int], None]:
    function = ctypes.CDLL(None)["__asan_unpoison_memory_region"]
    function.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
    return function


@lru_cache(maxsize=64)
def _gaps_of(spec: Spec, room: int) -> bytes:
    """The start and the size of each stretch of the storage that holds no element, in bytes."""
    if spec.is_plain:
        return b""
    places = np.concatenate([[-1], np.unique(positions(spec)), [room]])
    gaps = np.stack([places[:-1] + 1, np.diff(places) - 1], axis=1).astype(np.int64)
    return bytes((gaps[gaps[:, 1] > 0] * DTYPES[spec.dtype].size).tobytes())


class _CheckedCalls:
    """Runs a case in each placement. The first run gives the outcomes, and the trace."""

    def __init__(self, binaries: Binaries, function: CallsWithMemory) -> None:
        harness = self._harness = harness_of(binaries)
        library = self._library = harness.library
        memory = Memory(self._upload, tensors.from_torch, library.ow_fill_tensors)
        self._function = partial(function, memory=memory)
        self._sites = Symbolizer(binaries.extension, (), binaries.files)
        self._trace_count = ctypes.c_int64.in_dll(library, "ow_trace_count")
        self._trace = ctypes.addressof(ctypes.c_char.in_dll(library, "ow_trace_records"))
        self._placement = int(Placement.ON_HEAP)

    def _upload(self, tensor: Tensor) -> Input:
        spec = tensor.spec
        if spec.is_far or spec.is_tail_only:
            return tensors.input_for(tensor)
        is_inner = spec.offset and self._placement == Placement.ON_HEAP
        return _ExactInput(self._harness, tensor, spec.span + (AFTER_A_SLICE if is_inner else 0))

    def _place(self, placement: int) -> None:
        self._placement = placement
        self._library.ow_place_tensors(placement)

    def __call__(self, batch: tuple[tuple[object, int], int], calls: Sequence[Args]) -> Outcomes:
        (shared, epoch), placements = batch
        first, *others = _runs(placements)
        self._place(first)
        self._harness.failed_check.file = None
        self._library.ow_trace_begin(epoch)
        outcomes = self._function(shared, calls)
        if count := self._trace_count.value:
            trace = ctypes.string_at(self._trace, count * TRACE_RECORD_BYTES)
            outcomes = (replace(outcomes[0], trace=trace), *outcomes[1:])
        if not outcomes[-1].ok:
            return (*outcomes[:-1], self._with_site(outcomes[-1]))
        for placement in others:
            self._library.ow_trace_pause()
            self._place(placement)
            self._function(shared, calls)
        return outcomes

    def _with_site(self, outcome: Outcome) -> Outcome:
        """A refusal, at the line of the user's TORCH_CHECK if one has failed."""
        check = self._harness.failed_check
        if outcome.status != "rejected" or not check.file:
            return outcome
        if is_system_header(file := os.fsdecode(check.file)):
            return outcome
        function = check.function.decode(errors="replace")
        site = self._sites.site_of_refusal(file, check.line, function)
        return replace(outcome, site=site.place, function=site.function, lines=site.lines)


@lru_cache
def _runs(placements: int) -> list[int]:
    malloc = placements & Placement.GUARDED_MALLOC
    return [
        int(each | malloc if each in Placement.GUARDED else each)
        for each in _ORDER
        if placements & each
    ]


def load_checked(binaries: Binaries, function: CallsWithMemory) -> Loaded:
    return Loaded(_CheckedCalls(binaries, function))


def run_probe(
    binaries: Binaries, schema: Schema, calls: Sequence[Args], memory: Memory
) -> Outcomes:
    library = harness_of(binaries).library

    def probe(tensor: torch.Tensor, place: int) -> Any:
        if schema == READ:
            library.ow_probe_read(tensor.data_ptr(), place)
        else:
            library.ow_probe_undefined()
        return ()

    return tuple(call_real(probe, schema, args, memory=memory) for args in calls)
