"""The shrinker: passes that edit the case itself, and Hypothesis on the choices that drew it."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, TypeVar

import numpy as np

from opwitness.fuzz.generation import hypothesis_bridge
from opwitness.fuzz.generation.derived import Pass, derived_calls
from opwitness.fuzz.generation.draw import Draw, Recording, Results
from opwitness.fuzz.generation.features import features_of
from opwitness.fuzz.generation.generate import draw_batch
from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.shrink.budget import ShrinkBudget
from opwitness.fuzz.shrink.edit_filter import EditFilter
from opwitness.fuzz.shrink.feature_passes import FEATURE_PASSES, with_distinct_values
from opwitness.fuzz.shrink.option_passes import OPTION_PASSES
from opwitness.fuzz.shrink.size_passes import SIZE_PASSES, fewer_elements, per_call
from opwitness.fuzz.shrink.sort_key import SortKey, sort_key
from opwitness.fuzz.shrink.value_passes import VALUE_PASSES, with_other_payloads
from opwitness.model.case import Args, Case

T = TypeVar("T")
# Given cases of one structure: one that fails, with anything that the caller wants kept with it.
Predicate = Callable[[Sequence[Case]], tuple[Case, T] | None]

# The passes take a tenth of Hypothesis's time, and usually reach a witness this small.
_SMALL_ELEMENTS, _SMALL_FEATURES = 8, 5
_EDITS_OF_A_NUMBER = 12
_HYPOTHESIS_DRAWS = 150
_MOST_ELEMENTS_TO_REDRAW, _MOST_REDRAWS = 64, 16


class Shrinker(Generic[T]):
    """Keeps the simplest case so far for which the predicate holds, and its `result`."""

    def __init__(
        self, op: Op, case: Case, result: T, predicate: Predicate[T], budget: ShrinkBudget
    ) -> None:
        self._op, self._predicate, self._budget = op, predicate, budget
        self._filter = EditFilter(op, case)
        self._tried: set[object] = set()
        self.case, self.result, self.key = case, result, self._key_of(case)
        self.is_minimal = False  # Set once no pass helps any more.

    @property
    def is_small(self) -> bool:
        _, features, elements, *_ = self.key
        return features <= _SMALL_FEATURES and elements <= _SMALL_ELEMENTS

    def shrink_case(self, *, redraws_payloads: bool = False) -> None:
        """Run the passes until none gives a simpler case."""
        passes: Sequence[Pass] = _PASSES
        for derived in derived_calls():
            passes = derived.adapt_passes(self.case, passes)
        with np.errstate(all="ignore"):
            while sum(map(self._exhaust, passes)) or (redraws_payloads and self._redraw_payloads()):
                pass
        self.is_minimal = not self._budget.exhausted

    def shrink_choices(self, recording: Recording, results_of: Results) -> None:
        """Have Hypothesis shrink the draws. Unlike a pass, it changes related arguments at once."""
        draws = itertools.count()

        def generate(draw: Draw) -> list[Case]:
            if self._budget.exhausted or next(draws) >= _HYPOTHESIS_DRAWS:
                raise hypothesis_bridge.Stop
            return draw_batch(draw, self._op, recording.space, results_of)

        # A smaller draw changes the values too, so every payload gets a chance to fail.
        strategy = hypothesis_bridge.as_strategy(
            generate, n_payloads=recording.n_payloads, payload_seed=recording.seed
        )
        hypothesis_bridge.shrink(
            strategy, recording.choices, lambda cases: self._allows(cases[0]) and self._try(cases)
        )

    def _exhaust(self, shrink_pass: Pass) -> int:
        """Apply one pass for as long as it helps. Returns how often it did."""
        successes = start = 0
        while True:
            edits = enumerate(shrink_pass(self._op, self.case))
            for at, edit in itertools.islice(edits, start, None):
                if self._budget.exhausted:
                    return 0
                if self._is_promising(case := self._filter.repaired(edit)) and self._try([case]):
                    successes += 1
                    # A number falls in many steps, so the pass resumes near it.
                    start = max(at - _EDITS_OF_A_NUMBER, 0) if shrink_pass in VALUE_PASSES else 0
                    break
            else:
                return successes

    def _redraw_payloads(self) -> bool:
        """Try simpler structures with fresh values, which may fail with fewer terms."""
        if self.case.elements > _MOST_ELEMENTS_TO_REDRAW:
            return False
        before = self.key
        self._tried.clear()
        edits = [each(self._op, self.case) for each in (fewer_elements, *FEATURE_PASSES)]
        for edit in itertools.islice(
            filter(self._is_promising, itertools.chain(*edits)), _MOST_REDRAWS
        ):
            if self._budget.exhausted:
                break
            cases = list(filter(self._allows, with_other_payloads(edit)))
            if cases and self._try(cases) and self.key < before:
                return True
        return False

    def _allows(self, case: Case) -> bool:
        return self._filter.allows(case) and self._budget.can_afford(case, self.case)

    def _is_promising(self, case: Case) -> bool:
        """Whether an edit gives a case that is worth running: new, allowed and simpler."""
        key = (case.plan, *(tuple(args.values()) for args in case.calls))
        if key in self._tried:
            return False
        self._tried.add(key)
        return case != self.case and self._allows(case) and self._key_of(case) < self.key

    def _try(self, cases: Sequence[Case]) -> bool:
        """Whether the predicate holds for one of the cases, which is kept if it is simpler."""
        if (found := self._predicate(cases)) and (key := self._key_of(found[0])) < self.key:
            (self.case, self.result), self.key = found, key
        return found is not None

    def _key_of(self, case: Case) -> SortKey:
        return sort_key(case, features_of(self._op, case))


def _features_again(op: Op, case: Case) -> Iterator[Case]:
    for shrink_pass in FEATURE_PASSES:
        yield from map(with_distinct_values, shrink_pass(op, case))


@per_call
def _ops_own(op: Op, args: Args) -> Iterator[Args]:
    return op.simpler_calls(args)


_PASSES = (_ops_own, *FEATURE_PASSES, *SIZE_PASSES, *OPTION_PASSES, *VALUE_PASSES, _features_again)
