"""Ops that copy the elements of one tensor into another order."""

from opwitness.fuzz.generation.strategies import dims
from opwitness.fuzz.generation.strategies.illegal import at_least, rule, sizes_not_negative, usually
from opwitness.fuzz.generation.strategies.integers import diagonal, unbounded
from opwitness.fuzz.generation.strategies.tensors import tensors
from opwitness.fuzz.ops.aten.one_tensor import moving
from opwitness.fuzz.ops.types import Args, Draw, Shape


def _repeats(draw: Draw, dtype: str, shape: Shape) -> Args:
    rank = len(shape) + draw.chance(0.3)
    counts = (0 if draw.chance(0.02) else draw.pick((1, 1, 1, 2, 2, 2, 3)) for _ in range(rank))
    return {"repeats": tuple(counts)}


def _rolls(draw: Draw, dtype: str, shape: Shape) -> Args:
    chosen = dims.several(draw, len(shape), least=0)[: len(shape)]
    shifts = tuple(unbounded(draw, draw.integer(-9, 9)) for _ in chosen or (0,))
    return {"shifts": shifts, "dims": chosen}


def _shuffles(draw: Draw, dtype: str, shape: Shape) -> Args:
    factor, (*batch, channels, height, width) = draw.pick((2, 2, 3, 1)), shape
    shape = (*batch, channels * factor**2, height, width)
    return {"self": tensors(draw, dtype, shape), "upscale_factor": factor}


def _unshuffles(draw: Draw, dtype: str, shape: Shape) -> Args:
    factor, (*leading, height, width) = draw.pick((2, 2, 3, 1)), shape
    shape = (*leading, height * factor, width * factor)
    return {"self": tensors(draw, dtype, shape), "downscale_factor": factor}


def _unshuffled_shape(args: Args) -> Shape:
    factor, (*batch, channels, height, width) = args["downscale_factor"], args["self"].shape
    return (*batch, channels * factor**2, height // factor, width // factor)


OPS = (
    *moving(
        "flip",
        lambda draw, dtype, shape: {"dims": dims.several(draw, len(shape), least=0)},
        dims.in_range("dims"),
        dims.distinct("dims"),
    ),
    *moving(
        "repeat",
        _repeats,
        rule(
            "a-count-for-each",
            lambda a: len(a["repeats"]) >= a["self"].ndim,
            lambda draw, a: {"repeats": a["repeats"][2:]},
        ),
        sizes_not_negative("repeats"),
        grows=True,
    ),
    *moving(
        "roll",
        _rolls,
        rule(
            "a-shift-for-each",
            lambda a: len(a["shifts"]) == max(len(a["dims"]), 1),
            lambda draw, a: {"shifts": (*a["shifts"], 1)},
        ),
        dims.in_range("dims"),
        usually("no-dims-for-a-scalar", lambda a: a["self"].ndim or not a["dims"]),
    ),
    *moving("tril", lambda draw, dtype, shape: {"diagonal": diagonal(draw)}, least=2),
    *moving(
        "pixel_shuffle",
        _shuffles,
        at_least("upscale_factor", 1),
        rule(
            "factor-squared-divides-channels",
            lambda args: args["self"].shape[-3] % args["upscale_factor"] ** 2 == 0,
            lambda draw, args: {"upscale_factor": args["upscale_factor"] + 1},
        ),
        least=3,
        grows=True,
    ),
    *moving(
        "pixel_unshuffle",
        _unshuffles,
        at_least("downscale_factor", 1),
        rule(
            "factor-divides-sizes",
            lambda a: not any(size % a["downscale_factor"] for size in a["self"].shape[-2:]),
            lambda draw, args: {"downscale_factor": args["downscale_factor"] + 1},
        ),
        least=3,
        grows=True,
        shape=_unshuffled_shape,
    ),
)
