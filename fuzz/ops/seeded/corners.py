"""The values at which one seeded op's result is open, or less accurate than its inputs suggest."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from opwitness.model.case import Args
from opwitness.model.dtypes import Array
from opwitness.model.tensor import Tensor
from opwitness.oracles.numerics.sensitivity import finite_size
from opwitness.oracles.numerics.tolerances import Freedom

# Its exponential leaves room for a product in float32.
_LARGEST_EXPONENT = 64


def _at_the_kink(args: Args, outputs: Sequence[Tensor]) -> Array:
    return np.asarray((args["self"].values == args["target"].values) & (args["beta"] == 0))


def _below_the_domain(args: Args, outputs: Sequence[Tensor]) -> Array:
    return np.asarray(args["self"].values <= (args["p"] - 1) / 2)


def _past_the_exponential(args: Args, outputs: Sequence[Tensor]) -> Array:
    return np.asarray(args["output"].values > _LARGEST_EXPONENT)


def _largest(tensor: Tensor | None) -> float:
    return float(finite_size(tensor.numbers()).max(initial=0)) if tensor else 0.0


def _scores_may_overflow(args: Args, outputs: Sequence[Tensor]) -> Array:
    query, key = (np.linalg.norm(finite_size(args[k].values), axis=-1) for k in ("query", "key"))
    scale = max(args["query"].shape[-1], 1) ** -0.5 if args["scale"] is None else args["scale"]
    score = query.max(initial=0) * key.max(initial=0) * abs(scale) + _largest(args["attn_mask"])
    return np.asarray(score + _largest(args["logsumexp"]) > _LARGEST_EXPONENT)


def _paths_may_overflow(args: Args, outputs: Sequence[Tensor]) -> Array:
    saved = _largest(args["log_alpha"]) + _largest(args["neg_log_likelihood"])
    steps = len(args["log_probs"].values) + 1
    return np.asarray(saved + steps * _largest(args["log_probs"]) > _LARGEST_EXPONENT)


OPEN_ELEMENTS: Mapping[str, Freedom] = {
    "smooth_l1_loss_backward": _at_the_kink,
    "mvlgamma": _below_the_domain,
    "special_multigammaln": _below_the_domain,
    "_log_softmax_backward_data": _past_the_exponential,
    "_scaled_dot_product_flash_attention_for_cpu_backward": _scores_may_overflow,
    "_ctc_loss_backward": _paths_may_overflow,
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
