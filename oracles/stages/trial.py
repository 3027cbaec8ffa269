"""One case, while its verdict is being put together."""

from dataclasses import dataclass, field

from opwitness.model.case import Case
from opwitness.model.problem import Problem, Verdict
from opwitness.oracles.observation import Judge
from opwitness.oracles.planning.allocation import Specs


@dataclass(slots=True)
class Trial:
    case: Case
    judges: list[Judge]  # One for each call.
    seconds: float  # Its time limit on each path.
    at_bounds: Specs = ()  # Fake's outputs for the inputs' upper bounds, if the plan gives any.
    problems: list[Problem] = field(default_factory=list)
    answered: bool = False  # The code under test was run.
    compared: bool = False
    unjudged: str | None = None  # Why no wrong value could have been caught.
    unsupported: bool = False
    is_spared: bool = False  # It ran, but another payload had already shown the structure wrong.
    trace: bytes = b""
    planned: Specs = ()

    @property
    def has_consulted_float64(self) -> bool:
        return any(judge.has_consulted_float64 for judge in self.judges)

    def verdict(self) -> Verdict:
        verdict = Verdict(
            compared=self.compared, unsupported=self.unsupported, is_spared=self.is_spared
        )
        verdict.trace, verdict.answer = self.trace, self.judges[0].eager
        verdict.planned = self.planned
        verdict.unjudged = self.unjudged if self.compared else None
        for judge in self.judges:
            if judge.rule:
                verdict.rule, verdict.compared = judge.rule.name, False
                verdict.rule_checked = self.answered and not self.unsupported
                verdict.is_outside_contract = not judge.rule.enforced
                verdict.fake_accepts_invalid = judge.rule.enforced and judge.fake.ok
                break
        if self.problems:
            distinct = {problem.symptom: problem for problem in reversed(self.problems)}
            verdict.problems = tuple(reversed(distinct.values()))
        return verdict
