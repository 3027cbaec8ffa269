"""Tells, inside a sandbox, when its calls have kept so much memory that it should be replaced."""

import ctypes
import gc
import pickle
import time
from pathlib import Path

_SECONDS_BETWEEN_LOOKS = 0.02
_STEP = 32 << 20
# A table or a compiler that is loaded once is no leak, so growth counts from its first step on.
# Each pair is a number of further steps, and the bytes that they must add up to.
_TOO_MUCH = ((3, 256 << 20), (1, 1 << 30))


class GrowthWatch:
    def __init__(self) -> None:
        self._next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS
        self._steps = [_private_bytes()]  # At the start, and after each step of growth.
        self._measure_at = self._steps[0] + _STEP

    def leaked(self, *in_use: object) -> int:
        """Between calls: the bytes kept if they are too many, or else 0. `in_use` is not kept."""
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
    """Resident memory, less the pages of libraries, which come in as their code first runs."""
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
