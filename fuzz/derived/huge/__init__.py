"""Huge calls: a call that has passed, rerun with its inputs grown past 2^31 elements."""

import math
import random
from functools import partial

from opwitness.fuzz.derived.huge import settings
from opwitness.fuzz.derived.huge.growing import can_grow, can_shift
from opwitness.fuzz.generation.derived import DerivedCall
from opwitness.fuzz.generation.draw import RandomDraw, Results
from opwitness.fuzz.generation.generate import draw_legal_call
from opwitness.fuzz.generation.op import Op
from opwitness.model.case import Case
from opwitness.model.routes import PRESENT
from opwitness.model.search_space import SearchSpace
from opwitness.oracles.numerics.reference_calls import contiguous

_FEATURE = "call.huge"
# Most calls of an op such as a convolution do too much for each element to finish when grown.
_CHEAP_SHARE, _DRAWS_FOR_A_CHEAP_ONE = 0.7, 40


def _draw(source: random.Random, op: Op, space: SearchSpace, results_of: Results) -> Case | None:
    """Draw a call, and guess which tensors share their rows. A wrong guess costs little."""
    if (case := draw_legal_call(RandomDraw(source, 1), op, space, results_of)) is None:
        return None
    case = case.with_calls(contiguous(case.first_call))
    tensors = case.tensors
    if not (labels := [label for label, tensor in tensors.items() if can_grow(tensor)]):
        return None
    first = source.choice(labels)
    alike = [k for k in labels if k != first and tensors[k].shape[0] == tensors[first].shape[0]]
    padded = (first, *source.sample(alike, source.randint(0, len(alike))))
    indices = [k for k, tensor in tensors.items() if k not in padded and can_shift(tensor)]
    return case.with_plan(derived=(settings.Huge(padded, source.choice([None, *indices])),))


def _work(op: Op, results_of: Results, case: Case) -> float:
    """A guess at the steps for each element that grows: every result meets what does not grow."""
    (huge,) = case.plan.derived
    assert isinstance(huge, settings.Huge)
    if not (results := sum(spec.numel for spec in results_of(op.spec, case.first_call))):
        return math.inf
    sizes = {label: tensor.numel for label, tensor in case.tensors.items()}
    grown = max(results, *(sizes.pop(label) for label in huge.padded))
    return results * max([1, *sizes.values()]) / grown


class HugeCalls(DerivedCall):
    name = settings.Huge.key
    decode = staticmethod(settings.decode)
    needs_any_size = runs_alone = True

    def draw_on_request(
        self, source: random.Random, op: Op, space: SearchSpace, results_of: Results
    ) -> Case | None:
        if source.random() >= _CHEAP_SHARE:
            return _draw(source, op, space, results_of)
        drawn = (_draw(source, op, space, results_of) for _ in range(_DRAWS_FOR_A_CHEAP_ONE))
        return min(filter(None, drawn), key=partial(_work, op, results_of), default=None)

    def features(self, case: Case) -> dict[str, str]:
        return {_FEATURE: PRESENT} if settings.Huge in map(type, case.plan.derived) else {}

    def phrase(self, feature: str, case: Case) -> str | None:
        return "a tensor of more than 2^31 elements" if feature == _FEATURE else None


DERIVED_CALL = HugeCalls()
