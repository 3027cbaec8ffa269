"""A defect, with the witness that shows it."""

import msgspec

from opwitness.model.case import Case
from opwitness.model.expectation import Expectation
from opwitness.model.outcome import Outcome
from opwitness.model.problem import Problem, Symptom
from opwitness.model.schema import Schema
from opwitness.model.signature import Features, Signature


class Finding(msgspec.Struct, frozen=True):
    signature: Signature
    case: Case
    schema: Schema
    problem: Problem
    trigger: str  # In words: "needs int64 indices with int32 offsets".
    features: Features
    first_seen: Problem | None = None  # What the case showed before it was shrunk.
    # This defect, and then whatever else is wrong with the witness on any path.
    shows: tuple[Expectation, ...] = ()
    is_illegal: bool = False
    diagnosis: tuple[str, ...] = ()
    reads_stray_memory: bool = False  # What it does depends on bytes that it was not given.
    rate: float = 1.0  # The share of fresh processes in which the witness shows it.
    outcomes: dict[str, Outcome] = {}  # What each path gave for the call that shows it.
    reachable: bool | None = None  # From an exported model, if that was asked.
    shrunk: bool = True
    known: bool = False
    under_test: bool = True  # False for PyTorch's own defects when the target is a kernel.

    @property
    def blocking(self) -> bool:
        return self.under_test and not self.known

    def as_given(self, case: Case) -> "Finding":
        """The finding with a user's own case in place of the witness that it shrank to."""
        return msgspec.structs.replace(self, case=case, problem=self.first_seen or self.problem)

    def absorbs(self, other: "Finding") -> bool:
        """Whether `other` is this defect again, perhaps with conditions that it does not need."""
        return self.signature.absorbs(other.signature, other.features)


class Remembered(msgspec.Struct, frozen=True):
    """The witness of an earlier run's finding."""

    id: str
    symptom: Symptom
    case: Case
