"""Passes on options that name dimensions, and on lists of options or tensors."""

from collections.abc import Iterator

from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.shrink.feature_passes import set_option
from opwitness.fuzz.shrink.size_passes import lower_ranks, per_call
from opwitness.fuzz.shrink.value_passes import simpler_numbers
from opwitness.model import argument_roles
from opwitness.model.case import Args, Case, tensors_in


def _shorter(items: tuple[object, ...]) -> Iterator[tuple[object, ...]]:
    """The list without one item, or without a pair, as in a list of paddings."""
    for width in (1, 2):
        yield from (items[:at] + items[at + width :] for at in range(0, len(items), width))


def _lists(args: Args) -> dict[str, tuple[object, ...]]:
    return {name: value for name, value in args.items() if isinstance(value, tuple)}


def _dimensions(args: Args) -> Args:
    names = filter(argument_roles.names_dimensions, args)
    return {name: args[name] for name in names if args[name] is not None}


@per_call
def simpler_lists(op: Op, args: Args) -> Iterator[Args]:
    lists = _lists(args)
    for name, items in lists.items():
        yield from (args | {name: shorter} for shorter in _shorter(items))
        for at, item in enumerate(items):
            if isinstance(item, int | float) and not isinstance(item, bool):
                for simpler in simpler_numbers(item):
                    yield args | {name: (*items[:at], simpler, *items[at + 1 :])}
    for at in range(min(map(len, lists.values()), default=0)):
        yield args | {name: items[:at] + items[at + 1 :] for name, items in lists.items()}


def dims_from_the_front(op: Op, case: Case) -> Iterator[Case]:
    args = case.first_call
    for rank in {tensor.ndim + extra for _, tensor in tensors_in(args) for extra in (0, 1)} - {0}:
        for name, value in _dimensions(args).items():
            is_list = isinstance(value, tuple)
            yield set_option(
                case, name, tuple(d % rank for d in value) if is_list else value % rank
            )


def lower_ranks_with_options(op: Op, case: Case) -> Iterator[Case]:
    """Remove a dimension, and adjust the options that count or list dimensions."""
    dimensions, lists = _dimensions(case.first_call), _lists(case.first_call)
    for lower in lower_ranks(op, case) if dimensions or lists else ():
        for name, value in dimensions.items():
            if isinstance(value, int):
                yield set_option(lower, name, value - 1)
                continue
            for gone in {*value, 0}:
                yield set_option(lower, name, tuple(d - (d > gone) for d in value if d != gone))
                yield set_option(lower, name, tuple(d - (d >= gone) for d in value))
        for name, items in lists.items():
            if name not in dimensions and all(isinstance(item, int) for item in items):
                yield from (set_option(lower, name, shorter) for shorter in _shorter(items))


OPTION_PASSES = (dims_from_the_front, simpler_lists, lower_ranks_with_options)
