"""How long a call may take. A kernel that compiles looks just like one that hangs, for a while."""

import contextlib
from collections.abc import Iterator

from opwitness.system.call_clock import CallClock

# A call that exceeds its limit may be compiling, so it gets a grace period. That is a multiple of
# the limit, and at least a few seconds.
GRACE_FACTOR, LEAST_GRACE_SECONDS = 4, 5.0
# Each sign of a build restarts the grace period, up to this many periods in all.
_MOST_GRACES = 10

_denies_grace = False


@contextlib.contextmanager
def without_grace() -> Iterator[None]:
    """Inside the block, calls get no grace period. Use it where hangs are expected."""
    global _denies_grace
    outer, _denies_grace = _denies_grace, True
    try:
        yield
    finally:
        _denies_grace = outer


class TimeLimits:
    """Decides how long to wait for the calls of one sandbox."""

    def __init__(self, *, may_compile: bool) -> None:
        self._may_compile = may_compile
        self._longest = 0.0

    def note_finished(self, seconds: float) -> None:
        if self._may_compile and not _denies_grace:
            self._longest = max(self._longest, seconds)

    def adjusted(self, limit: float) -> float:
        """Without a grace period, add time for the warm-up that earlier calls needed."""
        return limit + 2 * self._longest if _denies_grace else limit

    def may_be_compiling(self, clock: CallClock, limit: float) -> bool:
        """Whether to go on waiting for a call that is past its limit."""
        if _denies_grace or not self._may_compile:
            return False
        now, grace = clock.seconds(), max(GRACE_FACTOR * limit, LEAST_GRACE_SECONDS)
        return now < min(clock.last_sign_of_building(now) + grace, _MOST_GRACES * grace)
