"""Cases past the sizes at which ATen turns to threads and to blocked algorithms, or past 2^31."""

import random

from msgspec.structs import replace

from opwitness.fuzz.draw import Draw, RandomDraw, Results
from opwitness.fuzz.generate import draw_legal_call
from opwitness.fuzz.guidance.genome import Genome, GenomeDraw
from opwitness.fuzz.op import Op
from opwitness.model.case import Case, Huge, tensors_in
from opwitness.model.huge import can_grow, can_shift
from opwitness.model.limits import THREADED_ELEMENTS
from opwitness.model.scope import Scope
from opwitness.oracles.semantics import contiguous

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


def draw_huge(source: random.Random, op: Op, scope: Scope, results_of: Results) -> Case | None:
    """Guesses which tensors share their rows. Eager rejects a wrong guess before it costs much."""
    if (case := draw_legal_call(RandomDraw(source, 1), op, scope, results_of)) is None:
        return None
    case = case.with_calls(contiguous(case.calls[0]))
    tensors = dict(tensors_in(case.calls[0]))
    if not (labels := [label for label, tensor in tensors.items() if can_grow(tensor)]):
        return None
    first = source.choice(labels)
    alike = [k for k in labels if k != first and tensors[k].shape[0] == tensors[first].shape[0]]
    padded = (first, *source.sample(alike, source.randint(0, len(alike))))
    indices = [k for k, tensor in tensors.items() if k not in padded and can_shift(tensor)]
    return case.with_plan(huge=Huge(padded, source.choice([None, *indices])))
