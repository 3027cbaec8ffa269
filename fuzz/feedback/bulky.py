"""Keeps structures that are far larger than an op's usual ones to a share of the search's time."""

import math

import msgspec

_SHARE = 0.12
SHARE_WITH_BLOCKS = 0.4  # For a kernel in which a long row takes another path than a short one.
_HEAD_START = 0.1  # The seconds that they may take before anything else has run.
_LEAST_ELEMENTS, _TIMES_THE_USUAL = 300, 6
_WEIGHT_OF_THE_LATEST = 0.1
# A repeatable run cannot read the clock, and so reckons with these.
_SECONDS_PER_STRUCTURE, _SECONDS_PER_ELEMENT = 2e-3, 2e-6


class BulkyShare(msgspec.Struct):
    """One convolution of a few thousand elements takes as long as a hundred usual ones."""

    allowance: float = _HEAD_START  # The seconds that bulky structures may still take.
    usual_size: float | None = None  # A running mean of the logarithm of the elements.
    share: float = _SHARE

    def is_bulky(self, elements: int) -> bool:
        """Whether a structure that has just been drawn is. It counts towards what is usual."""
        size = math.log(elements + 1)
        usual = size if self.usual_size is None else self.usual_size
        self.usual_size = usual + (size - usual) * _WEIGHT_OF_THE_LATEST
        return elements > max(_LEAST_ELEMENTS, _TIMES_THE_USUAL * math.exp(usual))

    @property
    def has_room(self) -> bool:
        return self.allowance > 0

    def count(self, seconds: float, *, is_bulky: bool) -> None:
        self.allowance += -seconds if is_bulky else seconds * self.share / (1 - self.share)


def reckoned_seconds(elements: int) -> float:
    return _SECONDS_PER_STRUCTURE + elements * _SECONDS_PER_ELEMENT
