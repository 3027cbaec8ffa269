"""FBGEMM's ops on jagged data: rows of `values` that offsets or lengths cut into segments."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from opwitness.model.dtypes import Array


def complete_cumsum(values: Array) -> Array:
    zeros = np.zeros((*values.shape[:-1], 1), values.dtype)
    return np.concatenate([zeros, values.cumsum(axis=-1, dtype=values.dtype)], axis=-1)


def inclusive_cumsum(values: Array) -> Array:
    return values.cumsum(dtype=values.dtype).reshape(values.shape)


def exclusive_cumsum(values: Array) -> Array:
    return np.asarray(inclusive_cumsum(values) - values)


def _segments(values: Array, offsets: Array) -> Iterator[Array]:
    return (values[start:end] for start, end in itertools.pairwise(offsets))


def permute_segments(
    permute: Array, lengths: Array, values: Array, weights: Array | None, *_: object
) -> tuple[Array, Array, Array | None]:
    """A segment is an element of 1-D lengths, or a row of 2-D ones."""
    sizes = lengths if lengths.ndim == 1 else lengths.sum(axis=1)
    places = list(_segments(np.arange(len(values)), complete_cumsum(sizes)))
    order = np.concatenate([np.zeros(0, int), *(places[each] for each in permute)])
    return lengths[permute], values[order], None if weights is None else weights[order]


def permute_columns(pooled: Array, offsets: Array, permute: Array, *_: Array) -> Array:
    blocks = list(_segments(pooled.T, offsets))
    return np.concatenate([blocks[each] for each in permute]).T


def _wide(values: Array) -> Array:
    return values if values.dtype.kind == "i" else values.astype(np.float64)


def segment_sums(batch_size: int, offsets: Array, values: Array) -> Array:
    parts = _segments(_wide(values), offsets.astype(np.int64) * batch_size)
    return np.array([part.sum() for part in parts]).astype(values.dtype)


def padded(values: Array, offsets: Array, length: int, padding: float = 0) -> Array:
    dense = np.full((len(offsets) - 1, length, *values.shape[1:]), padding, values.dtype)
    for row, segment in zip(dense, _segments(values, offsets), strict=True):
        row[: len(segment)] = segment[:length]
    return dense


def padded_by_lists(
    values: Array, offsets: Sequence[Array], lengths: Sequence[int], padding: float
) -> Array:
    return padded(values, offsets[0], lengths[0], padding)


def packed(values: Array, lengths: Array, length: int) -> Array:
    return padded(values, complete_cumsum(lengths), length)


def unpadded(dense: Array, offsets: Sequence[Array], _: int | None) -> Array:
    """What lies past the dense tensor's length is 0."""
    values = np.zeros((offsets[0][-1], *dense.shape[2:]), dense.dtype)
    for row, segment in zip(dense, _segments(values, offsets[0]), strict=True):
        segment[: len(row)] = row[: len(segment)]
    return values


def softmax(values: Array, offsets: Array, _: int) -> Array:
    result, wide = np.zeros_like(values), _wide(values)
    for out, segment in zip(_segments(result, offsets), _segments(wide, offsets), strict=True):
        powers = np.exp(segment - segment.max(axis=0, initial=-np.inf))
        out[:] = powers / powers.sum(axis=0)
    return result


def times_matrices(values: Array, offsets: Array, matrices: Array, _: int) -> Array:
    matrix_of_row = np.repeat(matrices, np.diff(offsets), axis=0)
    return np.asarray((_wide(values)[:, :, None] * _wide(matrix_of_row)).sum(axis=1), values.dtype)


def check_bounds(
    rows_per_table: torch.Tensor,
    indices: torch.Tensor,
    offsets: torch.Tensor,
    mode: int,
    warning: torch.Tensor,
    *_: object,
) -> None:
    """Makes offsets rise to the number of indices, and an index out of its table 0. -1 is kept."""
    offsets[-1] = len(indices)
    offsets.copy_(offsets.clamp(0, len(indices)).cummax(0).values)
    starts = offsets[:: (len(offsets) - 1) // len(rows_per_table)].tolist()
    count = 0
    for rows, (start, end) in zip(rows_per_table, itertools.pairwise(starts), strict=True):
        part = indices[start:end]
        is_outside = (part < -1) | (part >= rows)
        count += int(is_outside.sum())
        part[is_outside] = 0
    if mode == 1:
        warning.fill_(count)
