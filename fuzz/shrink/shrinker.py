"""The two ways of shrinking: edits to the case itself, and Hypothesis on its draws."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import msgspec
import numpy as np

from opwitness.fuzz.generation import hypothesis_bridge
from opwitness.fuzz.generation.draw import Draw
from opwitness.fuzz.generation.generate import draw_batch
from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.generation.strategies.payloads import FLOAT_RECIPES, Recipe
from opwitness.fuzz.shrink.feature_passes import FEATURE_PASSES, edit_tensors, with_distinct_values
from opwitness.fuzz.shrink.option_passes import OPTION_PASSES
from opwitness.fuzz.shrink.size_passes import SIZE_PASSES, fewer_elements
from opwitness.fuzz.shrink.value_passes import VALUE_PASSES
from opwitness.fuzz.triage.reproducer import Reproducer
from opwitness.model.case import Case
from opwitness.model.dtypes import is_float
from opwitness.model.search_space import SearchSpace
from opwitness.model.tensor import Tensor

Pass = Callable[[Op, Case], Iterator[Case]]

# The edits take a tenth of Hypothesis's time and usually reach a witness this small. What they
# cannot do is change several related arguments at once, which shrinking the draws does by design.
_PLAINLY_MINIMAL_ELEMENTS = 8
_PLAINLY_MINIMAL_FEATURES = 5
_EDITS_OF_A_NUMBER = 12
_HYPOTHESIS_DRAWS = 150

_MOST_ELEMENTS_TO_REDRAW = 64
_MOST_REDRAWS = 16
_PAYLOADS_PER_RECIPE = 3


class Recording(msgspec.Struct, frozen=True):
    """What it takes to draw a batch again."""

    choices: tuple[int, ...]
    seed: int
    n_payloads: int
    space: SearchSpace


def shrink(start: Callable[[], Reproducer], recording: Recording | None) -> Reproducer:
    edited = start()
    shrink_case(edited)
    _, features, elements, *_ = edited.sort_key
    is_small = features <= _PLAINLY_MINIMAL_FEATURES and elements <= _PLAINLY_MINIMAL_ELEMENTS
    if recording is None or is_small or edited.is_frugal or not edited.is_minimal:
        return edited
    redrawn = start()
    shrink_draws(redrawn, recording)
    shrink_case(redrawn)
    is_better = redrawn.is_minimal and redrawn.sort_key < edited.sort_key
    return redrawn if is_better else edited


def shrink_draws(reproducer: Reproducer, recording: Recording) -> None:
    """A smaller draw changes the payloads too, so every lane gets a chance to show the symptom."""
    draws = itertools.count()

    def generate(draw: Draw) -> list[Case]:
        if reproducer.exhausted or next(draws) >= _HYPOTHESIS_DRAWS:
            raise hypothesis_bridge.Stop
        return draw_batch(draw, reproducer.op, recording.space, reproducer.runner.results_of)

    def is_interesting(cases: list[Case]) -> bool:
        return reproducer.is_comparable(cases[0]) and reproducer.consider(cases)

    strategy = hypothesis_bridge.as_strategy(
        generate, n_payloads=recording.n_payloads, payload_seed=recording.seed
    )
    hypothesis_bridge.shrink(strategy, recording.choices, is_interesting)


def shrink_case(reproducer: Reproducer) -> None:
    """Edit until no single edit gives a simpler case with the symptom."""
    moves: Sequence[Pass] = (
        *FEATURE_PASSES,
        *SIZE_PASSES,
        *OPTION_PASSES,
        *VALUE_PASSES,
        _features_again,
    )
    if reproducer.case.plan.separate:
        moves = (_fewer_separate_calls, *(partial(_on_separate_calls, move) for move in moves))
    with np.errstate(all="ignore"):
        while sum(_exhaust(reproducer, move) for move in moves) or _try_other_payloads(reproducer):
            pass
    reproducer.is_minimal = not reproducer.exhausted


def _fewer_separate_calls(op: Op, case: Case) -> Iterator[Case]:
    calls = case.calls
    yield from (case.with_calls(*calls[:at], *calls[at + 1 :]) for at in range(len(calls) - 1))


def _on_separate_calls(move: Pass, op: Op, case: Case) -> Iterator[Case]:
    """The same edit to every call, which keeps what they have in common, and then to each alone."""
    singles = [Case(case.op, (args,)) for args in case.calls]
    for edits in zip(*(move(op, single) for single in singles), strict=False):
        yield case.with_calls(*(edit.first_call for edit in edits))
    for at, single in enumerate(singles):
        for edit in move(op, single):
            yield case.with_calls(*case.calls[:at], edit.first_call, *case.calls[at + 1 :])


def _features_again(op: Op, case: Case) -> Iterator[Case]:
    for move in FEATURE_PASSES:
        yield from map(with_distinct_values, move(op, case))


def _try_other_payloads(reproducer: Reproducer) -> bool:
    """Values that need four terms to go wrong may have relatives that need only three."""
    before, op = reproducer.sort_key, reproducer.op
    if reproducer.case.plan.huge:
        return False
    if reproducer.symptom.kind != "value" or reproducer.case.elements > _MOST_ELEMENTS_TO_REDRAW:
        return False
    reproducer.forget_attempts()
    edits = itertools.chain(
        *(move(op, reproducer.case) for move in (fewer_elements, *FEATURE_PASSES))
    )
    for candidate in itertools.islice(filter(reproducer.is_promising, edits), _MOST_REDRAWS):
        if reproducer.exhausted:
            break
        variants = [
            each for each in with_other_payloads(candidate) if reproducer.is_comparable(each)
        ]
        if variants and reproducer.consider(variants) and reproducer.sort_key < before:
            return True
    return False


def with_other_payloads(case: Case) -> list[Case]:
    labels = [label for label, tensor in case.tensors.items() if is_float(tensor.dtype)]
    rng = np.random.default_rng(0)
    return [
        edit_tensors(case, labels, partial(_refill, recipe, rng))
        for recipe in FLOAT_RECIPES * _PAYLOADS_PER_RECIPE
    ]


def _refill(recipe: Recipe, rng: np.random.Generator, tensor: Tensor) -> Tensor:
    return Tensor.laid_out(tensor.spec, recipe(rng, (1, tensor.numel), tensor.dtype))


def _exhaust(reproducer: Reproducer, move: Pass) -> int:
    """Apply one kind of edit for as long as it helps. Returns how often it did."""
    successes = start = 0
    while True:
        edits = itertools.islice(enumerate(move(reproducer.op, reproducer.case)), start, None)
        for at, edit in edits:
            if reproducer.exhausted:
                return 0
            candidate = reproducer.repaired(edit)
            if reproducer.is_promising(candidate) and reproducer.consider([candidate]):
                successes += 1
                # A number falls in many steps, and the numbers before it need not wait for each.
                start = max(at - _EDITS_OF_A_NUMBER, 0) if move in VALUE_PASSES else 0
                break
        else:
            return successes
