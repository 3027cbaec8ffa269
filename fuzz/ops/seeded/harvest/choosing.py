"""Chooses, among the calls that were recorded for an op, a few that differ most."""

import math
from collections.abc import Iterator, Sequence

from opwitness.model.case import Args, with_label
from opwitness.model.tensor import Tensor

_MOST_SEEDS, _LEAST_SEEDS = 20, 6
_USUAL_ELEMENTS = 60  # Enough for sizes that differ, and quick to run.


def chosen(calls: Sequence[Args]) -> list[Args]:
    """Each next call is the one with the most that those before it lack."""
    by_traits = {frozenset(_traits(args)): args for args in sorted(calls, key=_oddness)[::-1]}
    left = sorted(by_traits, key=lambda traits: _oddness(by_traits[traits]))
    seeds: list[Args] = []
    covered: set[object] = set()
    while left and len(seeds) < _MOST_SEEDS:
        best = max(left, key=lambda traits: len(traits - covered)) if seeds else left[0]
        if best <= covered and len(seeds) >= _LEAST_SEEDS:
            break
        left.remove(best)
        seeds.append(by_traits[best])
        covered |= best
    return seeds


def _traits(args: Args) -> Iterator[object]:
    shapes = []
    for name, value in args.items():
        if isinstance(value, tuple):
            yield name, len(value)
        for label, item in with_label(name, value):
            if isinstance(item, Tensor):
                shapes.append(tuple(min(size, 2) for size in item.shape))
                yield from ((label, item.dtype), (label, "rank", item.ndim))
            else:
                yield label, repr(item)
    yield tuple(shapes)


def _oddness(args: Args) -> float:
    """A sort key that puts a call of floats, with sizes that can be told apart, first."""
    items = (item for name, value in args.items() for _, item in with_label(name, value))
    tensors = [each for each in items if isinstance(each, Tensor)]
    elements = max((each.numel for each in tensors), default=1)
    sizes = {size for each in tensors for size in each.shape if size > 1}
    is_usual = any(each.dtype == "float32" for each in tensors) and all(t.numel for t in tensors)
    distance = abs(math.log((elements + 1) / _USUAL_ELEMENTS))
    return distance - min(len(sizes), 4) - (10 if is_usual else 0)
