"""The values at which one seeded op's result is open, or less accurate than its inputs suggest."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from opwitness.model.case import Args
from opwitness.model.dtypes import Array, float_limits
from opwitness.model.tensor import Tensor
from opwitness.oracles.numerics.tolerances import Freedom


def _at_the_kink(args: Args, outputs: Sequence[Tensor]) -> Array:
    return np.asarray((args["self"].values == args["target"].values) & (args["beta"] == 0))


def _below_the_domain(args: Args, outputs: Sequence[Tensor]) -> Array:
    return np.asarray(args["self"].values <= (args["p"] - 1) / 2)


def _past_the_exponential(args: Args, outputs: Sequence[Tensor]) -> Array:
    return np.asarray(args["output"].values > math.log(float_limits("float32").largest))


OPEN_ELEMENTS: Mapping[str, Freedom] = {
    "smooth_l1_loss_backward": _at_the_kink,
    "mvlgamma": _below_the_domain,
    "special_multigammaln": _below_the_domain,
    "_log_softmax_backward_data": _past_the_exponential,
}


def gain_of_a_norm(name: str, args: Args) -> float:
    """What a norm of single elements multiplies them by before it subtracts their means.

    Its result does not depend on those elements, so moving them shows nothing of that.
    """
    if "_norm" not in name or not {"input", "eps"} <= args.keys() or "rms" in name:
        return 1.0
    shape = args["input"].shape
    if "normalized_shape" in args:
        size = math.prod(args["normalized_shape"])
    elif "batch" in name:
        size = math.prod(shape[:1] + shape[2:])
    elif "num_groups" in args:
        size = math.prod(shape[1:]) // max(args["num_groups"], 1)
    else:
        size = math.prod(shape[2:])
    return max(1 / math.sqrt(args["eps"]), 1) if size == 1 and args["eps"] > 0 else 1.0
