"""`interpreter`: Triton's kernels on the CPU, with the fuzzer's checks, in any script or test."""

import contextlib
from collections.abc import Iterator, Mapping

import torch

from opwitness.errors import OpwitnessError
from opwitness.oracles.pytorch.untouched import WithoutValues
from opwitness.oracles.triton import activation
from opwitness.oracles.triton.call_state import CallState


@contextlib.contextmanager
def interpreter(
    inputs: Mapping[str, torch.Tensor] | None = None,
    *,
    config: Mapping[str, str] | None = None,
    tf32: bool = True,
    ends_only: bool = False,
) -> Iterator[None]:
    """In the block, Triton's launches run on the CPU, and a stray access or a race ends it.

    The gaps between the elements of `inputs` are out of bounds. `config` names a configuration for
    each autotuned kernel. Without `tf32`, products of float32 are exact. With `ends_only`, large
    tensors take no memory and only the ends of each grid run, so that no value means anything.
    """
    if cause := activation.why_unusable():
        raise OpwitnessError(cause)
    from opwitness.oracles.triton.runtime import interpreting

    state = CallState(tuple((config or {}).items()), samples=ends_only, excuses_tf32=not tf32)
    state.given = [(f"`{name}`", tensor) for name, tensor in (inputs or {}).items()]
    with interpreting(state), WithoutValues() if ends_only else contextlib.nullcontext():  # type: ignore[no-untyped-call]
        yield
