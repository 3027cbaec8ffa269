"""The gradient of a table lookup."""

import numpy as np

from opwitness.fuzz.generation.strategies import illegal, operands
from opwitness.fuzz.generation.strategies.illegal import other_size, rule
from opwitness.fuzz.generation.strategies.tensors import tensors
from opwitness.fuzz.ops.aten.embedding import lookups
from opwitness.fuzz.ops.record import aten
from opwitness.fuzz.ops.types import Args, Array, Draw
from opwitness.model.dtypes import INDEX_DTYPES
from opwitness.oracles.numerics.tolerances import Accumulated


def _calls(draw: Draw) -> Args:
    dtype, is_scaled, is_padded = draw.pick(operands.FLOATING), draw.chance(0.3), draw.chance(0.4)
    rows = draw.size(empty=0.02)
    indices = lookups(draw, rows, long=0.03)
    columns = draw.size(empty=0.02, wide=0.1 if indices.spec.numel < 20 else 0)
    return {
        "grad_output": tensors(draw, dtype, (*indices.spec.shape, columns)),
        "indices": indices,
        "num_weights": rows,
        "padding_idx": draw.integer(0, rows - 1) if is_padded and rows else -1,
        "scale_grad_by_freq": is_scaled,
    }


def _terms(args: Args) -> Array:
    hits = np.bincount(args["indices"].flat, minlength=args["num_weights"])
    return np.repeat(hits + 1, args["grad_output"].shape[-1])


def _has_row_for_each_index(args: Args) -> bool:
    gradient = args["grad_output"]
    return bool(gradient.ndim and gradient.shape[:-1] == args["indices"].shape)


OPS = (
    aten(
        "embedding_dense_backward",
        "embedding",
        _calls,
        (
            illegal.has_dtype("indices", INDEX_DTYPES, ("float32", "int16")),
            illegal.at_least("num_weights", 0),
            # The op trusts its forward pass.
            rule(
                "a-row-for-each-index",
                _has_row_for_each_index,
                other_size("grad_output", 0),
                enforced=False,
            ),
            *illegal.indices_in_range("indices", lambda args: args["num_weights"], enforced=False),
            illegal.usually_floats("grad_output"),
        ),
        lambda args: (Accumulated(terms=_terms, averages=args["scale_grad_by_freq"]),),
    ),
)
