"""Calls a declared kernel, and tells a call that it declines from one that it fails on.

Only the reference says that a call unlike the examples is legal, and a kernel may promise less.
"""

import dis
import traceback
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch

from opwitness.oracles.op_spec import Function
from opwitness.oracles.pytorch.nested import gradients_if_needed, tensors_of

_PRECONDITIONS = (AssertionError, ValueError, TypeError)


class Outline(NamedTuple):
    """A call without its tensors' values."""

    kinds: list[tuple[torch.dtype, int, bool]]  # Each tensor's dtype and rank, and if it is empty.
    layouts: list[tuple[torch.Size, tuple[int, ...], int]]
    options: list[object]


def outline_of(arguments: Iterable[Any]) -> Outline:
    given = tensors_of(values := list(arguments))
    return Outline(
        [(each.dtype, each.ndim, not each.numel()) for each in given],
        [(each.shape, each.stride(), int(each.storage_offset())) for each in given],
        [each for each in values if isinstance(each, int | float | str)],
    )


def call_kernel(
    kernel: Function, examples: Sequence[Outline] | None, /, *args: Any, **kwargs: Any
) -> Any:
    """`examples` is `None` if the user draws the calls, and so has asked for all but layouts."""
    try:
        with gradients_if_needed((args, kwargs)):
            return kernel(*args, **kwargs)
    except (MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        if _is_declined(error, [*args, *kwargs.values()], examples):
            raise NotImplementedError(str(error)) from error
        raise


def _is_declined(
    error: Exception, arguments: list[Any], examples: Sequence[Outline] | None
) -> bool:
    call, is_stated = outline_of(arguments), _is_raised_on_purpose(error)
    if call in (examples or ()):
        return False
    if is_stated and not all(each.is_contiguous() for each in tensors_of(arguments)):
        return True
    if examples is None:
        return False
    is_of_a_new_kind = all(call.kinds != each.kinds for each in examples)
    return is_of_a_new_kind or (is_stated and isinstance(error, _PRECONDITIONS))


def _is_raised_on_purpose(error: Exception) -> bool:
    """Whether it comes of an `assert` or a `raise`, and not of an operation that failed."""
    frame, _ = list(traceback.walk_tb(error.__traceback__))[-1]
    return dis.opname[frame.f_code.co_code[frame.f_lasti]] == "RAISE_VARARGS"
