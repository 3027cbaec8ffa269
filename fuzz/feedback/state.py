"""What the search of one op has learned. In a timed run it passes from chunk to chunk."""

from collections.abc import Iterable

import msgspec

from opwitness.fuzz.generation.choices import Choices
from opwitness.model.trace import Edge

POOL_SIZE = 96  # In each pool, the latest.
MOST_PENDING = 400


class FeedbackState(msgspec.Struct):
    edges: set[Edge] = set()
    comparisons: set[tuple[int, ...]] = set()  # Those that have been seen, met or aimed at.
    pairs: int = 0  # A bit for the hash of each pair of features.
    support: float = 1.0  # The share of recent fresh, legal structures that the target ran.
    integers: set[int] = set()  # Constants in the kernel.
    reals: dict[int, float] = {}  # Likewise, by their place.
    by_code: list[Choices] = []  # Each reached new code, or met a constant.
    by_features: list[Choices] = []
    pending: list[Choices] = []  # To be run as they are, from the end.

    def lend(self) -> "FeedbackState":
        """A copy for one chunk, which takes over what is pending."""
        copy = FeedbackState(pending=self.pending)
        self.pending = []
        copy.absorb(self)
        return copy

    def absorb(self, other: "FeedbackState") -> None:
        self.edges |= other.edges
        self.comparisons |= other.comparisons
        self.pairs |= other.pairs
        self.support = other.support
        self.integers |= other.integers
        self.reals |= other.reals
        self.by_code = _latest(POOL_SIZE, self.by_code, other.by_code)
        self.by_features = _latest(POOL_SIZE, self.by_features, other.by_features)
        self.pending = (self.pending + other.pending)[-MOST_PENDING:]

    def stored(self) -> str:
        """For another night. The code may differ then, so the genomes must earn a place anew."""
        saved_choices = _latest(2 * POOL_SIZE, self.pending, self.by_features, self.by_code)
        return msgspec.json.encode(saved_choices).decode() if saved_choices else ""

    @classmethod
    def from_stored(cls, text: str) -> "FeedbackState":
        try:
            saved_choices = msgspec.json.decode(text, type=list[Choices])
        except msgspec.DecodeError:
            saved_choices = []  # They are only hints.
        return cls(pending=[each for each in saved_choices if not len(each.steps) % 24])


def _latest(most: int, *pools: Iterable[Choices]) -> list[Choices]:
    return list(dict.fromkeys(choices for pool in pools for choices in pool))[-most:]
