"""`index_copy`, with which a static cache takes new keys and values."""

import math

from opwitness.fuzz.generation.strategies import dims, illegal, operands
from opwitness.fuzz.generation.strategies.illegal import usually
from opwitness.fuzz.generation.strategies.tensors import tensors
from opwitness.fuzz.ops.llm.cache import are_distinct, distinct_positions
from opwitness.fuzz.ops.record import aten
from opwitness.fuzz.ops.types import Args, Draw


def _calls(draw: Draw) -> Args:
    dtype, shape = draw.pick(operands.ANY), operands.any_shapes(draw, 1, most=200)
    dim = dims.one(draw, len(shape))
    count = min(draw.size(wide=0.1 if math.prod(shape) < 200 else 0), shape[dim])
    return {
        "self": tensors(draw, dtype, shape),
        "dim": dim,
        "index": distinct_positions(draw, "int64", (count,), shape[dim]),
        "source": tensors(draw, dtype, dims.resized(shape, dim, count)),
    }


_RULES = (
    dims.in_range(),
    illegal.has_rank("index", 0, 1),
    illegal.has_dtype("index", ("int64",), ("int32", "float32"), enforced=False),
    illegal.shares_dtype("source", "self"),
    # Eager takes a 0-d tensor for one of the shape [1], in some combinations.
    usually("no-scalars", lambda args: args["self"].ndim and args["source"].ndim),
    illegal.has_shape(
        "source", lambda a: dims.resized(a["self"].shape, a["dim"], a["index"].numel)
    ),
    *illegal.indices_in_range("index", lambda args: args["self"].shape[args["dim"]]),
    are_distinct("index"),
)

OPS = (aten("index_copy", "indexing", _calls, _RULES),)
