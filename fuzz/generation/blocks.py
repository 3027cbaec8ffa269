"""Cases with sizes around the blocks that a kernel was launched with, and rows wider than those."""

import math
import random

import numpy as np

from opwitness.fuzz.generation.choices import Choices, ReplayDraw
from opwitness.fuzz.generation.draw import Draw, RandomDraw, Results
from opwitness.fuzz.generation.generate import draw_batch, equally_legal, within_contract
from opwitness.fuzz.generation.op import Op
from opwitness.model.case import Case, map_tensors
from opwitness.model.dtypes import is_float
from opwitness.model.search_space import SearchSpace
from opwitness.model.tensor import Tensor

_LEAST_BLOCK, _LARGEST_TILE = 4, 256  # Only sizes up to a tile's are made long together.
# A launcher fits its block to the row, up to a limit that is among these.
_WIDE_BLOCKS = (1 << 10, 1 << 11, 1 << 12, 1 << 13, 1 << 14, 1 << 15, 1 << 16)
_MOST_ELEMENTS, _SMALL_SIZE, _PAYLOADS = 1 << 19, 3, 2
_WIDE_SHARE, _UNEVEN_SHARE = 0.3, 0.6
_TRIES = 4


def draw_around_blocks(
    source: random.Random, op: Op, space: SearchSpace, results_of: Results, *, may_be_wide: bool
) -> tuple[list[Case], Draw] | None:
    assert space.launches
    blocks = sorted(each for each in space.launches.blocks if each >= _LEAST_BLOCK)
    tiles = [each for each in blocks if each <= _LARGEST_TILE]
    for _ in range(_TRIES):
        draw: Draw = RandomDraw(source, _PAYLOADS)
        draw.emptiness = 0
        draw_batch(draw, op, space, results_of)
        choices = Choices.of(draw)
        if not (positions := choices.resizable):
            continue
        if may_be_wide and (not tiles or source.random() < _WIDE_SHARE):
            lengths = [_wide_block(source, blocks)]
        elif tiles:
            lengths = source.choices(tiles, k=min(source.choice((1, 1, 2, 3)), len(positions)))
        else:
            return None
        sizes = dict(zip(source.sample(positions, len(lengths)), lengths, strict=True))
        sizes = {position: _near(source, block) for position, block in sizes.items()}
        room = _MOST_ELEMENTS // math.prod(sizes.values())
        for position in positions:
            if position not in sizes:
                size = choices.sizes[position]
                sizes[position] = size = max(min(size, room, source.randint(1, _SMALL_SIZE)), 1)
                room //= size
            choices = choices.with_size(position, sizes[position])
        if not room:
            continue
        draw = ReplayDraw(source, _PAYLOADS, choices)
        draw.emptiness, draw.is_large = 0, True
        cases = draw_batch(draw, op, space, results_of)
        if min(lengths) < cases[0].largest + 2 and cases[0].largest <= _MOST_ELEMENTS:
            uneven = [_with_uneven_blocks(source, each, lengths[0]) for each in cases]
            return within_contract(op, space, equally_legal(op, uneven, is_edited=True)), draw
    return None


def _wide_block(source: random.Random, blocks: list[int]) -> int:
    """Mostly the widest so far, which may be the launcher's limit."""
    if not blocks or source.random() < 0.4:
        return source.choice(_WIDE_BLOCKS)
    return min(blocks[-1] if source.random() < 0.6 else source.choice(blocks), _WIDE_BLOCKS[-1])


def _near(source: random.Random, block: int) -> int:
    past = source.choice((-1, 0, 1, 1, 3, source.randint(1, block)))
    return block * source.choice((1, 1, 2, 2, 3) if block < _WIDE_BLOCKS[-1] else (1, 1, 2)) + past


def _with_uneven_blocks(source: random.Random, case: Case, block: int) -> Case:
    """One block of a long row unlike the rest, since what is carried between them must cope."""
    long = {
        label: tensor
        for label, tensor in case.tensors.items()
        if is_float(tensor.dtype) and max(tensor.shape, default=0) > block
        if tensor.numel and not tensor.spec.may_overlap
    }
    if not long or source.random() >= _UNEVEN_SHARE:
        return case
    label = source.choice(list(long))
    tensor = long[label]
    values = np.clip(np.nan_to_num(tensor.numbers()), -8, 8).reshape(tensor.shape)
    rows = np.moveaxis(values, int(np.argmax(tensor.shape)), 0)
    part = rows[:block] if source.random() < 0.7 else rows[block:]
    part += source.choice((-np.inf, -np.inf, -100, 100))
    changed = Tensor.laid_out(tensor.spec, values.reshape(-1))
    return case.with_calls(
        *(map_tensors(a, lambda k, t: changed if t is tensor else t) for a in case.calls)
    )
