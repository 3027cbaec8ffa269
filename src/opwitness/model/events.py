"""What a search tells its listeners: progress, storage and reports."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from opwitness.model.finding import Finding, Pending
from opwitness.model.tally import Tally

# "allowed": it no longer fails, but only because of a contract.
WitnessState = Literal["fails", "passes", "allowed", "unsupported"]


@dataclass(frozen=True)
class Progress:
    seconds: float
    tallies: dict[str, Tally]  # They go on changing.
    # The failures that wait to be shrunk. It holds only until the next event.
    pending: Callable[[], list[Pending]] = list
    is_last: bool = False
    unexamined: int = 0  # At the end: symptoms that there was no time to confirm and shrink.


@dataclass(frozen=True)
class Found:
    """A new finding, or a better witness or another route for one with the same id."""

    finding: Finding
    seconds: float
    replaces: tuple[str, ...] = ()  # Ids of findings that turn out to be special cases of it.
    remembered_as: str | None = None  # Its id in history, if it comes from there.


@dataclass(frozen=True)
class Revisited:
    """An earlier run's witness has been tried again."""

    id: str
    state: WitnessState
    seconds: float


Event = Progress | Found | Revisited
