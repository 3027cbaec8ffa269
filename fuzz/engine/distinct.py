"""Counts distinct structures in bounded memory."""

from collections.abc import Collection

import numpy as np

_EXACT_UP_TO = 1 << 15


class DistinctCounter:
    """A count that is exact up to 32,768. Past that it is estimated, to within about 0.6%."""

    def __init__(self) -> None:
        self._smallest = np.empty(0, np.uint64)

    def add(self, hashes: Collection[int]) -> None:
        new = np.fromiter(hashes, np.uint64, len(hashes))
        self._smallest = np.union1d(self._smallest, new)[:_EXACT_UP_TO]

    def __len__(self) -> int:
        if len(self._smallest) < _EXACT_UP_TO:
            return len(self._smallest)
        return (_EXACT_UP_TO - 1) * 2**64 // int(self._smallest[-1])
