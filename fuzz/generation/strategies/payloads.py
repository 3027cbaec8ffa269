"""Recipes for a tensor's values. A recipe is drawn; its elements come from the seed."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from opwitness.fuzz.generation.draw import Draw
from opwitness.model.dtypes import COMPLEX_PARTS, DTYPES, Array, cast, float_limits

Recipe = Callable[[Generator, tuple[int, int], str], Array]


def choose(rng: Generator, size: tuple[int, ...], options: Array) -> Array:
    chosen: Array = options[below(rng, size, len(options))]
    return chosen


def below(rng: Generator, size: tuple[int, ...], limit: int | Array) -> Array:
    """Integers from 0 up to `limit`, which is left out. Quicker than `rng.integers`."""
    return (rng.random(size) * limit).astype(np.int64)


def _small_integers(rng: Generator, size: tuple[int, int], dtype: str) -> Array:
    return np.asarray(below(rng, size, 9) - (0 if dtype == "uint8" else 4))


def _ones(rng: Generator, size: tuple[int, int], dtype: str) -> Array:
    return np.ones(size, np.int64)


def _normal(rng: Generator, size: tuple[int, int], dtype: str) -> Array:
    return rng.standard_normal(size)


def _halves(rng: Generator, size: tuple[int, int], dtype: str) -> Array:
    return np.asarray((below(rng, size, 11) - 5) / 2)


def _one_sign(rng: Generator, size: tuple[int, int], dtype: str) -> Array:
    return (rng.random(size) + 0.01) * rng.uniform(-8, 8, (size[0], 1))


def _large_mean(rng: Generator, size: tuple[int, int], dtype: str) -> Array:
    return 10.0 ** rng.uniform(1, 4, (size[0], 1)) + rng.standard_normal(size)


def _sparse(rng: Generator, size: tuple[int, int], dtype: str) -> Array:
    return rng.standard_normal(size) * (rng.random(size) < 0.3)


def _mixed_magnitudes(rng: Generator, size: tuple[int, int], dtype: str) -> Array:
    return rng.standard_normal(size) * 2.0 ** rng.uniform(-13, 13, size)


def _one_magnitude(rng: Generator, size: tuple[int, int], dtype: str) -> Array:
    """Anywhere in the dtype's range, subnormals and near-overflow included."""
    limits = float_limits(dtype)
    low, high = np.log2(limits.smallest), np.log2(limits.largest) - 0.01
    exponents = np.clip(rng.uniform(low * 1.15, high * 1.15, (size[0], 1)), low + 4, high)
    return rng.uniform(-1, 1, size) * 2.0**exponents


def _rounding_ties(rng: Generator, size: tuple[int, int], dtype: str) -> Array:
    """Around the integers past which a narrower float can no longer count."""
    edges = [edge for edge in (2**8, 2**11, 2**24, 2**53) if edge < float_limits(dtype).largest]
    edge = choose(rng, (size[0], 1), np.array(edges or [16], float))
    return np.asarray(edge * (below(rng, size, 3) - 1) + _small_integers(rng, size, dtype))


def _special_floats(rng: Generator, size: tuple[int, int], dtype: str) -> Array:
    limits = float_limits(dtype)
    edges = np.array([np.nan, np.inf, 0.0, limits.largest, limits.smallest, limits.smallest_normal])
    specials = choose(rng, size, np.concatenate([edges, -edges[1:]]))
    share = rng.random((size[0], 1)) ** 2 * 0.6 + 1 / (size[1] + 2)
    return np.where(rng.random(size) < share, specials, _small_integers(rng, size, dtype))


def _any_bits(rng: Generator, size: tuple[int, int], dtype: str) -> Array:
    raw = rng.bytes(size[0] * size[1] * DTYPES[dtype].size)
    return np.frombuffer(raw, DTYPES[dtype].numpy).reshape(size)


def _integer_limits(rng: Generator, size: tuple[int, int], dtype: str) -> Array:
    limits = np.iinfo(DTYPES[dtype].numpy)
    edges = [limits.min, limits.min + 1, -1, 0, 1, limits.max - 1, limits.max]
    edges += [sign * (2**bits + 1) for bits in (8, 11, 24, 31, 53) for sign in (1, -1)]
    return choose(rng, size, np.array([e for e in edges if limits.min <= e <= limits.max]))


def _booleans(rng: Generator, size: tuple[int, int], dtype: str) -> Array:
    shares = np.array([0.5, 0.5, 0.5, 0.9, 0.9, 0.1, 0, 1])
    return rng.random(size) < choose(rng, (size[0], 1), shares)


FLOAT_RECIPES: tuple[Recipe, ...] = (
    _small_integers,
    _ones,
    _normal,
    _special_floats,
    _halves,
    _mixed_magnitudes,
    _one_sign,
    _one_magnitude,
    _small_integers,
    _large_mean,
    _sparse,
    _rounding_ties,
)
_RECIPES: dict[str, tuple[Recipe, ...]] = {
    "float": FLOAT_RECIPES,
    "int": (_small_integers, _any_bits, _ones, _integer_limits, _any_bits),
    "bool": (_booleans,),
}
# With so few codes, trying them all beats any recipe.
_FLOAT8_RECIPES: tuple[Recipe, ...] = (_small_integers, _any_bits, _special_floats, _any_bits)
_RECIPES_PER_TENSOR = 4


def payloads(draw: Draw, dtype: str, count: int) -> Array:
    """A row of `count` values for each payload.

    Usually the payloads take turns through several recipes, in the same order for every tensor of
    a call, so that one payload has small integers everywhere. Otherwise the tensor has one recipe.
    """
    if dtype in COMPLEX_PARTS:
        return payloads(draw, COMPLEX_PARTS[dtype], 2 * count).view(DTYPES[dtype].numpy)
    values = _from_recipes(draw, dtype, count)
    if draw.constants and count:
        constants = cast(choose(draw.rng, values.shape, np.array(draw.constants)), dtype)
        values = np.where(draw.rng.random(values.shape) < 0.1 + 0.5 / count, constants, values)
    return values


def _from_recipes(draw: Draw, dtype: str, count: int) -> Array:
    recipes = _FLOAT8_RECIPES if dtype.startswith("float8") else _RECIPES[DTYPES[dtype].kind]
    if not draw.chance(0.7):
        return cast(draw.pick(recipes)(draw.rng, (draw.n_payloads, count), dtype), dtype)
    parts = min(draw.n_payloads, _RECIPES_PER_TENSOR)
    values = np.empty((draw.n_payloads, count), DTYPES[dtype].numpy)
    for part in range(parts):
        rows = values[part::parts]
        recipe = recipes[(draw.seed + part) % len(recipes)]
        rows[:] = recipe(draw.rng, rows.shape, dtype)
    return values
