"""A time at which this process stops waiting for the calls that it has asked for."""

import contextlib
import time
from collections.abc import Iterator

_deadline: float | None = None


class OutOfTime(BaseException):
    """Raised at the deadline. It is no `Exception`, so Hypothesis lets it through."""


@contextlib.contextmanager
def interrupting_at(deadline: float | None) -> Iterator[None]:
    """Inside the block, `check` raises `OutOfTime` once `time.time()` is past the deadline."""
    global _deadline
    outer, _deadline = _deadline, deadline
    try:
        yield
    finally:
        _deadline = outer


def check() -> None:
    if has_passed():
        raise OutOfTime


def has_passed() -> bool:
    return _deadline is not None and time.time() > _deadline


def postpone(seconds: float) -> None:
    """Move the current block's deadline to this many seconds from now."""
    global _deadline
    _deadline = time.time() + seconds
