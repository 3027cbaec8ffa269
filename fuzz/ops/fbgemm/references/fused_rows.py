"""FBGEMM's fused rows: codes with the lowest bits first, then a scale and a minimum.

Those two are float32 after 8-bit codes, and float16 after narrower ones.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np

from opwitness.model.dtypes import Array, cast

_LEAST_RANGE = np.float32(1e-8)  # Added to an 8-bit row's range before it is divided by.


class Grid(NamedTuple):
    """Each has a last dimension of 1, apart from `steps`."""

    scale: Array
    minimum: Array
    steps: Array  # How many scales above the minimum each value lies, before rounding.


def tail_bytes(bits: int) -> int:
    return 8 if bits == 8 else 4


def grid_of(bits: int, values: Array) -> Grid:
    values = cast(values, "float32")
    low, high = values.min(axis=-1, keepdims=True), values.max(axis=-1, keepdims=True)
    levels = np.float32(2**bits - 1)
    if bits == 8:
        span = high - low
        return Grid(span / levels, low, (values - low) * (levels / (span + _LEAST_RANGE)))
    minimum = cast(low, "float16")
    scale = cast((high - minimum) / levels, "float16")
    scale = np.where(scale == 0, np.float16(1), scale)
    return Grid(scale, minimum, (values - minimum) / scale)


def pack(bits: int, codes: Array, scale: Array, minimum: Array) -> Array:
    per_byte = 8 // bits
    padding = [(0, 0)] * (codes.ndim - 1) + [(0, -codes.shape[-1] % per_byte)]
    padded = np.pad(codes.astype(np.uint8), padding)
    packed = sum(padded[..., at::per_byte] << np.uint8(at * bits) for at in range(per_byte))
    tail = cast(np.concatenate([scale, minimum], axis=-1), "float32" if bits == 8 else "float16")
    return np.concatenate([packed, np.ascontiguousarray(tail).view(np.uint8)], axis=-1)


def quantize(bits: int | None, values: Array, *options: Any) -> Array:
    bits = bits or options[0]
    grid = grid_of(bits, values)
    codes = np.clip(np.nan_to_num(np.rint(grid.steps)), 0, 2**bits - 1)
    return pack(bits, codes, grid.scale, grid.minimum)


def terms(bits: int, rows: Array) -> tuple[Array, Array]:
    """Each code times its scale, and each row's minimum, in float64."""
    end = rows.shape[-1] - tail_bytes(bits)
    tail = np.ascontiguousarray(rows[..., end:]).view(np.float32 if bits == 8 else np.float16)
    codes = (rows[..., :end, None] >> np.arange(0, 8, bits)) & (2**bits - 1)
    codes = codes.reshape(*rows.shape[:-1], end * 8 // bits)
    wide = cast(tail, "float64")
    return codes * wide[..., :1], wide[..., 1:]


def dequantize(bits: int | None, rows: Array, *options: Any) -> Array:
    scaled, minimum = terms(bits or options[0], rows)
    return np.asarray(scaled + minimum)


def bag_sums(
    table: Array, indices: Array, offsets: Array, weights: Array | None, include_last: bool
) -> Array:
    rows = table[indices] * (1.0 if weights is None else cast(weights, "float64")[:, None])
    ends = offsets if include_last else np.append(offsets, len(indices))
    sums = [rows[start:end].sum(axis=0) for start, end in itertools.pairwise(ends)]
    return np.array(sums).reshape(len(ends) - 1, table.shape[1])


def lookup(bits: int, weight: Array, indices: Array, offsets: Array, *options: Any) -> Array:
    *_, per_sample_weights, _, include_last_offset = options
    table = dequantize(bits, weight)
    return bag_sums(table, indices, offsets, per_sample_weights, include_last_offset)
