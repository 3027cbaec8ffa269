"""Detects, from inside a sandbox, that its calls have leaked enough for it to be replaced."""

import ctypes
import gc
import pickle
import time
from pathlib import Path

_SECONDS_BETWEEN_LOOKS = 0.02
_STEP = 32 << 20
# Loading a table or a compiler once is not a leak, so the first step of growth does not count.
# Each pair is a number of further steps, and the total bytes that make them a leak.
_TOO_MUCH = ((3, 256 << 20), (1, 1 << 30))


class GrowthWatch:
    def __init__(self) -> None:
        self._next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS
        self._steps = [_private_bytes()]  # At the start, and after each step of growth.
        self._measure_at = self._steps[0] + _STEP

    def leaked(self, *in_use: object) -> int:
        """The bytes leaked so far if that is too many, or else 0. `in_use` does not count."""
        if (now := time.monotonic()) < self._next_look:
            return 0
        self._next_look = now + _SECONDS_BETWEEN_LOOKS
        if _private_bytes() < self._measure_at:
            return 0
        ours = len(pickle.dumps(in_use, pickle.HIGHEST_PROTOCOL))
        _release_freed_memory()
        held = _private_bytes()
        self._measure_at = held + _STEP
        if held - ours < self._steps[-1] + _STEP:
            return 0
        self._steps.append(held - ours)
        start, first, *later = self._steps
        if any(len(later) >= count and later[-1] - first >= size for count, size in _TOO_MUCH):
            return later[-1] - start
        return 0


def _private_bytes() -> int:
    """Resident memory without libraries' pages, which load as their code first runs."""
    lines = Path("/proc/self/status").read_bytes().splitlines()
    wanted = (b"RssAnon:", b"RssShmem:")
    return sum(int(line.split()[1]) << 10 for line in lines if line.startswith(wanted))


def _release_freed_memory() -> None:
    gc.collect()
    process = ctypes.CDLL(None)
    if purge := getattr(process, "__sanitizer_purge_allocator", None):
        purge()
    else:
        process.malloc_trim(0)
