"""Indices into a table, and offsets that cut them into bags. Each gives one row per payload."""

import numpy as np

from opwitness.fuzz.generation.draw import Draw
from opwitness.fuzz.generation.strategies.payloads import below
from opwitness.model.dtypes import Array


def row_indices(draw: Draw, count: int, rows: int) -> Array:
    """Indices that lie anywhere in the table, only at its two ends, or all on one row."""
    size = (draw.n_payloads, count)
    style = draw.pick(("anywhere", "anywhere", "anywhere", "ends", "same"))
    if style == "ends":
        return below(draw.rng, size, 2) * (rows - 1)
    if style == "same":
        return np.repeat(below(draw.rng, (draw.n_payloads, 1), rows), count, axis=1)
    return below(draw.rng, size, rows)


def bag_offsets(draw: Draw, bags: int, count: int, *, include_last: bool) -> Array:
    """Where each bag starts: cut evenly or anywhere, or so that one bag takes everything."""
    size = (draw.n_payloads, bags + include_last)
    style = draw.pick(("even", "anywhere", "anywhere", "anywhere", "one bag"))
    if style == "even":
        offsets = np.tile(np.arange(size[1]) * count // max(bags, 1), (draw.n_payloads, 1))
    else:
        cuts = below(draw.rng, size, count + 1 if style == "anywhere" else 2)
        offsets = np.sort(cuts if style == "anywhere" else cuts * count, axis=1)
    short_last_offset = draw.chance(0.25)
    if include_last and not (short_last_offset and style != "even"):
        offsets[:, -1] = count
    offsets[:, :1] = 0
    return offsets


def fill_a_bag(draw: Draw, indices: Array, offsets: Array, row: int) -> Array:
    """Make every index of one bag equal to `row`."""
    n_payloads, count = indices.shape
    starts = np.concatenate([offsets, np.full((n_payloads, 1), count)], axis=1)
    bag = below(draw.rng, (n_payloads, 1), offsets.shape[1])
    start, end = (np.take_along_axis(starts, at, axis=1) for at in (bag, bag + 1))
    return np.where((np.arange(count) >= start) & (np.arange(count) < end), row, indices)


def cuts(draw: Draw, parts: int, total: int) -> Array:
    """The `parts + 1` offsets that divide all of `total` elements."""
    offsets = bag_offsets(draw, parts, total, include_last=True)
    offsets[:, -1] = total if parts else 0
    return offsets
