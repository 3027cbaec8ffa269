"""Lists with a size for each spatial dimension, as convolution and pooling take them."""

from collections.abc import Callable, Sequence

from opwitness.fuzz.generation.draw import Draw
from opwitness.fuzz.generation.strategies.dims import resized
from opwitness.fuzz.generation.strategies.illegal import BreakableRule, label, rule, with_shape
from opwitness.model.case import Args


def size_lists(draw: Draw, count: int, options: Sequence[int]) -> tuple[int, ...]:
    """One of the options for each dimension. Fast paths mostly need them to be equal."""
    if count > 1 and draw.chance(0.3):
        return (draw.pick(options),) * count
    return tuple(draw.pick(options) for _ in range(count))


def leading_sizes(draw: Draw, *, batched: bool) -> tuple[int, ...]:
    """The batch, if there is one, and the channels."""
    channels = draw.size(usual=3, empty=0, wide=0.06)
    return (draw.size(usual=2, wide=0.01), channels) if batched else (channels,)


def only_batch_empty(name: str, spatial: int) -> BreakableRule:
    def breaks(draw: Draw, args: Args) -> Args:
        shape = args[name].shape
        return {name: with_shape(args[name], resized(shape, -draw.integer(1, spatial + 1), 0))}

    return rule("only-the-batch-empty", lambda args: all(args[name].shape[-spatial - 1 :]), breaks)


def abbreviated(draw: Draw, sizes: tuple[int, ...]) -> tuple[int, ...]:
    """Sometimes shorten equal sizes to one, which then applies to every dimension."""
    return sizes[:1] if draw.chance(0.3) and len(set(sizes)) == 1 else sizes


def per_dim(sizes: tuple[int, ...], count: int) -> tuple[int, ...]:
    return sizes * count if len(sizes) == 1 else sizes


def extent(kernel: int, dilation: int) -> int:
    return dilation * (kernel - 1) + 1


def size_rules(
    name: str, least: int, count: Callable[[Args], int], *, may_be_empty: bool = False
) -> list[BreakableRule]:
    def too_small(draw: Draw, args: Args) -> Args:
        sizes = list(args[name]) or [least]
        sizes[draw.integer(0, len(sizes) - 1)] = least - draw.pick((1, 1, 2))
        return {name: tuple(sizes)}

    return [
        rule(
            f"{label(name)}-length",
            lambda args: len(args[name]) in (1, count(args)) or (may_be_empty and not args[name]),
            lambda draw, args: {name: (max(least, 1),) * (count(args) + 1)},
        ),
        rule(
            f"{label(name)}-{'positive' if least else 'not-negative'}",
            lambda args: min(args[name], default=least) >= least,
            too_small,
        ),
    ]
