"""How many payloads a structure gets: more while values reveal something, and else few."""

import random
from collections.abc import Sequence

import msgspec

from opwitness.fuzz.generation.generate import PAYLOADS
from opwitness.model.problem import Symptom, Verdict

# The first payload is ordinary and the others hostile. Some of those are always drawn, since a
# wrong value gives no warning: half a payload for each structure, and more where rows are wide
# enough for a run, a masked prefix or a vector loop's tail.
_FEWEST, _FEWEST_IF_WIDE = 1.5, 4
_AT_FIRST = 4.0
_GROWTH, _DECAY = 1.6, 0.96


def payloads_at(level: float, source: random.Random) -> tuple[int, int]:
    """The number of payloads for the next structure: if its rows are narrow, and if wide."""
    return int(level + source.random()), max(round(level), _FEWEST_IF_WIDE)


class PayloadCount(msgspec.Struct):
    level: float = _AT_FIRST
    symptoms: set[Symptom] = set()  # Those that only a later payload has shown.

    def learn(self, verdicts: Sequence[Verdict], *, reached_code: bool) -> None:
        """Take a structure's verdicts. With `reached_code`, a later payload ran new code."""
        first, *later = verdicts
        if not later:
            return
        symptoms = {problem.symptom for verdict in later for problem in verdict.problems}
        if news := symptoms and symptoms - self.symptoms - {p.symptom for p in first.problems}:
            self.symptoms |= news
        factor = _GROWTH if news or reached_code else _DECAY
        self.level = min(max(self.level * factor, _FEWEST), PAYLOADS)

    def absorb(self, other: "PayloadCount") -> None:
        self.level = other.level
        self.symptoms |= other.symptoms
