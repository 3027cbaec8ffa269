"""A chunk: a seeded share of one op's cases, which is the unit of work of a search."""

import msgspec

from opwitness.fuzz.feedback.state import FeedbackState
from opwitness.fuzz.triage.candidate import Candidate
from opwitness.model.signature import Signature
from opwitness.model.tally import Tally


class Chunk(msgspec.Struct, frozen=True):
    op: str
    seed: int
    number: int
    cases: int
    deadline: float | None = None
    # Only in a run that need not be repeatable: the found defects that cost a process or a wait,
    # each with the share of their structures to pass over.
    costly: tuple[tuple[Signature, float], ...] = ()
    is_first: bool = False  # Of its op, in this run.
    # Only in a run that need not be repeatable: the features of its op's cases so far.
    seen: frozenset[tuple[str, str]] = frozenset()
    feedback: FeedbackState | None = None  # Likewise.
    stops_early: bool = False  # After the first round in which a kernel fails.
    seconds_per_call: float | None = None  # The op's pace so far, in a run with a deadline.
    spare_seconds: float = 0.0  # From its own deadline to the search's.


class ChunkResult(msgspec.Struct):
    tally: Tally = msgspec.field(default_factory=lambda: Tally(chunks=1))
    structures: set[int] = set()
    candidates: list[Candidate] = []
    features: set[tuple[str, str]] = set()
    feedback: FeedbackState = msgspec.field(default_factory=FeedbackState)
    seconds_per_call: float | None = None  # For the op's next chunk.
