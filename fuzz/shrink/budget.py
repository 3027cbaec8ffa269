"""What one shrink may spend."""

import math
import time
from collections.abc import Callable

from opwitness.model.case import Case
from opwitness.model.effort import FULL, Effort

_MOST_RUNS = 4000
_SLOW_SECONDS = 0.5


class ShrinkBudget:
    """Counts a shrink's runs and compilations. `program_of` is the executor's."""

    def __init__(
        self,
        deadline: float | None = None,
        effort: Effort = FULL,
        program_of: Callable[[Case], str] = lambda _: "",
    ) -> None:
        self._deadline, self._effort, self._program_of = deadline or math.inf, effort, program_of
        self._runs = self._slow_runs = 0
        self._programs: set[str] = set()

    @property
    def exhausted(self) -> bool:
        return time.time() > self._deadline or self._runs >= _MOST_RUNS

    def can_afford(self, case: Case, best: Case) -> bool:
        """Whether to run a case. With no compilations left, it must use the best case's program."""
        if self._slow_runs >= (self._effort.slow_runs or math.inf):
            return False
        has_programs_left = len(self._programs) < (self._effort.programs or math.inf)
        return has_programs_left or self._program_of(case) == self._program_of(best)

    def charge(self, case: Case, seconds: float) -> None:
        self._runs += 1
        self._slow_runs += seconds > _SLOW_SECONDS
        if program := self._program_of(case):
            self._programs.add(program)

    def renew(self, share: float) -> None:
        """Make this share of the compilations available again."""
        kept = int((self._effort.programs or 0) * (1 - share))
        self._programs = set(list(self._programs)[:kept])
