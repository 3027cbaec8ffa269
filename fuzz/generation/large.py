"""Cases past the sizes at which ATen turns to threads and to blocked algorithms, or past 2^31."""

import random

from msgspec.structs import replace

from opwitness.fuzz.generation.choices import Choices, ReplayDraw
from opwitness.fuzz.generation.draw import Draw, RandomDraw, Results
from opwitness.fuzz.generation.generate import draw_legal_call
from opwitness.fuzz.generation.op import Op
from opwitness.model.case import Case, Huge
from opwitness.model.huge import can_grow, can_shift
from opwitness.model.limits import THREADED_ELEMENTS
from opwitness.model.search_space import SearchSpace
from opwitness.oracles.numerics.reference_calls import contiguous

_MOST_ELEMENTS = 8 * THREADED_ELEMENTS
_MOST_STEPS = 16
_MOST_STARTS = 4


def draw_large(
    source: random.Random, op: Op, space: SearchSpace, results_of: Results
) -> tuple[Case, Draw] | None:
    """Grows one size at a time, since only a run tells how an op's result grows with it."""
    space = replace(space, symbolic=False, meta=False, far=False)
    for _ in range(_MOST_STARTS):
        draw: Draw = RandomDraw(source, 1)
        draw.emptiness = 0
        draw_legal_call(draw, op, space, results_of)
        positions = Choices.of(draw).resizable
        chosen = source.sample(positions, min(source.randint(1, 3), len(positions)))
        for _ in range(_MOST_STEPS if chosen else 0):
            choices, position = Choices.of(draw), source.choice(chosen)
            if position not in choices.resizable:
                break
            size = choices.sizes[position] * source.randint(3, 6) + source.randint(0, 3)
            draw = ReplayDraw(source, 1, choices.with_size(position, size))
            draw.emptiness, draw.is_large = 0, True
            if (case := draw_legal_call(draw, op, space, results_of)) is None:
                break
            inputs = [tensor.spec.span for tensor in case.tensors.values()]
            if max(inputs, default=0) > _MOST_ELEMENTS:
                break
            outputs = [spec.numel for spec in results_of(op.spec, case.first_call)]
            if not outputs or max(outputs) > _MOST_ELEMENTS:
                break
            if max(case.largest, *outputs) > THREADED_ELEMENTS:
                return case, draw
    return None


def draw_huge(
    source: random.Random, op: Op, space: SearchSpace, results_of: Results
) -> Case | None:
    """Guesses which tensors share their rows. Eager rejects a wrong guess before it costs much."""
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
    return case.with_plan(huge=Huge(padded, source.choice([None, *indices])))
