"""The dtype, device and memory format that a new tensor is asked to have."""

from collections.abc import Callable, Sequence

from opwitness.fuzz.generation.draw import Draw
from opwitness.fuzz.generation.strategies.illegal import BreakableRule, rule
from opwitness.model.case import Args
from opwitness.oracles.op_spec import Rule

_RANKS = {"channels_last": 4, "channels_last_3d": 5}

# It takes an accelerator.
NOT_PINNED = Rule("memory-not-pinned", lambda args: not args["pin_memory"], enforced=False)


def tensor_options(draw: Draw, dtypes: Sequence[str], *, default: float = 0.2) -> Args:
    """With the chance `default`, the dtype is left to the op."""
    dtype = draw.pick(dtypes) if draw.chance(1 - default) else None
    if not draw.chance(0.1):
        return {"dtype": dtype}
    return {"dtype": dtype, "layout": "strided", "device": "cpu", "pin_memory": False}


def memory_formats(draw: Draw, rank: int, *, preserves: bool = True) -> str | None:
    fitting = [name for name, needed in _RANKS.items() if needed == rank]
    return draw.pick(
        (None, None, "contiguous_format", *["preserve_format"] * preserves, *fitting * 3)
    )


def format_fits(rank: Callable[[Args], int], *, preserves: bool = True) -> BreakableRule:
    def holds(args: Args) -> bool:
        name = args["memory_format"]
        return _RANKS.get(name, rank(args)) == rank(args) and (
            preserves or name != "preserve_format"
        )

    wrong = (*_RANKS, *["preserve_format"] * (not preserves))
    return rule("memory-format-fits", holds, lambda draw, args: {"memory_format": draw.pick(wrong)})
