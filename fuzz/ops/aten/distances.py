"""Distances between the rows of matrices."""

import math
from collections.abc import Sequence

import numpy as np

from opwitness.fuzz.generation.strategies import illegal
from opwitness.fuzz.generation.strategies.illegal import rule, usually
from opwitness.fuzz.generation.strategies.operands import broadcasting_to
from opwitness.fuzz.generation.strategies.tensors import made_contiguous, mostly_moderate, tensors
from opwitness.fuzz.ops.record import aten
from opwitness.fuzz.ops.types import Args, Array, Draw, Tensor
from opwitness.model.case import tensors_in
from opwitness.model.dtypes import float_limits
from opwitness.oracles.numerics.tolerances import Conditioned, Tolerance

_DTYPES = ("float32", "float64")
_POWERS = (2.0, 2.0, 1.0, 0.0, math.inf, 3.0, 0.5, 1.5)
_MOST_ROWS_WITHOUT_PRODUCTS = 25


def _pair_calls(draw: Draw) -> Args:
    dtype, power, mode = draw.pick(_DTYPES), draw.pick(_POWERS), draw.pick((None, None, 1, 2))
    batch = tuple(draw.size(usual=3, wide=0) for _ in range(draw.pick((0, 0, 1, 2))))
    width = draw.size(wide=0 if batch else 0.1)
    first, second = (
        tensors(draw, dtype, (*broadcasting_to(draw, batch), min(draw.size(wide=0.05), 27), width))
        for _ in range(2)
    )
    args = {"x1": first, "x2": second, "p": power, "compute_mode": mode}
    return _seldom_extreme(draw, dtype, args)


def _self_calls(draw: Draw) -> Args:
    dtype, power = draw.pick(_DTYPES), draw.pick(_POWERS)
    rows = min(draw.size(usual=4, wide=0.05) + (not draw.chance(0.05)), 20)  # One has no pairs.
    given = made_contiguous(tensors(draw, dtype, (rows, draw.size())))
    return _seldom_extreme(draw, dtype, {"self": given, "p": power})


def _range(dtype: str, power: float) -> tuple[float, float]:
    """The sizes whose differences can be raised to this power."""
    limits, root = float_limits(dtype), 1 / max(power, 1) if math.isfinite(power) else 1
    return limits.smallest_normal**root / limits.eps, (limits.largest / 2**20) ** root


def _seldom_extreme(draw: Draw, dtype: str, args: Args) -> Args:
    least, most = _range(dtype, args["p"])
    return mostly_moderate(draw, args, most, least, keeps_nan=False)


def _for_each_pair(args: Args) -> Array:
    """For each distance, the largest size in either row."""
    sizes = [np.abs(each.values).max(axis=-1, initial=0) for _, each in tensors_in(args)]
    pairs = np.maximum(sizes[0][..., :, None], sizes[-1][..., None, :])
    return np.asarray(pairs[np.triu_indices(len(pairs), 1)] if "self" in args else pairs)


def _leaves_range(args: Args, outputs: Sequence[Tensor]) -> Array:
    """Powers of differences may overflow or vanish, and a maximum may pass over NaN."""
    (least, most), sizes = _range(outputs[0].dtype, args["p"]), _for_each_pair(args)
    return np.asarray(((sizes > 0) & (sizes < least)) | ~(sizes < most))


def _may_use_products(args: Args) -> bool:
    rows = max(each.shape[-2] for _, each in tensors_in(args))
    mode = args.get("compute_mode", 2)
    return args["p"] == 2 and (mode == 1 or (not mode and rows > _MOST_ROWS_WITHOUT_PRODUCTS))


def _tolerances(args: Args) -> Sequence[Tolerance]:
    first = next(tensors_in(args))[1]
    if args["p"] == 0:
        return (Tolerance(free=_leaves_range),)
    # `|a|^2 + |b|^2 - 2ab` keeps the rounding of the squares, and its root is far larger.
    factor = float_limits(first.dtype).eps ** -0.5 if _may_use_products(args) else 0.0
    # The root's exponent is rounded too, which matters as the logarithm grows.
    terms = first.shape[-1]
    if args["p"] not in (1, 2, math.inf):
        terms += 576 if first.dtype == "float64" else 64
    return (
        Conditioned(terms=terms, cancels=lambda a: factor * _for_each_pair(a), free=_leaves_range),
    )


def _batches_broadcast(args: Args) -> bool:
    pairs = zip(args["x1"].shape[-3::-1], args["x2"].shape[-3::-1], strict=False)
    return all(first == second or 1 in (first, second) for first, second in pairs)


_POWER = rule("p-not-negative", lambda args: args["p"] >= 0, illegal.setting(p=-1.0))

OPS = (
    aten(
        "_cdist_forward",
        "reduction",
        _pair_calls,
        (
            rule(
                "matrices",
                lambda a: min(a["x1"].ndim, a["x2"].ndim) >= 2,
                illegal.reshaping("x1", lambda shape: shape[-1:]),
            ),
            rule(
                "rows-equally-long",
                lambda a: a["x1"].shape[-1] == a["x2"].shape[-1],
                illegal.other_size("x2", -1),
            ),
            rule(
                "batches-broadcast",
                _batches_broadcast,
                lambda draw, a: {
                    k: illegal.with_shape(a[k], (n, *a[k].shape[-2:]))
                    for k, n in (("x1", 2), ("x2", 3))
                },
            ),
            _POWER,
            illegal.is_one_of("compute_mode", (None, 0, 1, 2), (3, -1)),
            usually("usual-dtypes", lambda a: a["x1"].dtype == a["x2"].dtype in _DTYPES),
        ),
        _tolerances,
    ),
    aten(
        "_pdist_forward",
        "reduction",
        _self_calls,
        (
            # `torch.pdist` sees to these, and the op trusts it.
            illegal.has_rank("self", 2, enforced=False),
            usually("usual-p", _POWER.holds),
            rule(
                "self-contiguous",
                lambda a: a["self"].spec.same_strides(a["self"].contiguous().spec),
                lambda draw, a: {"self": a["self"].sliced()},
                enforced=False,
            ),
            illegal.has_dtype("self", _DTYPES, ("int32",), enforced=False),
        ),
        _tolerances,
    ),
)
