"""What the search of one op has learned. In a timed run it passes from chunk to chunk."""

from collections.abc import Iterable

import msgspec

from opwitness.fuzz.guidance.genome import Genome
from opwitness.model.trace import Edge

MOST_GENOMES = 96  # In each pool, the latest.
MOST_PENDING = 400


class Knowledge(msgspec.Struct):
    edges: set[Edge] = set()
    comparisons: set[tuple[int, ...]] = set()  # Those that have been seen, met or aimed at.
    pairs: int = 0  # A bit for the hash of each pair of features.
    support: float = 1.0  # The share of recent fresh, legal structures that the target ran.
    integers: set[int] = set()  # Constants in the kernel.
    reals: dict[int, float] = {}  # Likewise, by their place.
    by_code: list[Genome] = []  # Each reached new code, or met a constant.
    by_features: list[Genome] = []
    pending: list[Genome] = []  # To be run as they are, from the end.

    def lend(self) -> "Knowledge":
        """A copy for one chunk, which takes over what is pending."""
        copy = Knowledge(pending=self.pending)
        self.pending = []
        copy.absorb(self)
        return copy

    def absorb(self, other: "Knowledge") -> None:
        self.edges |= other.edges
        self.comparisons |= other.comparisons
        self.pairs |= other.pairs
        self.support = other.support
        self.integers |= other.integers
        self.reals |= other.reals
        self.by_code = _latest(MOST_GENOMES, self.by_code, other.by_code)
        self.by_features = _latest(MOST_GENOMES, self.by_features, other.by_features)
        self.pending = (self.pending + other.pending)[-MOST_PENDING:]

    def stored(self) -> str:
        """For another night. The code may differ then, so the genomes must earn a place anew."""
        genomes = _latest(2 * MOST_GENOMES, self.pending, self.by_features, self.by_code)
        return msgspec.json.encode(genomes).decode() if genomes else ""

    @classmethod
    def from_stored(cls, text: str) -> "Knowledge":
        try:
            genomes = msgspec.json.decode(text, type=list[Genome])
        except msgspec.DecodeError:
            genomes = []  # They are only hints.
        return cls(pending=[each for each in genomes if not len(each.steps) % 24])


def _latest(most: int, *pools: Iterable[Genome]) -> list[Genome]:
    return list(dict.fromkeys(genome for pool in pools for genome in pool))[-most:]
