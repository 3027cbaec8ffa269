"""A candidate: a failure that has not been confirmed and shrunk yet."""

from typing import NamedTuple

import msgspec

from opwitness.fuzz.generation.draw import Recording
from opwitness.fuzz.generation.features import features_of
from opwitness.fuzz.generation.op import Op
from opwitness.model.case import Args, Case
from opwitness.model.extent import Occurrence
from opwitness.model.problem import Problem, Symptom
from opwitness.model.routes import Features
from opwitness.model.signature import Signature


class Candidate(msgspec.Struct, frozen=True):
    """A case that failed, perhaps only because of what ran before it."""

    case: Case
    problem: Problem
    features: Features
    recording: Recording | None = None
    earlier: tuple[Args, ...] = ()  # Calls that its process had run, the latest last.
    record: Signature | None = None  # Set if it is the corpus's witness of this defect.
    # It passed when a defect with its trigger was recorded, so that record does not excuse it.
    is_regression: bool = False
    had_short_limit: bool = False  # It hung under the short limit that follows another hang.

    @classmethod
    def of(
        cls,
        op: Op,
        case: Case,
        problem: Problem,
        recording: Recording | None = None,
        earlier: tuple[Args, ...] = (),
    ) -> "Candidate":
        if problem.instead:
            case, recording = problem.instead, None
        return cls(case, problem, features_of(op, case), recording, earlier)

    @property
    def symptom(self) -> Symptom:
        return self.problem.symptom

    @property
    def occurrence(self) -> Occurrence:
        return Occurrence.of(self.problem, self.features)


class Recalled(NamedTuple):
    """The records of one op, path and kind, once they have been checked against the code."""

    witnesses: list[Candidate]  # Of those that still hold, each with its `record`.
    regressions: list[Candidate]  # Cases that have begun to fail since.
