"""How far attention may be from its exact result, and where it has no one right result."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from opwitness.fuzz.ops.llm.error_bounds import Precision, Propagated, is_extreme
from opwitness.fuzz.ops.types import Args, Array, Tensor
from opwitness.oracles.numerics.sensitivity import finite_size

# An online softmax multiplies by one more `exp` whenever a block of keys raises its maximum.
_ULPS_OF_EXP, _ULPS_PER_KEY = 8, 2


class Operands(NamedTuple):
    """A call in float64, with a head of keys and values for each head of queries."""

    query: Array  # [..., queries, width]
    key: Array  # [..., keys, width]
    value: Array  # [..., keys, value width]
    bias: Array  # [..., queries, keys] or less. It is -inf where a key is hidden.
    scale: float
    heads_last: bool = False  # The result is [batch, queries, heads, value width].

    def as_result(self, values: Array) -> Array:
        """Turn an array between the result's order of dimensions and that of the operands."""
        return values.swapaxes(1, 2) if self.heads_last else values


def causal_bias(queries: int, keys: int, start: int = 0) -> Array:
    """Query `i` sees the keys up to `start + i`."""
    return np.where(np.arange(keys) <= start + np.arange(queries)[:, None], 0.0, -np.inf)


def with_heads(values: Array, heads: int) -> Array:
    """Grouped keys or values, with each head repeated for the queries that share it."""
    return np.repeat(values, heads // max(values.shape[-3], 1), axis=-3)


def _error(given: Operands, size: Array, precision: Precision) -> Array:
    stored, summed = precision
    query, key, value = (np.where(np.isfinite(each), each, 0) for each in given[:3])
    key, value = key.swapaxes(-1, -2), np.abs(value)
    is_seen = np.isfinite(given.bias)
    scores = np.where(is_seen, given.scale * (query @ key) + given.bias, -np.inf)
    top = scores.max(axis=-1, keepdims=True, initial=np.finfo(float).min)

    # The scaled queries, their products with the keys, and the masked scores may each be stored.
    products = given.scale * (np.abs(query) @ np.abs(key))
    slip = (2 * stored.eps + (query.shape[-1] + 4) * summed.eps) * products
    slip += (stored.eps + 2 * summed.eps) * finite_size(given.bias)
    lengths = np.abs(query).sum(-1, keepdims=True) + np.abs(key).sum(-2, keepdims=True) + 1
    slip += stored.smallest * max(given.scale, 1) * lengths
    slip += summed.eps * (finite_size(scores - top) + _ULPS_OF_EXP)
    # Only differences between scores matter, so the best key's error is moved onto the others.
    is_best = scores == top
    is_best &= is_best.cumsum(axis=-1) == 1
    slip = np.where(is_best, 0, slip + (slip * is_best).sum(axis=-1, keepdims=True))

    weights = np.exp(scores - top)
    gains = np.exp(np.minimum(scores - top + slip, 100)) - weights
    least_total = np.maximum((weights * np.exp(-slip)).sum(axis=-1, keepdims=True), 1)
    from_scores = (gains @ value + gains.sum(axis=-1, keepdims=True) * size) / least_total

    # The weights may be stored before they meet the values, but no sum may be kept that narrow.
    seen = np.broadcast_to(is_seen, scores.shape).astype(float)
    keys = seen.sum(axis=-1, keepdims=True)
    relative = stored.eps + (_ULPS_PER_KEY * keys + 4) * summed.eps
    from_sums = relative * ((weights + gains) @ value) / least_total
    magnitude, largest = seen @ value, products.max(axis=-1, keepdims=True, initial=0)
    underflow = precision.smallest * magnitude + summed.smallest * keys
    overflow = precision.overflow(np.maximum(magnitude, largest / min(given.scale, 1)))
    # Whatever its weights, the result is an average of the values.
    spread = 2 * value.max(axis=-2, keepdims=True, initial=0)
    return np.asarray(np.minimum(from_scores + from_sums, spread) + underflow + overflow)


def _free(given: Operands, result: Tensor) -> Array:
    query, key, value = (is_extreme(each, result.dtype) for each in given[:3])
    is_hidden = np.broadcast_to(given.bias == -np.inf, (*query.shape[:-1], key.shape[-2]))
    extreme_scores = query.any(axis=-1, keepdims=True) | key.any(axis=(-1, -2), keepdims=True)
    extreme_scores |= ~(given.bias < np.inf).all(axis=-1, keepdims=True)
    free = extreme_scores | value.any(axis=-2, keepdims=True)
    # A hidden key may be skipped or be multiplied by 0, which differ at a NaN.
    nans = np.isnan(given.value) | np.isnan(given.key).any(axis=-1, keepdims=True)
    if nans.any():
        free |= is_hidden.astype(float) @ nans > 0
    # For a query that sees no key, PyTorch's documented formula gives NaN and its kernels give 0.
    got = given.as_result(result.values)
    return np.asarray(free | is_hidden.all(axis=-1, keepdims=True) & (np.isnan(got) | (got == 0)))


def attention_tolerance(operands_of: Callable[[Args], Operands]) -> Propagated:
    """The tolerance of an op whose calls `operands_of` reads."""

    def error(args: Args, size: Array, precision: Precision) -> Array:
        given = operands_of(args)
        return given.as_result(_error(given, given.as_result(size), precision))

    def free(args: Args, outputs: Sequence[Tensor]) -> Array:
        given = operands_of(args)
        return given.as_result(_free(given, outputs[0]))

    return Propagated(error=error, free=free)
