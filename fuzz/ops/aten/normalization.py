"""What batch, layer and group normalization share."""

from collections.abc import Sequence

import numpy as np

from opwitness.fuzz.generation.strategies.illegal import BreakableRule, rule, setting
from opwitness.fuzz.generation.strategies.tensors import mostly_moderate
from opwitness.fuzz.ops.types import Args, Array, Draw
from opwitness.model.dtypes import FLOATS, HALVES

# With no eps, constant values divide 0 by 0, and eager answers that in two ways.
EPS_POSITIVE = rule("eps-positive", lambda a: a["eps"] > 0, setting(eps=0.0), enforced=False)


def epsilons(draw: Draw) -> float:
    return draw.pick((1e-5, 1e-5, 1e-3, 0.5))


def parameter_dtypes(draw: Draw) -> tuple[str, str]:
    """The input's dtype, and that of its parameters and statistics."""
    dtype, is_mixed = draw.pick(FLOATS), draw.chance(0.6)
    return dtype, "float32" if is_mixed and dtype in HALVES else dtype


def usual_dtypes(names: Sequence[str]) -> BreakableRule:
    """Eager on the CPU refuses other mixtures, but CUDA takes some, and a kernel may too."""

    def holds(args: Args) -> bool:
        dtype, others = args["input"].dtype, {args[name].dtype for name in names if args[name]}
        return others <= {dtype} or (dtype in HALVES and others == {"float32"})

    def breaks(draw: Draw, args: Args) -> Args:
        return {name: args[name].astype(draw.pick(FLOATS)) for name in names if args[name]}

    return rule("usual-dtypes", holds, breaks, enforced=False)


def _limit(dtype: str) -> float:
    return 2.0 ** (300 if dtype == "float64" else 36)


def seldom_extreme(draw: Draw, args: Args) -> Args:
    limit = _limit(args["input"].spec.dtype)
    return mostly_moderate(draw, args, limit, 1 / limit)


def is_extreme(values: Array, args: Args) -> Array:
    """Values that make the result depend on how the formula is arranged.

    `(x - mean) * scale` and `x * scale - mean * scale` differ at an infinity, and when a product
    of three such values leaves the accumulator's range.
    """
    return is_beyond(values, _limit(args["input"].dtype))


def is_beyond(values: Array, limit: float) -> Array:
    """Where a value is larger than `limit`, or is not 0 and is smaller than its reciprocal."""
    sizes = np.abs(values)
    return np.asarray((sizes > limit) | ((sizes > 0) & (sizes < 1 / limit)))
