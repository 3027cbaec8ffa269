"""What the gate made of one case file."""

from dataclasses import dataclass, field
from pathlib import Path

from opwitness.model.expectation import Expectation
from opwitness.model.problem import Problem


@dataclass
class CaseResult:
    path: Path
    op: str = ""
    failures: list[Problem] = field(default_factory=list)  # Blocking, and not recorded.
    known: list[Problem] = field(default_factory=list)
    excuses: list[Expectation] = field(default_factory=list)  # The record of each known problem.
    expired: list[Expectation] = field(default_factory=list)  # Records that excuse no longer.
    # Records of a failure's kind that hold only for another target, version or CPU.
    elsewhere: list[Expectation] = field(default_factory=list)
    fixed: list[Expectation] = field(default_factory=list)  # Recorded, and gone.
    skipped: str = ""
    error: str = ""

    @property
    def status(self) -> str:
        statuses = {
            "unreadable": self.error,
            "failed": self.failures,
            "skipped": self.skipped,
            "fixed": self.fixed,
            "known": self.known,
        }
        return next((status for status, holds in statuses.items() if holds), "passed")
