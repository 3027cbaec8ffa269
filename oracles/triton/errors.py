"""What ends an interpreted program early.

These are not `Exception`s, since Triton's front end turns each of those into a compilation error.
"""

from typing import Literal

from opwitness.model.dtypes import Array
from opwitness.model.outcome import SourceLine


class Divergence(BaseException):
    """Programs that ran in step need different paths. Those with equal `labels` need the same."""

    def __init__(self, labels: Array) -> None:
        self.labels = labels


class Obstacle(BaseException):
    """The interpreter cannot run the launch. The argument says what, as in "inline assembly"."""


class Fault(BaseException):
    """A defect that the checks have seen in a kernel."""

    def __init__(
        self,
        status: Literal["memory", "race", "hang", "rejected"],
        message: str,
        function: str,
        lines: tuple[SourceLine, ...],
    ) -> None:
        self.status, self.message, self.function, self.lines = status, message, function, lines
        self.site = lines[0].place

    def __str__(self) -> str:
        return f"{self.message} ({self.function}, {self.lines[0].place})"
