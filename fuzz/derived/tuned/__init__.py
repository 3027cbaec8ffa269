"""Tuned calls: any call, with another of the configurations that an autotuner could choose."""

from collections.abc import Iterator

from msgspec.structs import replace

from opwitness.fuzz.generation.derived import DerivedCall
from opwitness.fuzz.generation.draw import Draw
from opwitness.model.case import Case
from opwitness.model.launches import Launches, config_in_words
from opwitness.model.search_space import SearchSpace

_FEATURE = "call.config"
_SHARE = 0.8


class TunedCalls(DerivedCall):
    name = "tuned"

    def vary(self, draw: Draw, cases: list[Case]) -> list[Case]:
        offered = sorted(draw.space.launches.offered) if draw.space.launches else []
        if not offered or not draw.chance(_SHARE):
            return cases
        kernels = dict(offered)
        config = tuple(draw.pick([each for each in offered if each[0] == name]) for name in kernels)
        return [case.with_plan(config=config) for case in cases]

    def features(self, case: Case) -> dict[str, str]:
        return {_FEATURE: "other"} if case.plan.config else {}

    def phrase(self, feature: str, case: Case) -> str | None:
        return config_in_words(case.plan.config) if feature == _FEATURE else None

    def simplify(self, case: Case) -> Iterator[Case]:
        if config := case.plan.config:
            yield case.with_plan(config=())
        for left_out in config if len(config) > 1 else ():
            yield case.with_plan(config=tuple(each for each in config if each != left_out))

    def complexity(self, case: Case) -> int:
        return len(case.plan.config)

    def space_around(self, witness: Case, space: SearchSpace) -> SearchSpace:
        config = witness.plan.config
        return replace(space, launches=Launches(offered=frozenset(config))) if config else space


DERIVED_CALL = TunedCalls()
