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
from opwitness.model.routes import RULE, Route, aspect_of, follows
from opwitness.model.signature import Signature
from opwitness.oracles.targets.target import Target


class CostlyDefects:
    """An illegal call that would crash eager still goes to the kernel, which must refuse it.

    Of the structures that would hit any other such defect, most are passed over.
    """

    def __init__(self, target: Target, op: Op, found: Iterable[tuple[Signature, float]]) -> None:
        """`found` are the run's costly defects, each with the share of structures to pass over."""
        self._target, self._op = target, op
        self._crashing_eager: list[Route] = []
        self._learned: list[Route] = []
        self._shares: list[tuple[Route, float]] = []
        for signature, share in found:
            for route in filter(None, signature.routes):
                if self._may_spare_eager(signature.symptom) and _is_illegal(route):
                    self._crashing_eager.append(route)
                else:
                    self._shares.append((route, share))

    def _may_spare_eager(self, symptom: Symptom) -> bool:
        if not (path_of(symptom).is_baseline and kind_of(symptom).kills_process):
            return False
        # A kernel that calls ATen would only crash in eager's place.
        is_shared = self._target.capabilities.runs_on_torch
        return not (is_shared or self._target.tests(symptom.op, symptom.path))

    def learn(self, failure: Candidate) -> None:
        """Recognize one of PyTorch's known crashes, with no need to shrink it first."""
        if self._may_spare_eager(failure.symptom):
            for defect in pytorch_defects.explaining(failure.occurrence):
                self._learned += filter(_is_illegal, defect.description.signature.routes)

    def take_stock(self) -> None:
        """Act on what was learned so far. Calls at fixed points keep a run seeded."""
        for route in self._learned:
            if route not in self._crashing_eager:
                self._crashing_eager.append(route)
        self._learned = []

    def passes_over(self, case: Case, source: random.Random) -> bool:
        dice = source.random()
        return self._follows_any(case, [route for route, share in self._shares if dice < share])

    def would_crash_eager(self, case: Case) -> bool:
        is_in_doubt = self._crashing_eager and all(self._op.spec.broken_rules(case))
        return bool(is_in_doubt) and self._follows_any(case, self._crashing_eager)

    def _follows_any(self, case: Case, routes: list[Route]) -> bool:
        features = features_of(self._op, case) if routes else {}
        return any(follows(route, features) for route in routes)


def _is_illegal(route: Route) -> bool:
    return RULE in map(aspect_of, route)
