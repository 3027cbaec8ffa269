"""Cross entropy between logits and class indices or probabilities."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from opwitness.fuzz.generation.strategies import illegal
from opwitness.fuzz.generation.strategies.illegal import other_size, rule, usually, with_element
from opwitness.fuzz.generation.strategies.indices import row_indices
from opwitness.fuzz.generation.strategies.tensors import Payloads, mostly_moderate, tensors
from opwitness.fuzz.ops.llm.error_bounds import Precision, Propagated, is_extreme
from opwitness.fuzz.ops.record import aten
from opwitness.fuzz.ops.types import Args, Array, Draw, Shape, Tensor, Trait
from opwitness.model.dtypes import FLOATS, float_limits
from opwitness.oracles.numerics.sensitivity import finite_size

_REDUCTIONS = ("none", "mean", "sum")
_USUAL_IGNORE_INDEX = -100


def _calls(draw: Draw) -> Args:
    dtype, rank, reduction = draw.pick(FLOATS), draw.pick((2,) * 5 + (1, 3, 4)), draw.integer(0, 2)
    is_soft, has_weight = draw.chance(0.15), draw.chance(0.25)
    smoothing = draw.pick((0.1, 0.5, 1.0)) if draw.chance(0.3) else 0.0
    ignored = _USUAL_IGNORE_INDEX if is_soft else draw.pick((_USUAL_IGNORE_INDEX,) * 3 + (0, 1, -1))
    rows = draw.size(empty=0.02, long=0.03)
    classes = draw.size(usual=6, empty=0, wide=0.15, long=0.1)
    if rows * classes > 20_000 and not draw.keeps_sizes:
        rows, classes = (rows, 4) if rows > classes else (4, classes)
    rest = [draw.size(usual=3, empty=0, wide=0) for _ in range(rank - 2)]
    shape = (classes,) if rank == 1 else (rows, classes, *rest)
    weights = draw.rng.uniform(0.1, 3, (draw.n_payloads, classes))
    args = mostly_moderate(draw, {"self": tensors(draw, dtype, shape)}, 2.0**14)
    return args | {
        "self": _partly_masked(draw, args["self"]) if draw.chance(0.1) else args["self"],
        "target": _probabilities(draw, dtype, shape) if is_soft else _indices(draw, shape, ignored),
        "weight": tensors(draw, dtype, (classes,), weights) if has_weight else None,
        "reduction": reduction,
        "ignore_index": ignored,
        "label_smoothing": smoothing,
    }


def _partly_masked(draw: Draw, logits: Payloads) -> Payloads:
    """Logits of -inf, as for the padding of a vocabulary."""
    is_masked = draw.rng.random(logits.values.shape) < 0.2
    values = np.where(is_masked, -np.inf, logits.values.astype(float))
    return tensors(draw, logits.spec.dtype, logits.spec.shape, values)


def _class_dim(rank: int) -> int:
    return min(rank - 1, 1)


def _without_classes(shape: Shape) -> Shape:
    dim = _class_dim(len(shape))
    return (*shape[:dim], *shape[dim + 1 :])


def _indices(draw: Draw, shape: Shape, ignored: int) -> Payloads:
    own = _without_classes(shape)
    indices = row_indices(draw, math.prod(own), shape[_class_dim(len(shape))])
    is_ignored = draw.rng.random(indices.shape) < draw.pick((0, 0.3))
    return tensors(draw, "int64", own, np.where(is_ignored, ignored, indices))


def _probabilities(draw: Draw, dtype: str, shape: Shape) -> Payloads:
    shares = draw.rng.random((draw.n_payloads, *shape)) ** 3
    shares /= shares.sum(axis=1 + _class_dim(len(shape)), keepdims=True)
    return tensors(draw, dtype, shape, shares.reshape(draw.n_payloads, -1))


def _is_soft(args: Args) -> bool:
    return bool(args["target"].shape == args["self"].shape)


def _classes(args: Args) -> int:
    return int(args["self"].shape[_class_dim(args["self"].ndim)])


class _Terms(NamedTuple):
    """Each array has a row for each token, and a column for each class."""

    logits: Array
    surprises: Array  # The negated logarithms of the probabilities.
    shares: Array  # How much each surprise counts in the result.
    is_used: Array  # Whether it is multiplied by its share at all, be that 0.


@np.errstate(all="ignore")
def _terms(args: Args) -> _Terms:
    classes, smoothing = _classes(args), args["label_smoothing"]

    def by_token(tensor: Tensor) -> Array:
        return np.moveaxis(tensor.values, _class_dim(tensor.ndim), -1).reshape(-1, classes)

    logits = by_token(args["self"])
    shifted = logits - logits.max(axis=1, keepdims=True)
    surprises = np.log(np.exp(shifted).sum(axis=1, keepdims=True)) - shifted
    weight = args["weight"].values if args["weight"] else 1.0
    if _is_soft(args):
        wanted, counts, total = by_token(args["target"]), np.ones((1, 1), bool), len(logits)
    else:
        indices = args["target"].numbers()[:, None]
        counts = indices != args["ignore_index"]
        wanted = counts & (indices == np.arange(classes))
        total = (wanted * weight).sum()
    shares = counts * weight * ((1 - smoothing) * wanted + smoothing / classes)
    is_used = np.broadcast_to(counts if smoothing or _is_soft(args) else wanted, logits.shape)
    is_mean = _REDUCTIONS[args["reduction"]] == "mean"
    return _Terms(logits, surprises, shares / total if is_mean and total else shares, is_used)


def _reduced(args: Args, by_token: Array) -> Array:
    if _REDUCTIONS[args["reduction"]] == "none":
        return by_token.reshape(_without_classes(args["self"].shape))
    return np.asarray(by_token.sum())


def _error(args: Args, size: Array, precision: Precision) -> Array:
    (stored, summed), terms = precision, _terms(args)
    tokens, classes = terms.logits.shape
    surprises, top = finite_size(terms.surprises), finite_size(terms.logits.max(1, keepdims=True))
    # The sum of exponentials, its logarithm and each surprise may be stored. The logarithm may be
    # added to the largest logit before another is subtracted.
    slips = stored.eps * (1 + math.log(classes) + surprises) + stored.smallest
    slips += summed.eps * (classes + 8 + top + surprises)
    length = classes + (tokens if args["reduction"] else 0)
    from_sums = (2 * stored.eps + length * summed.eps) * size
    underflow = stored.smallest * (terms.is_used * (surprises + 1)).sum(axis=1)
    overflow = precision.overflow(_reduced(args, (terms.is_used * surprises).sum(axis=1)))
    by_token = (terms.shares * slips).sum(axis=1) + underflow
    return np.asarray(_reduced(args, by_token) + from_sums + overflow)


def _free(args: Args, outputs: Sequence[Tensor]) -> Array:
    terms, dtype = _terms(args), args["self"].dtype
    has_no_top = is_extreme(terms.logits.max(axis=1, keepdims=True), dtype)
    is_vast = terms.surprises > min(float_limits(dtype).largest, 2.0**96)
    # An infinite surprise makes the loss infinite, unless its share is 0 or is rounded to that.
    is_settled = np.isinf(terms.logits) & (terms.shares >= float_limits(dtype).smallest_normal)
    is_unsettled = terms.is_used & (has_no_top | (is_vast & ~is_settled))
    return np.asarray(_reduced(args, is_unsettled.sum(axis=1)) > 0)


def _has_target_dtype(args: Args) -> bool:
    return args["target"].dtype in (FLOATS if _is_soft(args) else ("int64", "int32", "uint8"))


def _counted_targets(args: Args) -> Array:
    indices = np.zeros(0) if _is_soft(args) else args["target"].numbers()
    return np.asarray(indices[indices != args["ignore_index"]])


def _with_target(draw: Draw, args: Args, *wrong: int) -> Args | None:
    if _is_soft(args) or not (target := args["target"]).numel:
        return None
    return {"target": with_element(target, draw.integer(0, target.numel - 1), draw.pick(wrong))}


def _scalars(draw: Draw, args: Args) -> Args:
    return dict.fromkeys(("self", "target"), Tensor.of(1, args["self"].dtype)) | {"weight": None}


def _has_usual_shares(args: Args) -> bool:
    """Weights and probabilities are of the logits' dtype, and no two of them cancel."""
    dtype, weight, target = args["self"].dtype, args["weight"], args["target"]

    def is_within(tensor: Tensor, least: float, most: float) -> bool:
        values = tensor.numbers()
        return tensor.dtype == dtype and bool(((least <= values) & (values <= most)).all())

    is_target_usual = is_within(target, 0, 1) if _is_soft(args) else target.dtype == "int64"
    return is_target_usual and (weight is None or is_within(weight, 2**-10, 2**10))


_RULES = (
    rule("self-rank", lambda args: args["self"].ndim, _scalars),
    illegal.usually_floats("self"),
    # Eager also takes a target of the shape [1] with one row of logits.
    usually(
        "usual-target-rank", lambda a: _is_soft(a) or (a["self"].ndim, a["target"].ndim) != (1, 1)
    ),
    rule(
        "target-shape",
        lambda a: _is_soft(a) or a["target"].shape == _without_classes(a["self"].shape),
        other_size("target"),
    ),
    rule(
        "target-dtype",
        _has_target_dtype,
        lambda draw, a: {"target": a["target"].astype("int64" if _is_soft(a) else "float32")},
    ),
    rule(
        "target-not-negative",
        lambda args: (_counted_targets(args) >= 0).all(),
        lambda draw, args: _with_target(draw, args, -1, -2, -_classes(args) - 1, -(2**32)),
    ),
    rule(
        "target-in-range",
        lambda args: (_counted_targets(args) < _classes(args)).all(),
        lambda draw, args: _with_target(draw, args, _classes(args), _classes(args) + 1, 2**32),
    ),
    illegal.has_shape("weight", lambda args: (_classes(args),)),
    rule(
        "label-smoothing-at-most-one",
        lambda args: not args["label_smoothing"] > 1,
        illegal.setting(label_smoothing=1.5),
    ),
    usually("label-smoothing-not-negative", lambda args: args["label_smoothing"] >= 0),
    usually("usual-reduction", lambda args: 0 <= args["reduction"] < len(_REDUCTIONS)),
    usually("only-indices-are-ignored", lambda a: not _is_soft(a) or a["ignore_index"] < 0),
    usually("classes-not-empty", _classes),
    usually("usual-weights-and-targets", _has_usual_shares),
)


def _ignores_a_target(args: Args) -> bool:
    return not _is_soft(args) and _counted_targets(args).size < args["target"].numel


OPS = (
    aten(
        "cross_entropy_loss",
        "reduction",
        _calls,
        _RULES,
        Propagated(error=_error, free=_free),
        traits=(Trait("an-ignored-target", _ignores_a_target), Trait("soft-targets", _is_soft)),
        enums={"reduction": _REDUCTIONS},
    ),
)
