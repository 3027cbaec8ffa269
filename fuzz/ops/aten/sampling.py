"""Random ops. Their values are judged only for being possible."""

from collections.abc import Sequence

import numpy as np

from opwitness.fuzz.generation.strategies import illegal
from opwitness.fuzz.generation.strategies.illegal import rule, usually
from opwitness.fuzz.generation.strategies.operands import FLOATING, any_shapes
from opwitness.fuzz.generation.strategies.tensor_options import NOT_PINNED, tensor_options
from opwitness.fuzz.generation.strategies.tensors import tensors
from opwitness.fuzz.ops.aten.factories import sized
from opwitness.fuzz.ops.record import aten
from opwitness.fuzz.ops.types import Args, Array, Draw, Tensor
from opwitness.model.dtypes import FLOATS, cast, float_limits
from opwitness.oracles.numerics.reference_calls import contiguous
from opwitness.oracles.numerics.tolerances import Within

_Limits = tuple[Array | float, Array | float]

# One normal value in 10^23 lies further out.
_FURTHEST_NORMAL = 10.0


def _below_one(args: Args, outputs: Sequence[Tensor]) -> _Limits:
    return 0.0, 1 - float_limits(outputs[0].dtype).eps / 2


def _permutation_calls(draw: Draw) -> Args:
    dtype = tensor_options(draw, ("int64", "int32", "int16", "uint8", "float32", "float64"))
    count = draw.size(usual=8, long=0.03)
    return dtype | {"n": min(count, 256) if dtype["dtype"] == "uint8" else count}


def _counts_exactly(args: Args) -> bool:
    edge = np.array([args["n"] - 1, args["n"] - 2]).clip(0)
    return args["dtype"] != "bool" and bool((cast(edge, args["dtype"] or "int64") == edge).all())


def _each_once(args: Args, outputs: Sequence[Tensor]) -> _Limits:
    """The nearest permutation: each repeated or out-of-range value becomes a missing one."""
    got = outputs[0].numbers()
    is_kept = np.zeros(got.size, bool)
    is_kept[np.unique(got, return_index=True)[1]] = True
    is_kept &= np.isin(got, np.arange(got.size))
    nearest = got.copy()
    nearest[~is_kept] = np.setdiff1d(np.arange(got.size), got)
    return nearest, nearest


def _dropout_calls(draw: Draw) -> Args:
    options = {
        "p": draw.pick((0.5, 0.0, 1.0, 0.25, 0.9)),
        "train": draw.pick((True, True, False, None)),
    }
    return options | {"input": tensors(draw, draw.pick(FLOATING), any_shapes(draw))}


def _drop_chance(args: Args) -> float:
    return 0.0 if args["train"] is False else float(args["p"])


def _follows_own_mask(args: Args, outputs: Sequence[Tensor]) -> _Limits:
    given, chance = args["input"].values, _drop_chance(args)
    limits = float_limits(args["input"].dtype)
    exact = given * (outputs[1].values != 0) * (0 if chance == 1 else 1 / (1 - chance))
    is_scaled = (chance > 0) & (exact != 0)
    slack = np.where(is_scaled, 2 * limits.eps * np.abs(exact) + limits.smallest, 0)
    # A dropped infinity may be multiplied by 0 or replaced, and a scaled value may overflow.
    is_judged = np.isfinite(given) & (np.abs(exact) + slack <= limits.largest)
    return np.where(is_judged, exact - slack, np.nan), exact + slack


def _possible_masks(args: Args, outputs: Sequence[Tensor]) -> _Limits:
    return int(_drop_chance(args) == 0), int(_drop_chance(args) < 1)


_FLOAT_DTYPE = usually("usually-floats", lambda args: args["dtype"] in (None, *FLOATS))
_UNIFORM = Within(limits=_below_one)
_NORMAL = Within(limits=lambda args, outputs: (-_FURTHEST_NORMAL, _FURTHEST_NORMAL))

OPS = (
    sized("rand", _FLOAT_DTYPE, dtypes=FLOATING, family="random", tolerances=_UNIFORM),
    sized("randn", _FLOAT_DTYPE, dtypes=FLOATING, family="random", tolerances=_NORMAL),
    aten(
        "randperm",
        "random",
        _permutation_calls,
        (illegal.at_least("n", 0), usually("dtype-counts-to-n", _counts_exactly), NOT_PINNED),
        Within(limits=_each_once),
        reference_call=contiguous,
    ),
    aten(
        "native_dropout",
        "random",
        _dropout_calls,
        (
            rule(
                "p-is-a-probability",
                lambda a: 0 <= a["p"] <= 1 or a["train"] is False or not a["input"].data,
                lambda draw, args: {"p": draw.pick((1.5, -0.5))},
            ),
            usually("usual-p", lambda args: 0 <= args["p"] <= 1),
            illegal.usually_floats("input"),
        ),
        (Within(limits=_follows_own_mask), Within(limits=_possible_masks)),
        reference_call=contiguous,
    ),
)
