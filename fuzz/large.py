"""Cases past the sizes at which ATen turns to threads and to blocked algorithms."""

import random

from msgspec.structs import replace

from opwitness.fuzz.draw import Draw, RandomDraw, Results
from opwitness.fuzz.generate import draw_legal_call
from opwitness.fuzz.guidance.genome import Genome, GenomeDraw
from opwitness.fuzz.op import Op
from opwitness.model.case import Case, tensors_in
from opwitness.model.limits import THREADED_ELEMENTS
from opwitness.model.scope import Scope

_MOST_ELEMENTS = 8 * THREADED_ELEMENTS
_MOST_STEPS = 16
_MOST_STARTS = 4


def draw_large(
    source: random.Random, op: Op, scope: Scope, results_of: Results
) -> tuple[Case, Draw] | None:
    """Grows one size at a time, since only a run tells how an op's result grows with it."""
    scope = replace(scope, symbolic=False, meta=False, far=False)
    for _ in range(_MOST_STARTS):
        draw: Draw = RandomDraw(source, 1)
        draw.emptiness = 0
        draw_legal_call(draw, op, scope, results_of)
        positions = Genome.of(draw).resizable
        chosen = source.sample(positions, min(source.randint(1, 3), len(positions)))
        for _ in range(_MOST_STEPS if chosen else 0):
            genome, position = Genome.of(draw), source.choice(chosen)
            if position not in genome.resizable:
                break
            size = genome.sizes[position] * source.randint(3, 6) + source.randint(0, 3)
            draw = GenomeDraw(source, 1, genome.with_size(position, size))
            draw.emptiness, draw.is_large = 0, True
            if (case := draw_legal_call(draw, op, scope, results_of)) is None:
                break
            inputs = [tensor.spec.span for _, tensor in tensors_in(case.calls[0])]
            if max(inputs, default=0) > _MOST_ELEMENTS:
                break
            outputs = [spec.numel for spec in results_of(op.semantics, case.calls[0])]
            if not outputs or max(outputs) > _MOST_ELEMENTS:
                break
            if max(case.largest, *outputs) > THREADED_ELEMENTS:
                return case, draw
    return None
