"""What a search tells its listeners: progress, storage and reports."""

from dataclasses import dataclass

from opwitness.model.finding import Finding
from opwitness.model.tally import Tally


@dataclass(frozen=True)
class Progress:
    seconds: float
    tallies: dict[str, Tally]
    unexamined: int = 0  # At the end: symptoms that there was no time to confirm and shrink.


@dataclass(frozen=True)
class Found:
    """A new finding, or a better witness or another route for one with the same id."""

    finding: Finding
    seconds: float
    replaces: tuple[str, ...] = ()  # Ids of findings that turn out to be special cases of it.


@dataclass(frozen=True)
class Revisited:
    """An earlier run's witness has been tried again."""

    id: str
    still_fails: bool
    seconds: float


Event = Progress | Found | Revisited
