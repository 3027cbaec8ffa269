"""Cases past the sizes at which ATen turns to threads and to blocked algorithms."""

import math
import random

from msgspec.structs import replace

from opwitness.fuzz.generation.choices import Choices, ReplayDraw
from opwitness.fuzz.generation.draw import Draw, RandomDraw, Results
from opwitness.fuzz.generation.generate import draw_legal_call
from opwitness.fuzz.generation.op import Op
from opwitness.model.case import Case
from opwitness.model.limits import THREADED_ELEMENTS
from opwitness.model.search_space import SearchSpace

_MOST_ELEMENTS = 8 * THREADED_ELEMENTS
_MOST_STEPS = 16
_MOST_STARTS = 4


def draw_large(
    source: random.Random, op: Op, space: SearchSpace, results_of: Results
) -> tuple[Case, Draw] | None:
    """A large call. It grows one size at a time, since only a run tells how the result grows."""
    space = replace(space, symbolic=False, meta=False, far="never")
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
            others = (n for at, n in enumerate(choices.sizes) if at in chosen and at != position)
            # A size that a kernel's limits replace never shows in the case, but is still drawn.
            if draw.supported.limits and size * math.prod(others) > _MOST_ELEMENTS:
                break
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
