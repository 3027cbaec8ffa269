"""Passes that take elements or dimensions away.

They know nothing of any op. They try dimensions of equal size together, and with or without
renumbering the integers that may point into them; the op's rules reject the wrong guesses.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.generation.strategies.illegal import RepairableRule
from opwitness.fuzz.generation.strategies.layouts import restride
from opwitness.fuzz.shrink.feature_passes import edit_tensors, subsets
from opwitness.model.case import Args, Case, map_tensors, tensors_in, tidy_bounds
from opwitness.model.dtypes import INDEX_DTYPES, Array
from opwitness.model.tensor import Spec, Tensor

Axis = tuple[str, int]

_WINDOWS_PER_WIDTH = 8
_SHORT_ENOUGH_TO_TRY_ALL = 64
_LEAST_OF_BLOCKS, _MOST_BLOCKS = 8, 1000


def per_call(edit: Callable[[Op, Args], Iterator[Args]]) -> Callable[[Op, Case], Iterator[Case]]:
    def on_each_call(op: Op, case: Case) -> Iterator[Case]:
        for at, args in enumerate(case.calls):
            for edited in edit(op, args):
                yield tidy_bounds(case.with_calls(*case.calls[:at], edited, *case.calls[at + 1 :]))

    return on_each_call


def windows(size: int) -> Iterator[range]:
    """Stretches of `range(size)`, widest first, that leave at least one element."""
    if size > 2:
        yield from (range(1, size), range(size - 1))
    width = size // 2
    while width:
        starts = range(size - width, -width, -width)
        if len(starts) > _WINDOWS_PER_WIDTH and size > _SHORT_ENOUGH_TO_TRY_ALL:
            starts = starts[:: len(starts) // _WINDOWS_PER_WIDTH]
        yield from (range(max(start, 0), start + width) for start in starts)
        width //= 2
    # Halving cannot take one block from an odd number of them, where a size must be a multiple.
    if size > _LEAST_OF_BLOCKS and (count := _least_odd_factor(size)) < size:
        block = size // count
        yield from (range(size - block, size), range(block))


def _least_odd_factor(size: int) -> int:
    return next((n for n in range(3, _MOST_BLOCKS, 2) if not size % n), size)


@per_call
def fewer_elements(op: Op, args: Args) -> Iterator[Args]:
    by_size: dict[int, list[Axis]] = {}
    for label, tensor in tensors_in(args):
        for dim, size in enumerate(tensor.shape):
            by_size.setdefault(size, []).append((label, dim))
    rule = op.spec.broken_rule(args)
    for size in sorted((size for size in by_size if size > 1), reverse=True):
        probes = (range(1, size), range(size - 1, size), range(size // 2, size))
        groups = [
            group
            for group in subsets(by_size[size])
            if any(
                (broken := op.spec.broken_rule(cut)) in (rule, None)
                or (isinstance(broken, RepairableRule) and broken.repairs)
                for window in probes
                for cut in _cuts(op, args, group, window, size)
            )
        ]
        for window in windows(size):
            for group in groups:
                yield from _cuts(op, args, group, window, size)


def _cuts(op: Op, args: Args, axes: Sequence[Axis], window: range, size: int) -> Iterator[Args]:
    def cut(label: str, tensor: Tensor) -> Tensor:
        dims = [dim for name, dim in axes if name == label]
        if not dims:
            return tensor
        values = tensor.array
        for dim in dims:
            values = np.delete(values, slice(window.start, window.stop), dim)
        return Tensor.laid_out(restride(tensor.spec, values.shape), values)

    smaller = map_tensors(args, cut)
    yield smaller
    for last in dict.fromkeys((window.start, min(window.start, size - len(window) - 1))):
        renumbered = _renumbered(op, smaller, window, last, size)
        for count in (1, 2):
            for names in itertools.combinations(renumbered, count):
                yield smaller | {name: renumbered[name] for name in names}
    # An option may count something that is proportional to the dimension.
    for name in _counts(op, args):
        scaled, remainder = divmod(args[name] * (size - len(window)), size)
        if not remainder:
            yield smaller | {name: scaled}


def _counts(op: Op, args: Args) -> list[str]:
    return [
        k for k, value in args.items() if type(value) is int and value > 0 and k not in op.enums
    ]


def _renumbered(op: Op, args: Args, window: range, inside: int, size: int) -> Args:
    """The integer arguments that change if they are positions and `window` is taken out."""

    def shift(values: Array) -> Array:
        within = np.where(values >= window.start, inside, values)
        return np.where(values >= window.stop, values - len(window), within)

    positions = [name for name in _counts(op, args) if args[name] <= size]
    changed: Args = {name: int(shift(np.array(args[name]))) for name in positions}
    for name, value in args.items():
        if isinstance(value, Tensor) and value.dtype in INDEX_DTYPES:
            changed[name] = Tensor.laid_out(value.spec, shift(value.flat))
    return {name: value for name, value in changed.items() if value != args[name]}


def merge_dimensions(tensor: Tensor, dim: int) -> Tensor:
    """The tensor with `dim` merged into the dimension before it."""
    if not 0 < dim < tensor.ndim:
        return tensor
    spec = tensor.spec
    shape = (*spec.shape[: dim - 1], spec.shape[dim - 1] * spec.shape[dim], *spec.shape[dim + 1 :])
    if 1 not in spec.shape[dim - 1 : dim + 1] or tensor.contiguous().spec.strides == spec.strides:
        return Tensor(Spec.contiguous(spec.dtype, shape), tensor.data)
    gone = dim if spec.shape[dim] == 1 else dim - 1
    strides = spec.strides[:gone] + spec.strides[gone + 1 :]
    return Tensor(Spec(spec.dtype, shape, strides, spec.offset), tensor.data)


def lower_ranks(op: Op, case: Case) -> Iterator[Case]:
    ranks = {label: tensor.ndim for label, tensor in case.tensors.items()}
    bounded = dict(case.plan.bounds)
    for dim in range(max(ranks.values(), default=0) - 1, 0, -1):
        for group in subsets([label for label, rank in ranks.items() if rank > dim]):
            bounds = {
                label: merge_dimensions(Tensor(Spec.contiguous("bool", shape), b""), dim).shape
                for label, shape in bounded.items()
                if label in group
            }
            merged = edit_tensors(case, group, lambda t: merge_dimensions(t, dim))  # noqa: B023
            yield merged.with_plan(bounds=tuple((bounded | bounds).items()))


def smaller_bounds(op: Op, case: Case) -> Iterator[Case]:
    bounds = dict(case.plan.bounds)
    for label, shape in bounds.items():
        for dim, size in enumerate(shape):
            for smaller in dict.fromkeys((1, 2, size // 2, size - 1)):
                if 0 <= smaller < size:
                    changed = bounds | {label: (*shape[:dim], smaller, *shape[dim + 1 :])}
                    yield tidy_bounds(case.with_plan(bounds=tuple(changed.items())))


SIZE_PASSES = (fewer_elements, lower_ranks, smaller_bounds)
