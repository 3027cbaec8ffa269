"""How many runs each step of the engine may spend. Costly executors and calls ask for fewer."""

import math
import sys
from dataclasses import dataclass


@dataclass(frozen=True)
class Effort:
    # Confirming a failure.
    most_tries: int = sys.maxsize
    flaky_tries: int = 20  # In the gate, for a case that has both failed and passed.
    replays: tuple[int, int] = (4, 20)  # Of any witness, and of one that has passed once.

    # Shrinking and describing it.
    programs: int | None = None  # The compilations that one shrink may cause.
    slow_runs: int | None = None  # The runs of over half a second that one shrink may make.
    samples: bool = True  # Whether to run many other cases: redraws, surveys and audits.
    explains: bool = True  # Whether to rerun the witness for a diagnosis, dtypes and evidence.

    # Sharing out a run's time.
    draws_per_structure: int = 1  # Of these, only the most novel is run.
    pays_per_payload: bool = True  # If so, a slow op gets fewer payloads for each structure.
    skipped_share: float = 0.0  # Of the structures that have a known kernel defect's trigger.
    patience: int = 4  # After this many shrinks that bring nothing new, failures are only sampled.
    shrinking_ratio: float = math.inf  # The most time for shrinking, per second of searching.
    # The share of time for defects outside the code under test: at first, and in the long run.
    share_elsewhere: tuple[float, float] = (1 / 14, 1 / 20)


FULL = Effort()
SPARING = Effort(most_tries=2, flaky_tries=1, replays=(2, 6), samples=False)
