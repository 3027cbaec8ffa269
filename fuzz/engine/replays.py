"""Which of the witnesses in history a run replays, and when."""

import math
from collections import deque
from collections.abc import Iterable

from opwitness.model.finding import Remembered
from opwitness.model.problem import SymptomKey

# Of the jobs' time. More goes only to defects that blocked, since they decide the verdict.
_USUAL_SHARE, _BLOCKING_SHARE = 0.1, 0.5
_HASTENED_PER_FINDING = 8


class Replays:
    def __init__(self, remembered: Iterable[Remembered], job_seconds: float | None) -> None:
        """Open defects come first, and of those the ones that blocked."""
        order = sorted(remembered, key=lambda each: (not each.is_open, not each.was_blocking))
        self._waiting = deque(order)
        self._urgent: deque[Remembered] = deque()
        self._job_seconds = job_seconds or math.inf
        self.seconds = 0.0  # Spent so far.

    def take(self, *, is_late: bool) -> Remembered | None:
        if self._urgent:
            return self._urgent.popleft()
        if is_late or not self._waiting:
            return None
        is_blocking = self._waiting[0].is_open and self._waiting[0].was_blocking
        share = _BLOCKING_SHARE if is_blocking else _USUAL_SHARE
        return self._waiting.popleft() if self.seconds < share * self._job_seconds else None

    def hasten(self, key: SymptomKey) -> None:
        """Replay witnesses with this key next, since a new finding may be one under another id."""
        alike = [each for each in self._waiting if each.symptom.key == key]
        for each in alike[:_HASTENED_PER_FINDING]:
            self._waiting.remove(each)
            self._urgent.append(each)

    def drop_urgent(self) -> None:
        self._urgent.clear()
