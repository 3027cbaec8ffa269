"""Values for those tensors of a model's calls in which zeros would show nothing."""

from collections.abc import Callable

import numpy as np

from opwitness.model.case import Args
from opwitness.model.dtypes import Array
from opwitness.model.limits import MAX_ELEMENTS
from opwitness.model.tensor import Shape, Tensor


def _causal(shape: Shape) -> Array:
    queries, keys = (1, 1, *shape)[-2:]
    return np.tri(queries, keys, max(keys - queries, 0), bool)


def _counting(shape: Shape) -> Array:
    return np.arange(shape[-1] if shape else 1)


# A mask of zeros hides every key, and equal positions make the order of writes matter.
_VALUES: dict[str, tuple[str, str, Callable[[Shape], Array]]] = {
    "aten.scaled_dot_product_attention.default": ("attn_mask", "bool", _causal),
    "aten.index_copy.default": ("index", "int64", _counting),
    "llama.update_cache_with_indices.default": ("indices", "int64", _counting),
}


def with_telling_values(op: str, args: Args) -> Args:
    if op not in _VALUES:
        return args
    name, dtype, values = _VALUES[op]
    given = args[name]
    if given is None or given.dtype != dtype or given.numel > MAX_ELEMENTS:
        return args
    return args | {name: Tensor.laid_out(given.spec, np.resize(values(given.shape), given.shape))}
