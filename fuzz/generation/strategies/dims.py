"""Arguments that name dimensions, and their rules."""

from collections.abc import Callable
from typing import TypeVar

from opwitness.fuzz.generation.draw import Draw
from opwitness.fuzz.generation.factors import DIMENSION
from opwitness.fuzz.generation.strategies.illegal import BreakableRule, label, rule
from opwitness.model.case import Args
from opwitness.model.dtypes import Array

Index = TypeVar("Index", int, Array)


def from_either_end(draw: Draw, index: Index, size: int, chance: float) -> Index:
    """The index or, with the given chance, its negative spelling."""
    return index - size if draw.chance(chance) else index


def one(draw: Draw, rank: int) -> int:
    """A dimension, counted from either end. A 0-d tensor takes 0 and -1."""
    rank = max(rank, 1)
    level = draw.level(DIMENSION, frozenset(DIMENSION.levels[rank:]))
    dim = draw.integer(1, rank - 2) if level == "inner" else rank - 1 if level == "last" else 0
    return from_either_end(draw, dim, rank, 0.35)


def several(draw: Draw, rank: int, *, least: int = 1, most: int | None = None) -> tuple[int, ...]:
    """Distinct dimensions, in any order."""
    rank = max(rank, 1)
    left = list(range(rank))
    count = draw.integer(min(least, rank), rank if most is None else min(most, rank))
    chosen = [left.pop(draw.integer(0, len(left) - 1)) for _ in range(count)]
    return tuple(from_either_end(draw, dim, rank, 0.3) for dim in chosen)


def listed(value: int | tuple[int, ...] | None) -> tuple[int, ...]:
    return (value,) if isinstance(value, int) else value or ()


def wrap(dim: int, rank: int) -> int:
    return dim % max(rank, 1)


def size_at(shape: tuple[int, ...], dim: int) -> int:
    return shape[dim] if shape else 1


def resized(shape: tuple[int, ...], dim: int, size: int) -> tuple[int, ...]:
    dim = wrap(dim, len(shape))
    return (*shape[:dim], size, *shape[dim + 1 :]) if shape else ()


def rank_of_self(args: Args) -> int:
    return int(args["self"].ndim)


def in_range(name: str = "dim", rank: Callable[[Args], int] = rank_of_self) -> BreakableRule:
    def holds(args: Args) -> bool:
        limit = max(rank(args), 1)
        return all(-limit <= dim < limit for dim in listed(args[name]))

    def breaks(draw: Draw, args: Args) -> Args | None:
        limit, old = max(rank(args), 1), args[name]
        wrong = draw.pick((limit, -limit - 1))
        if old is None:
            return None
        return {name: wrong if isinstance(old, int) else (*old[:-1], wrong)}

    return rule(f"{label(name)}-in-range", holds, breaks)


def distinct(name: str = "dim") -> BreakableRule:
    def holds(args: Args) -> bool:
        given = listed(args[name])
        return len({wrap(dim, args["self"].ndim) for dim in given}) == len(given)

    def breaks(draw: Draw, args: Args) -> Args | None:
        old, rank = args[name], max(args["self"].ndim, 1)
        if not isinstance(old, tuple) or not old:
            return None
        twin = from_either_end(draw, wrap(old[0], rank), rank, 0.5)
        return {name: (*old[:-1], twin) if len(old) > 1 else (*old, twin)}

    return rule(f"{label(name)}-distinct", holds, breaks)


def seldom_zero(draw: Draw, most: int) -> int:
    """A length of up to `most`. An empty result has no values to judge, so 0 is rare."""
    return 0 if draw.chance(0.05) else draw.integer(min(most, 1), most)
