"""Calls a function on real or fake torch tensors. This runs inside a sandbox."""

import ctypes
import re
import traceback
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch

from opwitness.model.case import Args, map_tensors
from opwitness.model.outcome import Outcome
from opwitness.model.schema import Schema
from opwitness.model.tensor import Tensor
from opwitness.oracles import torch_internals
from opwitness.oracles.torch_tensors import TORCH_DTYPES, Input, allocate, from_torch, spec_of

Function = Callable[..., Any]

_M_PERTURB = -6
_LIBC = ctypes.CDLL(None)
_TORCH_HOME = Path(torch.__file__).parent
_PARTICULARS = re.compile(
    r"\b(torch\.\w+|Half|BFloat16|Float|Double|Long|Int|Short|Char|Byte|Bool)\b"
    r"|[(\[][-\d, ]*[)\]]|-?\d[\d.e+-]*"
)
_MAX_MESSAGE = 400


@lru_cache(maxsize=1)
def fill_new_memory(byte: int) -> None:
    """Have glibc fill what it allocates, so that `torch.empty` memory can be recognised."""
    _LIBC.mallopt(_M_PERTURB, byte ^ 0xFF)


def invoke(function: Function, schema: Schema, args: Args) -> Any:
    """Call `function` as the dispatcher would. `args` holds torch tensors."""
    positional, keywords = [], {}
    for parameter in schema.parameters:
        value = args[parameter.name]
        if value is not None:
            if parameter.is_list:
                value = list(value)
            elif parameter.type == "ScalarType":
                value = TORCH_DTYPES[value]
        if parameter.keyword_only:
            keywords[parameter.name] = value
        else:
            positional.append(value)
    return function(*positional, **keywords)


def call_real(function: Function, schema: Schema, args: Args) -> Outcome:
    inputs: dict[str, Input] = {}

    def build(label: str, tensor: Tensor) -> torch.Tensor:
        inputs[label] = Input(tensor)
        return inputs[label].tensor

    built = map_tensors(args, build)
    try:
        result = invoke(function, schema, built)
    except Exception as error:
        return _refusal(error)
    if result is NotImplemented:
        return Outcome("unsupported", message="returned NotImplemented")
    written = schema.written
    mutated = next((k for k, given in inputs.items() if k not in written and given.changed()), None)
    returned = _tensors(result, built, written)
    return Outcome("ok", tuple([from_torch(tensor) for tensor in returned]), mutated=mutated)


def call_fake(function: Function, schema: Schema, args: Args) -> Outcome:
    """An outcome whose outputs have metadata and no data."""
    built = map_tensors(args, lambda _, t: torch_internals.as_fake(allocate(t.spec, "meta")))
    try:
        with torch_internals.fake_mode():
            result = invoke(function, schema, built)
    except Exception as error:
        return _refusal(error)
    returned = _tensors(result, built, schema.written)
    return Outcome("ok", tuple(Tensor(spec_of(tensor), b"") for tensor in returned))


def _tensors(result: object, built: Args, written: Sequence[str]) -> list[torch.Tensor]:
    results = [*result] if isinstance(result, tuple | list) else [result]
    results += [built[name] for name in written]
    return [item for item in results if isinstance(item, torch.Tensor) and not _hollow(item)]


def _hollow(tensor: torch.Tensor) -> bool:
    return tensor.layout is not torch.strided or not tensor.is_cpu


def _refusal(error: Exception) -> Outcome:
    text = str(error).strip().partition("\n")[0][:_MAX_MESSAGE]
    message = f"{type(error).__name__}: {text}" if text else type(error).__name__
    if isinstance(error, NotImplementedError):
        return Outcome("unsupported", message=message)
    return Outcome("rejected", message=message, site=_site(error, message))


def _site(error: Exception, message: str) -> str:
    """The user's line that raised or, within torch, the message without its particulars."""
    below_us = list(traceback.walk_tb(error.__traceback__))[2:]
    for frame, line in reversed(below_us):
        file = Path(frame.f_code.co_filename)
        if not file.is_relative_to(_TORCH_HOME) and file.is_file():
            return f"{file.name}:{line}"
    return _PARTICULARS.sub("_", message)[:80]


def warm_up() -> None:
    """Pay for torch's lazy imports once, before forking, and not in every child."""
    # A child forked after OpenMP has started threads would hang.
    torch.set_num_threads(1)
    table = torch_internals.as_fake(torch.empty(2, 2, device="meta"))
    with torch_internals.fake_mode():
        torch.cat([table + table, table]).sum(0)
