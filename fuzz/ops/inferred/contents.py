"""What is special about the values of an example's tensor, and so is kept in other calls."""

import re
from collections.abc import Sequence
from typing import Literal

import numpy as np

from opwitness.fuzz.generation.draw import Draw
from opwitness.fuzz.generation.strategies.payloads import below, choose, payloads
from opwitness.fuzz.ops.inferred.guessing.names import content_of
from opwitness.model.dtypes import DTYPES, FLOATS, Array, cast
from opwitness.model.tensor import Shape, Tensor

Pattern = Literal[
    "table", "rows", "few values", "labels", "sorted", "upper", "lower", "symmetric", "regions"
]

WORDS: dict[Pattern, str] = {
    "table": "keeps its values",
    "rows": "keeps its rows of bytes",
    "few values": "holds only the example's few values",
    "labels": "is from 0 to 1",
    "sorted": "is sorted",
    "upper": "is upper triangular",
    "lower": "is lower triangular",
    "symmetric": "is symmetric",
    "regions": "mostly holds boxes by their corners",
}
_LEAST_TO_TELL = 12  # Fewer elements may show a pattern by chance.
_LEAST_MASK = 1e4
_NAMES_OF_LABELS = re.compile(r"(?!.*mask).*(target|label)|y($|_)", re.IGNORECASE)


def pattern_of(name: str, tensor: Tensor, *, is_beside_codes: bool) -> Pattern | None:
    """The pattern in a float tensor. A rising one with an entry for each code is a table."""
    is_boxes = tensor.ndim == 2 and tensor.shape[1] in (4, 5) and content_of(name) == "regions"
    if tensor.dtype in FLOATS and tensor.data and is_boxes:
        return "regions"
    if tensor.dtype not in FLOATS or not tensor.data or tensor.numel < _LEAST_TO_TELL:
        return None
    values = tensor.values
    distinct = np.unique(values)
    if distinct.size == 1:
        return None
    if _NAMES_OF_LABELS.match(name) and distinct.tolist() == [0, 1]:
        return "labels"  # Unlike a mask's, they may also be soft.
    if distinct.size <= 3 and (np.isin(distinct, (0, 1, -1)) | (distinct <= -_LEAST_MASK)).all():
        return "few values"
    if tensor.ndim == 1:
        is_sorted = bool((np.diff(values) >= 0).all())
        is_symmetric = distinct[0] == -distinct[-1]
        has_a_tables_size = tensor.numel == 256 or (is_beside_codes and tensor.numel == 16)
        if has_a_tables_size and (is_sorted or (is_beside_codes and is_symmetric)):
            return "table"
        return "sorted" if is_sorted else None
    matrices: tuple[Pattern, ...] = ("upper", "lower", "symmetric")
    is_square = tensor.shape[-1] == tensor.shape[-2] > 3
    return next((p for p in matrices if is_square and has_pattern(p, tensor, tensor)), None)


def with_pattern(pattern: Pattern, example: Tensor, values: Array) -> Array:
    """The values, which have a tensor's shape and perhaps a row for each payload, made to fit."""
    if pattern == "sorted":
        return np.sort(np.nan_to_num(values, posinf=np.inf, neginf=-np.inf))
    if pattern == "labels":
        sizes = np.abs(np.nan_to_num(values, posinf=1, neginf=1))
        return np.asarray(np.minimum(sizes, 1 / np.maximum(sizes, 1)))
    if pattern in ("upper", "lower"):
        return np.triu(values) if pattern == "upper" else np.tril(values)
    if pattern == "symmetric" and values.shape[-1] == values.shape[-2]:
        is_upper = np.triu(np.ones(values.shape[-2:], bool))
        return np.where(is_upper, values, values.swapaxes(-1, -2))
    return values


def has_pattern(pattern: Pattern, example: Tensor, tensor: Tensor) -> bool:
    own = example.astype(tensor.dtype)
    if pattern == "table":
        return tensor.data == own.data
    if pattern == "rows":
        return {row.tobytes() for row in tensor.array} <= {row.tobytes() for row in own.array}
    if pattern == "few values":
        return bool(np.isin(tensor.numbers(), own.numbers()).all())
    values = tensor.values
    return np.array_equal(with_pattern(pattern, example, values), values, equal_nan=True)


def regions(draw: Draw, count: int, width: int, images: int, extent: float) -> Array:
    """Boxes by their two corners. A fifth column comes first, and says which image one is in."""
    size = (draw.n_payloads, count)
    corners = np.sort(below(draw.rng, (*size, 2, 2), 33) * extent / 32, axis=2).reshape(*size, 4)
    columns = np.concatenate([below(draw.rng, (*size, 1), images), corners], axis=2)
    return columns[:, :, -width:].reshape(draw.n_payloads, count * width)


def regions_like(draw: Draw, example: Tensor, shape: Shape, images: Sequence[Shape]) -> Array:
    """Boxes as large as the example's or as the images. Now and then one names a missing image."""
    count = min([int(example.values[:, 0].max()) + 1, *(each[0] for each in images)])
    extents = [float(example.values[:, -4:].max()), *(max(each[-2:]) for each in images)]
    return regions(draw, shape[0], shape[1], max(count, 1) + draw.chance(0.05), draw.pick(extents))


def values_like(
    draw: Draw, example: Tensor, pattern: Pattern | None, dtype: str, shape: Shape
) -> Array | None:
    """A row of values for each payload; `None` where any will do."""
    size = draw.n_payloads, int(np.prod(shape))
    if not example.data or example.dtype == "bool":
        return None
    if pattern == "rows":
        rows = example.array[below(draw.rng, (draw.n_payloads, shape[0]), example.shape[0])]
        return np.resize(rows, size)
    is_integral = DTYPES[example.dtype].kind == "int"
    if pattern == "table" or (is_integral and shape == example.shape):
        return np.tile(example.flat, (draw.n_payloads, 1))
    if is_integral or pattern == "few values" or draw.chance(0.5 if pattern == "labels" else 0.15):
        values = choose(draw.rng, size, example.numbers())
    else:
        values = payloads(draw, dtype, *shape)
        # They may be variances or probabilities, for which a negative value gives only NaN.
        if example.dtype in FLOATS and draw.chance(0.4 * bool(example.flat.min() >= 0)):
            values = np.abs(values)
    if pattern:
        shaped = cast(values, "float64").reshape(draw.n_payloads, *shape)
        values = with_pattern(pattern, example, shaped).reshape(size)
    return values
