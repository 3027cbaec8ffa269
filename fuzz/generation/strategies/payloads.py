"""Recipes for a tensor's values. A recipe is drawn; its elements come from the seed."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.random import Generator

from opwitness.fuzz.generation.draw import Draw
from opwitness.fuzz.generation.strategies import patterns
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


# For floats, and for integers. In one payload every tensor takes its recipe from the same pair,
# since a product overflows only if both factors are extreme.
_Pair = tuple[Recipe, Recipe]
# These give distinct values with well-conditioned results, which show a misplaced element.
_ORDINARY: tuple[_Pair, ...] = (
    (_small_integers, _small_integers),
    (_normal, _any_bits),
    (_halves, _small_integers),
)
_HOSTILE: tuple[_Pair, ...] = (
    (_special_floats, _integer_limits),
    (patterns.extreme_run, patterns.extreme_run),
    (_mixed_magnitudes, _any_bits),
    (patterns.lone_outlier, patterns.lone_outlier),
    (patterns.large_mean, patterns.large_mean),
    (_ones, _ones),
    (patterns.masked, patterns.masked),
    (_one_magnitude, _any_bits),
    (patterns.ties, patterns.ties),
    (_one_sign, patterns.extreme_run),
    (_special_floats, _integer_limits),
    (patterns.lone_outlier, _any_bits),
    (_rounding_ties, _integer_limits),
    (patterns.large_mean, patterns.extreme_run),
    (_sparse, _any_bits),
    (patterns.masked, patterns.ties),
    (patterns.ramp, patterns.ramp),
)
_PAIRS = (_ORDINARY[0], (_ones, _ones), *_ORDINARY * 3, *_HOSTILE)
_ALONG_ROWS = frozenset({patterns.lone_outlier, patterns.masked, patterns.ramp})
# With so few codes, trying them all beats any recipe.
_FLOAT8_RECIPES: tuple[Recipe, ...] = (_small_integers, _any_bits, _special_floats, _any_bits)
_MOST_RECIPES = 8  # For one tensor.

FLOAT_RECIPES = tuple(dict.fromkeys(recipe for recipe, _ in _PAIRS))


def payloads(draw: Draw, dtype: str, *shape: int) -> Array:
    """For each payload, the flat values of a tensor with this shape.

    Usually the first payload is ordinary, and the others take turns through the hostile recipes.
    Otherwise the tensor has one recipe.
    """
    count = math.prod(shape)
    if dtype in COMPLEX_PARTS:
        return payloads(draw, COMPLEX_PARTS[dtype], 2 * count).view(DTYPES[dtype].numpy)
    pairs = _in_turn(draw) if draw.chance(0.8) else [draw.pick(_PAIRS)]
    values = np.empty((draw.n_payloads, count), DTYPES[dtype].numpy)
    for part, pair in enumerate(pairs if count else ()):
        rows, recipe = values[part :: len(pairs)], _recipe(pair, dtype, draw.seed + part)
        if recipe in _ALONG_ROWS:
            rows[:] = _along_rows(draw.rng, recipe, len(rows), shape or (1,), dtype)
        else:
            rows[:] = recipe(draw.rng, rows.shape, dtype)
    if draw.constants and count:
        constants = cast(choose(draw.rng, values.shape, np.array(draw.constants)), dtype)
        values = np.where(draw.rng.random(values.shape) < 0.1 + 0.5 / count, constants, values)
    return values


def _in_turn(draw: Draw) -> list[_Pair]:
    """The recipes of the payloads. They follow from the seed, so all tensors agree on them."""
    if draw.n_payloads == 1:
        pairs = _ORDINARY if draw.seed % 4 else _HOSTILE
        return [pairs[draw.seed // 4 % len(pairs)]]
    turns = range(draw.seed + 1, draw.seed + min(draw.n_payloads, _MOST_RECIPES))
    return [_ORDINARY[draw.seed % len(_ORDINARY)], *(_HOSTILE[at % len(_HOSTILE)] for at in turns)]


def _recipe(pair: _Pair, dtype: str, turn: int) -> Recipe:
    if dtype.startswith("float8"):
        return _FLOAT8_RECIPES[turn % len(_FLOAT8_RECIPES)]
    return _booleans if dtype == "bool" else pair[DTYPES[dtype].kind == "int"]


def _along_rows(
    rng: Generator, recipe: Recipe, n_payloads: int, shape: Sequence[int], dtype: str
) -> Array:
    """The recipe's rows, laid along the last dimension, the longest one, or the whole tensor."""
    dice, count = rng.random(), math.prod(shape)
    shape = (count,) if dice < 0.2 else shape
    dim = shape.index(max(shape)) if dice < 0.65 else len(shape) - 1
    inner = math.prod(shape[dim + 1 :])
    rows = recipe(rng, (n_payloads * count // shape[dim], shape[dim]), dtype)
    return rows.reshape(-1, inner, shape[dim]).swapaxes(1, 2).reshape(n_payloads, count)
