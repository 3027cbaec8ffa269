"""Tables of how many defects each tool has found by when."""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence

from benchmarks.speed.release import OURS
from benchmarks.speed.session import print_table

Times = list[list[float]]  # For each seed, the seconds to each defect; infinite if it was missed.


def times_of(seconds: Iterable[float | None]) -> list[float]:
    return [math.inf if each is None else each for each in seconds]


def found_by(times: Times, moment: float) -> float:
    return statistics.mean(sum(each <= moment for each in row) for row in times)


def time_to(times: Times, count: float) -> float:
    """When the mean over the seeds reaches a count."""
    moments = (each for row in times for each in row if math.isfinite(each))
    return min((each for each in moments if found_by(times, each) >= count), default=math.inf)


def print_race(heading: str, race: Mapping[str, Times], moments: Sequence[float]) -> None:
    """Each tool's shares, and how long opwitness takes to match its final count."""
    rows = []
    for tool, times in race.items():
        count, total = found_by(times, moments[-1]), len(times[0])
        shares = [f"{found_by(times, moment) / total:.0%}" for moment in moments]
        own, ours = time_to(times, count), time_to(race[OURS], count)
        rows.append((tool, *shares, f"{count:.1f} of {total}", f"{own:.2f} s", f"{ours:.2f} s"))
    columns = (f"{moment} s" for moment in moments)
    print_table((heading, *columns, "final count", "reached at", "opwitness has it at"), rows)
