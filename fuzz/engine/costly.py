"""Gets a search past the defects that cost a new process or a wait each time that they are hit."""

import random
from collections.abc import Iterable

from opwitness.fuzz.corpus import pytorch_defects
from opwitness.fuzz.generation.features import features_of
from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.triage.candidate import Candidate
from opwitness.model.case import Case
from opwitness.model.kinds import kind_of
from opwitness.model.paths import path_of
from opwitness.model.problem import Symptom
from opwitness.model.routes import Features, Route, follows
from opwitness.model.signature import Signature
from opwitness.oracles.targets.target import Target

# A trigger may also fit calls that do not crash, so eager still runs some of them.
_SPARED_SHARE = 0.9


class CostlyDefects:
    """Says which structures would hit such a defect.

    One that would crash eager runs without it, if eager is not under test. Of those that would hit
    any other, most are passed over.
    """

    def __init__(self, target: Target, op: Op, found: Iterable[tuple[Signature, float]]) -> None:
        """`found` are the run's costly defects, each with the share of structures to pass over."""
        self._target, self._op = target, op
        self._crashing_eager: list[Route] = []
        self._shares: list[tuple[Route, float]] = []
        for signature, share in found:
            if self._may_spare_eager(signature.symptom):
                self.spare_eager(signature.routes)
            else:
                self._shares += [(route, share) for route in signature.routes if route]

    def _may_spare_eager(self, symptom: Symptom) -> bool:
        if not (path_of(symptom).is_baseline and kind_of(symptom).kills_process):
            return False
        # A kernel that calls ATen would only crash in eager's place.
        is_shared = self._target.capabilities.runs_on_torch
        return not (is_shared or self._target.tests(symptom.op, symptom.path))

    def known_routes(self, failure: Candidate) -> list[Route]:
        """If it is one of eager's known crashes, the routes to that. They need no shrinking."""
        if not self._may_spare_eager(failure.symptom):
            return []
        known = pytorch_defects.explaining(failure.occurrence)
        return [route for each in known for route in each.description.signature.routes]

    def spare_eager(self, routes: Iterable[Route]) -> None:
        self._crashing_eager += [
            each for each in routes if each and each not in self._crashing_eager
        ]

    def passes_over(self, case: Case, source: random.Random) -> bool:
        dice = source.random()
        routes = [route for route, share in self._shares if dice < share]
        return bool(routes) and _follows_any(routes, features_of(self._op, case))

    def spares_eager(self, case: Case, source: random.Random) -> bool:
        if source.random() >= _SPARED_SHARE or not self._crashing_eager:
            return False
        return _follows_any(self._crashing_eager, features_of(self._op, case, of_values=False))


def _follows_any(routes: Iterable[Route], features: Features) -> bool:
    return any(follows(route, features) for route in routes)
