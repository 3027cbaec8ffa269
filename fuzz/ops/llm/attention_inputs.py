"""Sizes, values and masks for the ops that compute attention."""

from typing import NamedTuple

import numpy as np

from opwitness.fuzz.generation.draw import LONGEST_WIDE
from opwitness.fuzz.generation.strategies.payloads import below, payloads
from opwitness.fuzz.generation.strategies.tensors import Payloads, tensors
from opwitness.fuzz.ops.llm.error_bounds import seldom_extreme
from opwitness.fuzz.ops.types import Args, Array, Draw, Shape
from opwitness.model.dtypes import cast, float_limits

# Fused kernels take only widths like these.
_HEAD_WIDTHS = (8, 16, 32, 64, 128)
_MOST_ELEMENTS = 1 << 16  # Of the queries, the keys or the scores, unless one head needs more.


class Sizes(NamedTuple):
    batch: int
    key_heads: int
    group: int  # How many heads of queries share a head of keys.
    queries: int
    keys: int
    width: int

    @property
    def heads(self) -> int:
        return self.key_heads * self.group


def scales(draw: Draw) -> float | None:
    return draw.pick((None, None, None, 1.0, 0.125, 0.3, 2.0))


def _head_widths(draw: Draw) -> int:
    return draw.pick(_HEAD_WIDTHS) if draw.chance(0.35) else draw.size(empty=0, wide=0.05)


def sizes(draw: Draw, *, is_grouped: bool, empty: float = 0.01) -> Sizes:
    """Mostly small; else with keys or queries past a kernel's blocks, and few of the rest."""
    is_square, group = draw.chance(0.3), draw.pick((2, 2, 3, 4, 1)) if is_grouped else 1
    batch, key_heads = draw.size(usual=2, empty=empty, wide=0), draw.size(usual=3, empty=0, wide=0)
    keys = draw.size(usual=6, empty=empty, wide=0.2, long=0.1)
    if is_square and keys <= 4 * LONGEST_WIDE:
        queries = keys
    else:
        queries = draw.size(empty=empty, wide=0.1, long=0.01)
    width = _head_widths(draw)
    if draw.keeps_sizes:
        # Their product would be vast if both were grown.
        return Sizes(batch, key_heads, group, min(queries, 2**20 // (keys + 1)), keys, width)
    if queries != keys and min(queries, keys) > 4 and max(queries, keys) > LONGEST_WIDE:
        queries, keys = (queries, 4) if queries > keys else (4, keys)
    if max(queries, keys) * width > 4 * _MOST_ELEMENTS:
        width = 32
    per_head = max(queries * keys, queries * width, keys * width)
    if batch * key_heads * group * per_head > _MOST_ELEMENTS:
        batch, key_heads, group = min(batch, 1), 1, min(group, 2)
    return Sizes(batch, key_heads, group, queries, keys, width)


def projections(draw: Draw, dtype: str, query: Shape, key: Shape, value: Shape) -> list[Payloads]:
    """Queries, keys and values of these shapes.

    Random scores put nearly all the weight on a few keys, and random values cancel. Either hides
    what a long sum loses, so the scores are often close and the values often alike.
    """
    sharpness = draw.pick((1, 1, 2**-3, 2**-7))
    likeness = draw.pick(("none", "none", "none", "sign", "mean", "mean"))
    queries = cast(payloads(draw, dtype, *query), "float64") * sharpness
    values = cast(payloads(draw, dtype, *value), "float64")
    if likeness == "sign":
        values = np.abs(values)
    elif likeness == "mean":
        values = (1 + values / 32) * draw.rng.uniform(-4, 4, (draw.n_payloads, 1))
    args: Args = {
        "query": tensors(draw, dtype, query, queries),
        "key": tensors(draw, dtype, key),
        "value": tensors(draw, dtype, value, values),
    }
    return list(seldom_extreme(draw, args, dtype).values())


def _visible(draw: Draw, shape: Shape) -> Array:
    """Which keys each query sees: any, those before or after some padding, or a sliding window."""
    size, (queries, keys) = (draw.n_payloads, *shape), shape[-2:]
    style = draw.pick(("anywhere", "anywhere", "left padding", "right padding", "window"))
    if style == "anywhere":
        visible = draw.rng.random(size) < 0.6
    elif style == "window":
        behind = np.arange(queries)[:, None] + max(keys - queries, 0) - np.arange(keys)
        visible = (behind >= 0) & (behind <= below(draw.rng, (*size[:-2], 1, 1), keys))
    else:
        visible = np.arange(keys) <= below(draw.rng, (*size[:-2], 1, 1), keys)
        visible = np.broadcast_to(visible[..., ::-1] if style == "left padding" else visible, size)
    if draw.chance(0.85):  # A query that sees no key shows little.
        last = np.arange(keys) == keys - 1
        visible = visible | (last & ~visible.any(axis=-1, keepdims=True))
    return np.asarray(visible)


def masks(draw: Draw, dtype: str, shape: Shape) -> Payloads:
    """A boolean mask, or one that is added: -inf or a low number, and elsewhere 0 or a bias."""
    values = _visible(draw, shape)
    if dtype != "bool":
        hidden = draw.pick((-np.inf, -np.inf, -np.inf, -float_limits(dtype).largest, -1e4))
        bias = draw.rng.standard_normal(values.shape) * draw.pick((0, 1, 4))
        values = np.where(values, bias, hidden)
    return tensors(draw, dtype, shape, values.reshape(draw.n_payloads, -1))
