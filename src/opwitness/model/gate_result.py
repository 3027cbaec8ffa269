"""What the gate made of one case file."""

from dataclasses import dataclass, field
from pathlib import Path

from opwitness.model.expectation import Expectation
from opwitness.model.priority import Priority
from opwitness.model.problem import Problem


@dataclass
class CaseResult:
    path: Path
    op: str = ""
    failures: list[Problem] = field(default_factory=list)  # Blocking, and not recorded.
    # Under `--fail-on`: the highest priority of the failures, and those that it lets pass.
    priority: Priority | None = None
    tolerated: list[Problem] = field(default_factory=list)
    is_flaky: bool = False  # They did not show on every run.
    others: list[Problem] = field(default_factory=list)  # Not recorded, and not under test.
    known: list[Problem] = field(default_factory=list)
    has_known_defect: bool = False  # One of those is in the code under test.
    excuses: list[Expectation] = field(default_factory=list)  # The record of each known problem.
    expired: list[Expectation] = field(default_factory=list)  # Records that excuse no longer.
    # Records of a failure's kind that hold only for another target, version or CPU.
    elsewhere: list[Expectation] = field(default_factory=list)
    # Records of a failure's kind that are of another defect, each with the difference.
    unlike: list[tuple[Expectation, str]] = field(default_factory=list)
    fixed: list[Expectation] = field(default_factory=list)  # Recorded, and gone.
    # What the case comes to if it shows no defect: a verdict and its reason.
    conclusion: tuple[str, str] = ("not-judged", "")
    skipped: str = ""  # Why it was not run.
    is_dropped: bool = False  # It was not run, though the target once ran it.
    remark: str = ""
    error: str = ""

    @property
    def status(self) -> str:
        statuses = {
            "unreadable": self.error,
            "failed": self.failures or self.is_dropped,
            "tolerated": self.tolerated,
            "skipped": self.skipped,
            "fixed": self.fixed,
            "known": self.known,
        }
        return next((status for status, holds in statuses.items() if holds), "passed")

    def fails(self, *, strict: bool) -> bool:
        return self.status == "failed" or (strict and self.status in ("skipped", "fixed"))
