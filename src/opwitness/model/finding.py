"""A defect, with the witness that shows it."""

import msgspec

from opwitness.model.case import Case
from opwitness.model.contract import Contract
from opwitness.model.expectation import Expectation, Showing
from opwitness.model.extent import Occurrence
from opwitness.model.outcome import Outcome
from opwitness.model.priority import UNRATED, Priority, is_at_least
from opwitness.model.problem import Problem, Symptom
from opwitness.model.routes import Features
from opwitness.model.schema import Schema
from opwitness.model.signature import Signature


class Worst(msgspec.Struct, frozen=True):
    """A failure of the same defect that errs far more than the witness, or matters more."""

    case: Case
    problem: Problem

    @property
    def detail(self) -> str:
        """What is wrong with it, in the element that errs most."""
        if (element := self.problem.furthest) is None:
            return self.problem.detail
        return f"{element.name} is {element.got}; expected {element.expected}"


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
    in_reference: bool = False  # The defect is in a reference that the user wrote.
    worst: Worst | None = None
    priority: Priority = UNRATED
    causes: tuple[str, ...] = ()  # The keys that it shares with the others of its group.
    contract: Contract | None = None  # The one that its code was held to.
    offer: Contract | None = None  # What would settle it, if it is by design.

    @property
    def blocking(self) -> bool:
        return self.under_test and not self.known

    @property
    def occurrence(self) -> Occurrence:
        return Occurrence.of(self.problem, self.features)

    @property
    def description(self) -> "Description | None":
        """What shrinking and surveying found out; `None` if they did not finish."""
        is_complete = self.shrunk and (self.signature.extent or not self.under_test)
        if not (is_complete and (shows := self.shows[0].shows)):
            return None
        details = self.trigger, self.diagnosis, self.reads_stray_memory, self.rate, self.priority
        return Description(self.signature, shows, *details)

    @property
    def records(self) -> tuple[Expectation, ...]:
        """What a corpus keeps with the witness."""
        first, *others = self.shows
        return msgspec.structs.replace(first, trigger=self.signature.extent), *others

    def as_given(self, case: Case) -> "Finding":
        """The finding with a user's own case in place of the witness that it shrank to."""
        return msgspec.structs.replace(self, case=case, problem=self.first_seen or self.problem)

    def with_failure(self, failure: Worst, priority: Priority) -> "Finding":
        """The finding, raised to the priority of another failure of its defect."""
        if is_at_least(self.priority.level, priority.level):
            return self
        # No offer was tried on this failure, and a gross one on ordinary values rules it out.
        error = failure.problem.error
        is_gross = priority.level == "high" and error is not None and error.is_gross
        offer = None if is_gross and not (self.offer and self.offer.accumulate) else self.offer
        return msgspec.structs.replace(self, priority=priority, worst=failure, offer=offer)

    def absorbs(self, other: "Finding") -> bool:
        """Whether `other` is this defect again, perhaps with conditions that it does not need."""
        return self.known == other.known and self.signature.absorbs(
            other.signature, other.occurrence
        )


class Description(msgspec.Struct, frozen=True):
    """What shrinking and surveying found out about a witness, kept so as not to repeat that."""

    signature: Signature
    shows: Showing
    trigger: str
    diagnosis: tuple[str, ...] = ()
    reads_stray_memory: bool = False
    rate: float = 1.0
    priority: Priority | None = None


class Pending(msgspec.Struct, frozen=True):
    """A failure that has no finding yet, as a run's folder keeps it."""

    case_file: str
    problem: Problem


class Remembered(msgspec.Struct, frozen=True):
    """The witness of an earlier run's finding."""

    id: str
    symptom: Symptom
    case_file: str
    is_open: bool = True
    was_blocking: bool = True
    description: Description | None = None
