"""Stops a function that computes too much, by a count that does not depend on the clock."""

from typing import Any

from opwitness.oracles.op_spec import Function
from opwitness.oracles.pytorch.modes import PlainDispatchMode
from opwitness.oracles.pytorch.nested import tensors_of

# The key under which a call holds its limit. No parameter can have this name.
MOST_WORK = "(most work)"
_WORK_OF_AN_OPERATION = 1000  # Calling one takes as long as this many elements do.


class _Counting(PlainDispatchMode):
    def __init__(self, most: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._left = most

    def __torch_dispatch__(self, op: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        self._left -= _WORK_OF_AN_OPERATION
        self._left -= 0 if op.is_view else sum(each.numel() for each in tensors_of(result))
        if self._left < 0:
            raise NotImplementedError("the call is too much work")
        return result


def within_work(function: Function, most: int, /, *args: Any, **kwargs: Any) -> Any:
    """Call the function, unless its operations give more than `most` elements in all."""
    with _Counting(most):
        return function(*args, **kwargs)
