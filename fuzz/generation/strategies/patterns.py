"""Recipes for hostile values with a structure along each row. They take any numeric dtype."""

from functools import cache

import numpy as np
from numpy.random import Generator

from opwitness.model.dtypes import DTYPES, Array, float_limits, is_float

_TAIL = 3  # A vector loop leaves at least this many elements to its scalar tail, at some length.


@cache
def _extremes(dtype: str) -> Array:
    """The ends of the dtype's range. For a float, also where only a sum of squares overflows."""
    if not is_float(dtype):
        limits = np.iinfo(DTYPES[dtype].numpy)
        return np.array([limits.max, limits.min or limits.max])
    largest = float_limits(dtype).largest
    sizes = np.array([largest, largest / 3, largest / 70, np.sqrt(largest) * 0.7])
    return np.concatenate([sizes, -sizes])


def _one_of(rng: Generator, options: Array) -> Array:
    return np.asarray(options[int(rng.random() * len(options))])


def _ordinary(rng: Generator, size: tuple[int, int], dtype: str) -> Array:
    if is_float(dtype):
        return rng.standard_normal(size)
    return (rng.random(size) * 9).astype(np.int64) - (0 if dtype == "uint8" else 4)


def extreme_run(rng: Generator, size: tuple[int, int], dtype: str) -> Array:
    """One sign throughout, at an extreme or just inside it. It overflows a narrow accumulator."""
    extreme = _one_of(rng, _extremes(dtype))
    if rng.random() < 0.5:
        return np.full(size, extreme)
    if is_float(dtype):
        return np.asarray(extreme * (1 - rng.random(size) / 4))
    return np.asarray(extreme - np.sign(extreme) * (rng.random(size) * 4).astype(np.int64))


def large_mean(rng: Generator, size: tuple[int, int], dtype: str) -> Array:
    """A slight spread, far from 0 on either side. A variance cancels, and `exp` leaves range."""
    sign = 1 if dtype == "uint8" or rng.random() < 0.55 else -1
    if not is_float(dtype):
        bits = np.iinfo(DTYPES[dtype].numpy).max.bit_length() - 1
        return sign * int(2 ** rng.uniform(bits / 3, bits)) + _ordinary(rng, size, dtype)
    # The spread must still show beside the mean.
    most = max(-np.log10(float_limits(dtype).eps) - 1.5, 2.5)
    return np.asarray(sign * 10.0 ** rng.uniform(1, most) + _ordinary(rng, size, dtype))


def masked(rng: Generator, size: tuple[int, int], dtype: str) -> Array:
    """Each row starts, or else ends, with a run of the lowest value, as attention masks do."""
    lowest = _extremes(dtype).min() if dtype != "uint8" else 0
    if is_float(dtype) and rng.random() < 0.75:
        lowest = -np.inf
    rows, width = size
    lengths = np.ceil(rng.random((rows, 1)) ** 0.5 * max(width - 1, 1))
    lengths[rng.random(rows) < 0.08] = width
    places = np.arange(width) if rng.random() < 0.75 else np.arange(width)[::-1]
    return np.where(places < lengths, lowest, _ordinary(rng, size, dtype))


def ties(rng: Generator, size: tuple[int, int], dtype: str) -> Array:
    """Two or three values, so that the largest and the smallest of a row both repeat."""
    levels = _ordinary(rng, (1, 3), dtype)[0]
    if is_float(dtype) and rng.random() < 0.25:
        levels = np.array([0.0, -0.0, levels[0]])
    return np.asarray(levels[(rng.random(size) * rng.uniform(1.5, 3)).astype(np.int64)])


def lone_outlier(rng: Generator, size: tuple[int, int], dtype: str) -> Array:
    """Ordinary rows with one outlier each, mostly among the last few elements."""
    values, (rows, width) = _ordinary(rng, size, dtype), size
    outliers = _extremes(dtype)
    if is_float(dtype):
        outliers = np.array([np.nan, np.nan, np.inf, -np.inf, 200, -200, 3e4, outliers[3]])
    reach = width if rng.random() < 0.3 else min(width, _TAIL)
    places = width - 1 - (rng.random(rows) ** (1 if reach == width else 2) * reach).astype(np.int64)
    # In short rows, an outlier in each would leave hardly any ordinary result.
    chosen = np.flatnonzero(rng.random(rows) < max(width / 8, 1.5 / rows))
    values[chosen, places[chosen]] = _one_of(rng, outliers)
    return values


def ramp(rng: Generator, size: tuple[int, int], dtype: str) -> Array:
    """Rows that rise or fall, so that a running maximum changes at every step or never."""
    values = np.sort(_ordinary(rng, size, dtype) * (30 if rng.random() < 0.5 else 1))
    return values if rng.random() < 0.6 else values[:, ::-1]
