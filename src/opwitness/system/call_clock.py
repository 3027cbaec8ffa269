"""Times a call in another process, from what `/proc` says of it."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

_SECONDS_BETWEEN_SIGNS = 0.5


class CallClock:
    """Counts the seconds that a process spends running or sleeping, but not waiting for a core."""

    def __init__(self, process: psutil.Process) -> None:
        self._process, self._started = process, time.monotonic()
        self._before = dict(self._threads())
        self._latest = dict(self._before)  # Also remembers the threads that have ended.
        self._signs: tuple[float, ...] = ()
        self._looked_at = self._last_sign = 0.0

    def seconds(self) -> float:
        self._latest.update(self._threads())
        ran = waited = 0.0
        for thread, (running, waiting) in self._latest.items():
            ran_before, waited_before = self._before.get(thread, (0.0, 0.0))
            ran += running - ran_before
            waited += waiting - waited_before
        wall = time.monotonic() - self._started
        # Many threads can wait at once, so their waits may add up to more than the wall time.
        return min(wall, max(wall - waited, ran))

    def last_sign_of_building(self, now: float) -> float:
        """The last time that it looked like a compiler: it read, grew, or had a busy child."""
        if not self._signs or now - self._looked_at >= _SECONDS_BETWEEN_SIGNS:
            megabytes = self._process.memory_info().rss >> 20
            signs = (self._bytes_read(), megabytes, self._seconds_of_children())
            if self._signs and signs != self._signs:
                self._last_sign = now
            self._signs, self._looked_at = signs, now
        return self._last_sign

    def _threads(self) -> Iterator[tuple[str, tuple[float, float]]]:
        """Each thread's seconds spent running, and waiting for a core, if Linux records them."""
        for thread in Path(f"/proc/{self._process.pid}/task").iterdir():
            with contextlib.suppress(OSError, ValueError):
                running, waiting, _ = map(int, (thread / "schedstat").read_text().split())
                yield thread.name, (running / 1e9, waiting / 1e9)

    def _bytes_read(self) -> int:
        try:
            return self._process.io_counters().read_chars
        except (AttributeError, psutil.AccessDenied):  # Linux may not count them, or may hide them.
            return 0

    def _seconds_of_children(self) -> float:
        total = 0.0
        for child in self._process.children(recursive=True):
            with contextlib.suppress(psutil.Error):  # It has ended since it was listed.
                times = child.cpu_times()
                total += times.user + times.system
        return total
