"""Finds a result that the function's next call overwrites. This runs inside a sandbox."""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from msgspec.structs import replace

from opwitness.model.case import Args
from opwitness.model.derivative import DERIVATIVE
from opwitness.model.outcome import FILL, Outcome
from opwitness.model.schema import Schema
from opwitness.oracles.op_spec import Function
from opwitness.oracles.pytorch.real_calls import call_real
from opwitness.oracles.pytorch.tensors import HOST, Memory


def call_checking_reuse(
    function: Function, schema: Schema, args: Args, fill: int, memory: Memory = HOST
) -> Outcome:
    """Make one call, and a second only if the function has kept hold of a result's memory."""
    if DERIVATIVE in args:
        return call_real(function, schema, args, fill, memory=memory)
    storages: dict[int, weakref.ref[torch.UntypedStorage]] = {}

    def watched(*positional: object, **keywords: object) -> Any:
        result = function(*positional, **keywords)
        for output, each in enumerate(result if isinstance(result, tuple | list) else [result]):
            if isinstance(each, torch.Tensor) and each.layout is torch.strided and each.numel():
                storages[output] = weakref.ref(each.untyped_storage())
        return result

    outcome = call_real(watched, schema, args, fill, memory=memory)
    for output, view in enumerate(outcome.views):
        kept = storages[output]() if output in storages and view is None else None
        if kept is None or kept.device.type != "cpu":
            continue
        if _is_written_by(lambda: call_real(function, schema, args, fill, memory=memory), kept):
            return replace(outcome, reused=output)
    return outcome


def _is_written_by(call: Callable[[], object], storage: torch.UntypedStorage) -> bool:
    """The storage gets its contents back, since it may be a table or a weight."""
    memory = torch.empty(0, dtype=torch.uint8).set_(storage)
    before = memory.clone()
    memory.fill_(FILL)
    call()
    is_written = bool((memory != FILL).any())
    memory.copy_(before)
    return is_written
