"""What a child prints, kept in bounded memory."""

import ctypes
import os
from collections.abc import Sequence

_HEAD_BYTES = _TAIL_BYTES = 16_384
_MOST_BYTES = 1 << 20
_LONGEST_LINE = 1024
_FALLOC_PUNCH_HOLE = 3  # With FALLOC_FL_KEEP_SIZE, which it requires.

_fallocate = ctypes.CDLL(None).fallocate
_fallocate.argtypes = [ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_int64]


class ChildLog:
    """Keeps the end of the log, and the start of the last report in it, however long that is.

    A report starts with a line that holds one of `headings`.
    """

    def __init__(self, headings: Sequence[bytes]) -> None:
        self.descriptor = os.memfd_create("log")
        self._headings = headings
        self._kept_from = 0
        self._head, self._head_at = b"", 0

    def trim(self) -> None:
        """Free all but the tail. The file keeps its size, since the child may be writing to it."""
        if self._size() - self._kept_from > _MOST_BYTES:
            self._kept_from = self._find_head() - _TAIL_BYTES
            _fallocate(self.descriptor, _FALLOC_PUNCH_HOLE, 0, self._kept_from)

    def forget(self) -> None:
        """Drop the log if it has grown large. Call this only while the child is idle."""
        if self._size() > _MOST_BYTES:
            os.ftruncate(self.descriptor, 0)
            os.lseek(self.descriptor, 0, os.SEEK_SET)
            self._kept_from, self._head, self._head_at = 0, b"", 0

    def excerpt(self) -> str:
        tail_at = max(self._find_head() - _TAIL_BYTES, 0)
        tail = os.pread(self.descriptor, _TAIL_BYTES, tail_at)
        head = self._head[: max(tail_at - self._head_at, 0)]
        if head and self._head_at + len(head) < tail_at:
            head = head.rpartition(b"\n")[0] + b"\n[...]\n"
            tail = tail.partition(b"\n")[2] or tail
        return (head + tail).decode(errors="replace")

    def close(self) -> None:
        os.close(self.descriptor)

    def _size(self) -> int:
        return os.fstat(self.descriptor).st_size

    def _find_head(self) -> int:
        """Save the start of the last report, and return how much of the log was searched."""
        size = self._size()
        for start in range(self._kept_from, size, _MOST_BYTES):
            text = os.pread(self.descriptor, _MOST_BYTES + _LONGEST_LINE, start)
            if (found := max(map(text.rfind, self._headings))) >= 0:
                earliest = max(found - _LONGEST_LINE, 0)
                self._head_at = start + max(text.rfind(b"\n", earliest, found), earliest)
                self._head = os.pread(self.descriptor, _HEAD_BYTES, self._head_at)
        return size
