"""Surveys that wait while a timed run shrinks other new symptoms, so that all are told sooner."""

from collections import deque
from typing import NamedTuple

from opwitness.fuzz.triage.candidate import Candidate
from opwitness.model.finding import Finding

# A survey takes about as long as the shrinking before it. The margin is wide, since a finding
# that is left without one makes a looser record.
_MARGIN = 3


class Unsurveyed(NamedTuple):
    candidate: Candidate
    finding: Finding
    seconds: float  # That its shrinking took.


class WaitingSurveys:
    def __init__(self, jobs: int) -> None:
        self._jobs = jobs
        self._waiting: deque[Unsurveyed] = deque()

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def add(self, unsurveyed: Unsurveyed) -> None:
        self._waiting.append(unsurveyed)

    def take(self) -> Unsurveyed:
        return self._waiting.popleft()

    def can_wait(self, seconds_left: float) -> bool:
        return seconds_left > _MARGIN * sum(each.seconds for each in self._waiting) / self._jobs
