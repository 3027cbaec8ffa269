"""Ops that read an image at other places than its pixels."""

from collections.abc import Sequence

import numpy as np

from opwitness.fuzz.generation.strategies import illegal, windows
from opwitness.fuzz.generation.strategies.illegal import other_size, rule, setting, usually
from opwitness.fuzz.generation.strategies.operands import FLOATING
from opwitness.fuzz.generation.strategies.payloads import below, payloads
from opwitness.fuzz.generation.strategies.tensors import mostly_moderate, tensors
from opwitness.fuzz.ops.record import Tolerances, aten
from opwitness.fuzz.ops.types import Args, Array, Draw, Op, Spec, Tensor
from opwitness.model.dtypes import HALVES, float_limits
from opwitness.oracles.numerics.reference_calls import widened
from opwitness.oracles.numerics.tolerances import Rounded, Tolerance

_BILINEAR, _NEAREST, _BICUBIC = range(3)
_FURTHEST_COORDINATE = 8.0


def _image(args: Args) -> Tensor:
    image: Tensor = args["input" if "input" in args else "self"]
    return image


def _upsample_calls(draw: Draw) -> Args:
    dtype, by_factor, align_corners = draw.pick(FLOATING), draw.chance(0.5), draw.chance(0.4)
    factors = tuple(draw.pick((2.0, 1.0, 1.5, 0.5, 1.25, 3.0, 0.7)) for _ in range(2))
    leading = windows.leading_sizes(draw, batched=True)
    sizes = [draw.size(usual=6, empty=0, wide=0) + (factor < 1) for factor in factors]
    wanted = tuple(draw.size(usual=9, empty=0, wide=0) for _ in range(2))
    return {
        "input": tensors(draw, dtype, (*leading, *sizes)),
        "output_size": None if by_factor else wanted,
        "scale_factors": factors if by_factor else None,
        "align_corners": align_corners,
    }


def _antialiased_calls(draw: Draw) -> Args:
    args = _upsample_calls(draw)
    height, width = args["scale_factors"] or (None, None)
    sizes = tuple(map(int, _upsampled_sizes(args)))
    scales = {"scales_h": height, "scales_w": width}
    return args | {"self": args["input"], "output_size": sizes, **scales}


def _upsampled_sizes(args: Args) -> Sequence[float]:
    factors = zip(args["input"].spec.shape[2:], args["scale_factors"] or (), strict=False)
    return args["output_size"] or [size * factor for size, factor in factors]


def _scales_give_size(args: Args) -> bool:
    given = args["scales_h"], args["scales_w"]
    scales = zip(args["self"].shape[2:], given, args["output_size"], strict=True)
    return all(scale is None or 0 <= size * scale - wanted < 1 for size, scale, wanted in scales)


def _as_one_row(args: Args) -> Args:
    """The reference's call. Eager resizes a lone column wrongly, and a row has the same values."""
    wide = widened(args)
    if args["output_size"][1] != 1:
        return wide
    planes = wide["self"].values.swapaxes(2, 3)
    return wide | {
        "self": Tensor.laid_out(Spec.contiguous("float64", planes.shape), planes),
        "output_size": args["output_size"][::-1],
        "scales_h": args["scales_w"],
        "scales_w": args["scales_h"],
    }


def _plane_sizes(args: Args) -> Array:
    return np.asarray(np.abs(_image(args).values).max(axis=(2, 3), keepdims=True))


def _has_extreme_plane(args: Args, outputs: Sequence[Tensor]) -> Array:
    """A neighbour with weight 0 may be multiplied or skipped, and differences may overflow."""
    return np.asarray(~(_plane_sizes(args) < float_limits(_image(args).dtype).largest / 16))


def _interpolated(args: Args) -> Sequence[Tolerance]:
    """A coordinate's rounding grows with the image, and moves weight between neighbours."""
    dtype = _image(args).dtype
    steps = 4 if dtype in HALVES else 4 + 2 * sum(_image(args).shape[2:])

    def terms(wide: Args) -> Array:
        return steps * _plane_sizes(wide)

    return (Rounded(through=dtype, steps=4, cancels=terms, free=_has_extreme_plane),)


def _vector_op(name: str, tolerances: Tolerances | None) -> Op:
    rules = (
        illegal.has_rank("input", 4),
        rule(
            "a-size-or-a-factor",
            lambda args: (args["output_size"] is None) != (args["scale_factors"] is None),
            setting(output_size=(2, 2), scale_factors=(2.0, 2.0)),
        ),
        rule(
            "two-sizes",
            lambda args: len(args["output_size"] or args["scale_factors"] or ()) == 2,
            setting(output_size=(2,), scale_factors=None),
        ),
        rule(
            "sizes-positive",
            lambda args: min(*_upsampled_sizes(args), *args["input"].shape[1:]) >= 1,
            setting(output_size=(2, 0), scale_factors=None),
        ),
        illegal.usually_floats("input"),
    )
    return aten(name, "window", _upsample_calls, rules, tolerances)


def _grid_calls(draw: Draw) -> Args:
    dtype = draw.pick(FLOATING)
    style = draw.pick(("lattice", "anywhere", "anywhere", "far", "any value"))
    args: Args = {name: draw.integer(0, 2) for name in ("interpolation_mode", "padding_mode")}
    args["align_corners"] = draw.chance(0.5)
    batch, channels = windows.leading_sizes(draw, batched=True)
    sizes = [draw.size(usual=5, empty=0, wide=0) for _ in range(2)]
    rows, columns = draw.size(usual=3, empty=0.02, wide=0), min(draw.size(empty=0.02), 19)
    size = (draw.n_payloads, batch * rows * columns * 2)
    if style == "lattice":
        places = (below(draw.rng, size, 13) - 6) / 4
    elif style == "any value":
        places = payloads(draw, dtype, size[1])
    else:
        places = draw.rng.uniform(-1, 1, size) * (1.3 if style == "anywhere" else 6)
    image = {"input": tensors(draw, dtype, (batch, channels, *sizes))}
    grid = {"grid": tensors(draw, dtype, (batch, rows, columns, 2), places)}
    args |= mostly_moderate(draw, image, float_limits(dtype).largest / 32, keeps_nan=False)
    return args | mostly_moderate(draw, grid, _FURTHEST_COORDINATE, keeps_nan=False)


def _has_no_one_sample(args: Args, outputs: Sequence[Tensor]) -> Array:
    grid, sizes = args["grid"].values, np.array(args["input"].shape[:1:-1])
    is_free = ~(np.abs(grid) <= _FURTHEST_COORDINATE)
    if args["interpolation_mode"] != _NEAREST:
        return np.asarray(is_free.any(axis=-1)[:, None] | _has_extreme_plane(args, outputs))
    pixels = (grid + 1) / 2 * (sizes - 1) if args["align_corners"] else ((grid + 1) * sizes - 1) / 2
    slack = 4 * float_limits(args["grid"].dtype).eps * (np.abs(grid) + 1) * sizes
    # Rounding decides a near tie. An exact one on the lattice goes to the even pixel.
    is_exact = (grid * 4 % 1 == 0) & (args["grid"].dtype not in HALVES)
    is_free |= (np.abs(pixels % 1 - 0.5) <= slack) & ~is_exact
    return np.asarray(is_free.any(axis=-1)[:, None])


def _sampled_terms(args: Args) -> Array:
    reach = (np.abs(args["grid"].values).max(axis=-1) + 1)[:, None] * sum(args["input"].shape[2:])
    # The cubic weights are polynomials whose terms are far larger than they are.
    weights = 32 if args["interpolation_mode"] == _BICUBIC else 4
    return np.asarray((2 * reach + weights) * _plane_sizes(args))


def _grid_tolerances(args: Args) -> Sequence[Tolerance]:
    if args["interpolation_mode"] == _NEAREST:
        return (Tolerance(free=_has_no_one_sample),)
    dtype = args["input"].dtype
    return (Rounded(through=dtype, steps=4, cancels=_sampled_terms, free=_has_no_one_sample),)


_GRID_SAMPLER = aten(
    "grid_sampler_2d",
    "window",
    _grid_calls,
    (
        illegal.has_rank("input", 4),
        illegal.has_rank("grid", 4),
        illegal.shares_dtype("grid", "input"),
        rule(
            "a-grid-for-each-image",
            lambda a: a["grid"].shape[0] == a["input"].shape[0],
            other_size("grid", 0),
        ),
        rule("two-coordinates", lambda a: a["grid"].shape[-1] == 2, other_size("grid", -1)),
        rule(
            "image-not-empty",
            lambda a: all(a["input"].shape[2:]),
            illegal.reshaping("input", lambda shape: (*shape[:3], 0)),
        ),
        # `torch.nn.functional` turns names into these numbers, and the op trusts it.
        usually("known-modes", lambda a: {a["interpolation_mode"], a["padding_mode"]} <= {0, 1, 2}),
        illegal.usually_floats("input"),
    ),
    _grid_tolerances,
    enums={
        "interpolation_mode": ("bilinear", "nearest", "bicubic"),
        "padding_mode": ("zeros", "border", "reflection"),
    },
)

OPS = (
    _vector_op("upsample_nearest2d.vec", None),
    _vector_op("upsample_bilinear2d.vec", _interpolated),
    aten(
        "_upsample_bilinear2d_aa",
        "window",
        _antialiased_calls,
        (
            illegal.has_rank("self", 4),
            illegal.has_length("output_size", 2),
            rule(
                "sizes-positive",
                lambda args: min(*args["output_size"], *args["self"].shape[1:]) >= 1,
                setting(output_size=(2, 0)),
            ),
            usually("scales-give-output-size", _scales_give_size),
            illegal.usually_floats("self"),
        ),
        _interpolated,
        reference_call=_as_one_row,
    ),
    _GRID_SAMPLER,
)
