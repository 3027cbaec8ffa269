"""What the search of one op has learned. In a timed run it passes from chunk to chunk."""

from collections.abc import Iterable

import msgspec

from opwitness.fuzz.feedback.bulky import BulkyShare
from opwitness.fuzz.feedback.pairings import Pairings
from opwitness.fuzz.feedback.payload_count import PayloadCount
from opwitness.fuzz.generation.choices import Choices
from opwitness.model.launches import Launches
from opwitness.model.routes import Route
from opwitness.model.trace import Edge

POOL_SIZE = 96  # Each pool keeps this many of its latest entries.
MOST_PENDING = 400


class FeedbackState(msgspec.Struct):
    edges: set[Edge] = set()
    comparisons: set[tuple[int, ...]] = set()  # Those that have been seen, met or aimed at.
    pairs: int = 0  # A bit for the hash of each pair of features.
    support: float = 1.0  # The share of recent fresh, legal structures that the target ran.
    integers: set[int] = set()  # Constants in the kernel.
    reals: dict[int, float] = {}  # Float constants in the kernel, by their site.
    by_code: list[Choices] = []  # Each reached new code, or met a constant.
    by_features: list[Choices] = []  # Each showed a new pair of features.
    pending: list[Choices] = []  # To be run as they are, from the end.
    pairings: Pairings = msgspec.field(default_factory=Pairings)
    payloads: PayloadCount = msgspec.field(default_factory=PayloadCount)
    bulky: BulkyShare = msgspec.field(default_factory=BulkyShare)
    crashing_eager: list[Route] = []  # The routes to those of its known crashes that were seen.
    illegal_turn: int = 0  # Whose turn it is among the op's rules.
    unchecked_turns: set[int] = set()  # Those of rules that the kernel was seen not to check.
    launches: Launches | None = None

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
        self.pairings.absorb(other.pairings)
        self.payloads.absorb(other.payloads)
        self.bulky, self.illegal_turn = msgspec.structs.replace(other.bulky), other.illegal_turn
        self.crashing_eager += [r for r in other.crashing_eager if r not in self.crashing_eager]
        self.unchecked_turns |= other.unchecked_turns
        self.note_launches(other.launches)
        self.integers |= other.integers
        self.reals |= other.reals
        self.by_code = _latest(POOL_SIZE, self.by_code, other.by_code)
        self.by_features = _latest(POOL_SIZE, self.by_features, other.by_features)
        self.pending = (self.pending + other.pending)[-MOST_PENDING:]

    def note_launches(self, launches: Launches | None) -> None:
        if launches and launches.blocks | launches.offered:
            self.launches = (self.launches or Launches()) | launches

    def stored(self) -> str:
        """The choices, as text for a later run. Coverage is left out, since the code may change."""
        saved = _latest(2 * POOL_SIZE, self.pending, self.by_features, self.by_code)
        return msgspec.json.encode(saved).decode() if saved else ""

    @classmethod
    def from_stored(cls, text: str) -> "FeedbackState":
        try:
            saved = msgspec.json.decode(text, type=list[Choices])
        except msgspec.DecodeError:
            saved = []  # They are only hints.
        return cls(pending=[each for each in saved if not len(each.steps) % 24])


def _latest(most: int, *pools: Iterable[Choices]) -> list[Choices]:
    return list(dict.fromkeys(choices for pool in pools for choices in pool))[-most:]
