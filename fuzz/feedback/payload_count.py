"""How many payloads a structure gets: more while values reveal something, and else few."""

from collections.abc import Sequence

import msgspec

from opwitness.fuzz.generation.generate import PAYLOADS
from opwitness.model.problem import Symptom, Verdict

# One payload is ordinary. The others are hostile, since most wrong values give no warning.
FEWEST = 3
_GROWTH, _DECAY = 2.0, 0.9


class PayloadCount(msgspec.Struct):
    level: float = FEWEST + 1
    symptoms: set[Symptom] = set()  # Those that only a later payload has shown.

    def __int__(self) -> int:
        return round(self.level)

    def learn(self, verdicts: Sequence[Verdict], *, reached_code: bool) -> None:
        """Take a structure's verdicts. With `reached_code`, a later payload ran new code."""
        first, *later = verdicts
        if not later:
            return
        symptoms = {problem.symptom for verdict in later for problem in verdict.problems}
        if news := symptoms and symptoms - self.symptoms - {p.symptom for p in first.problems}:
            self.symptoms |= news
        factor = _GROWTH if news or reached_code else _DECAY
        self.level = min(max(self.level * factor, FEWEST), PAYLOADS)

    def absorb(self, other: "PayloadCount") -> None:
        self.level = other.level
        self.symptoms |= other.symptoms
