"""The dtype, device, strides and memory format that a new tensor is asked to have."""

from collections.abc import Callable, Sequence

from opwitness.fuzz.generation.draw import Draw
from opwitness.fuzz.generation.strategies.illegal import BreakableRule, rule, usually
from opwitness.model.case import Args

_RANKS = {"channels_last": 4, "channels_last_3d": 5}

# Pinned memory needs an accelerator.
NOT_PINNED = usually("memory-not-pinned", lambda args: not args["pin_memory"])


STRIDE_FOR_EACH_SIZE = rule(
    "a-stride-for-each-size",
    lambda args: len(args["size"]) == len(args["stride"]),
    lambda draw, args: {"stride": (*args["stride"], 1)},
)


def tensor_options(draw: Draw, dtypes: Sequence[str], *, default: float = 0.2) -> Args:
    """With the chance `default`, the dtype is left to the op."""
    dtype = draw.pick(dtypes) if draw.chance(1 - default) else None
    if not draw.chance(0.1):
        return {"dtype": dtype}
    return {"dtype": dtype, "layout": "strided", "device": "cpu", "pin_memory": False}


def memory_formats(draw: Draw, rank: int, *, preserves: bool = True) -> str | None:
    fitting = [name for name, needed in _RANKS.items() if needed == rank]
    preserving = ["preserve_format"] if preserves else []
    return draw.pick((None, None, "contiguous_format", *preserving, *fitting * 3))


def format_fits(rank: Callable[[Args], int], *, preserves: bool = True) -> BreakableRule:
    refused = () if preserves else ("preserve_format",)

    def holds(args: Args) -> bool:
        name = args["memory_format"]
        return name not in refused and _RANKS.get(name, rank(args)) == rank(args)

    wrong = (*_RANKS, *refused)
    return rule("memory-format-fits", holds, lambda draw, args: {"memory_format": draw.pick(wrong)})
