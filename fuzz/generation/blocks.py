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
_WIDE_SHARE, _UNEVEN_SHARE, _ROW_SHARE = 0.5, 0.7, 0.75
_TRIES = 5


def draw_around_blocks(
    source: random.Random, op: Op, space: SearchSpace, results_of: Results, *, may_be_wide: bool
) -> tuple[list[Case], Draw] | None:
    """`None` if the op's generator gave no such case in a few tries."""
    assert space.launches
    seen = sorted(each for each in space.launches.blocks if each >= _LEAST_BLOCK)
    tiles = [each for each in seen if each <= _LARGEST_TILE]
    if may_be_wide and (not tiles or source.random() < _WIDE_SHARE):
        blocks = [_wide_block(source, seen)]
    elif tiles:
        blocks = source.choices(tiles, k=source.choice((1, 1, 2, 3)))
    else:
        return None
    is_uneven, wants_row = source.random() < _UNEVEN_SHARE, source.random() < _ROW_SHARE
    sizes = [_near(source, each, least=2 if is_uneven else 1) for each in blocks]
    for _ in range(_TRIES):
        if (draw := _with_sizes(source, op, space, results_of, sizes)) is None:
            continue
        cases = draw_batch(draw, op, space, results_of)
        largest = [each for each in cases[0].tensors.values() if each.numel == cases[0].largest]
        row = max((size for each in largest for size in each.shape[-1:]), default=0)
        reached = row if wants_row else cases[0].largest
        if reached >= min(sizes) and cases[0].largest <= _MOST_ELEMENTS:
            if is_uneven:
                cases = [_with_uneven_block(source, each, blocks[0]) for each in cases]
            return within_contract(op, space, equally_legal(op, cases, is_edited=True)), draw
    return None


def _wide_block(source: random.Random, seen: list[int]) -> int:
    """Mostly the widest so far, which may be the launcher's limit."""
    if not seen or source.random() < 0.4:
        return source.choice(_WIDE_BLOCKS)
    return min(seen[-1] if source.random() < 0.75 else source.choice(seen), _WIDE_BLOCKS[-1])


def _near(source: random.Random, block: int, least: int) -> int:
    """A size around a multiple of the block, which is at least the `least`."""
    times = max(source.choice((1, 1, 2, 2, 3) if block <= _LARGEST_TILE else (1, 1, 2)), least)
    return block * times + source.choice((-1, 0, 1, 1, 3, source.randint(1, block // 2)))


def _with_sizes(
    source: random.Random, op: Op, space: SearchSpace, results_of: Results, wanted: list[int]
) -> Draw | None:
    """A fresh draw in which some of the sizes are these, and the others are small."""
    first = RandomDraw(source, 1)
    first.emptiness = 0
    draw_batch(first, op, space, results_of)
    choices = Choices.of(first)
    positions = source.sample(choices.resizable, len(choices.resizable))
    sizes = wanted[: len(positions)]
    for _ in positions[len(sizes) :]:
        room = _MOST_ELEMENTS // math.prod(sizes)
        sizes.append(source.randint(1, max(min(room, _SMALL_SIZE), 1)))
    if not sizes or math.prod(sizes) > _MOST_ELEMENTS:
        return None
    for position, size in zip(positions, sizes, strict=True):
        choices = choices.with_size(position, size)
    draw = ReplayDraw(source, _PAYLOADS, choices)
    draw.emptiness, draw.is_large = 0, True
    return draw


def _with_uneven_block(source: random.Random, case: Case, block: int) -> Case:
    """One block of a long row unlike the rest, since what is carried between blocks must cope."""
    long = [
        tensor
        for tensor in case.tensors.values()
        if is_float(tensor.dtype) and max(tensor.shape, default=0) > block
        if tensor.numel and not tensor.spec.may_overlap
    ]
    if not long:
        return case
    tensor = long[0] if source.random() < 0.5 else source.choice(long)
    values = np.clip(np.nan_to_num(tensor.numbers()), -8, 8).reshape(tensor.shape)
    rows = np.moveaxis(values, int(np.argmax(tensor.shape)), -1)
    row = rows[tuple(source.randrange(size) for size in rows.shape[:-1])]
    part = row[:block] if source.random() < 0.7 else row[block:]
    part += source.choice((-np.inf, -np.inf, -100, 100))  # A mask, or another mean.
    changed = Tensor.laid_out(tensor.spec, values.reshape(-1))
    return case.with_calls(map_tensors(case.first_call, lambda _, t: changed if t is tensor else t))
