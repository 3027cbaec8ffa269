"""The quantized linear, or fully connected, layer."""

from opwitness.fuzz.generation.strategies.illegal import other_size, rule
from opwitness.fuzz.ops.int8 import fakes, products, references
from opwitness.fuzz.ops.int8.records import int8_op
from opwitness.fuzz.ops.types import Args, Draw
from opwitness.oracles.op_spec import StandIn

_LINEAR = products.Product(channel_dim=0)
_LONG_ROW = 512


def _calls(draw: Draw) -> Args:
    chosen = products.quantizations(draw)
    rows, outputs = draw.size(empty=0, wide=0.05), draw.size(usual=6, empty=0, wide=0.12)
    columns = draw.size(usual=8, empty=0, wide=0.25, long=0.06)
    if columns > _LONG_ROW and not draw.keeps_sizes:
        rows, outputs = min(rows, 2), min(outputs, 5)
    shapes = (rows, columns), (outputs, columns)
    return products.operands(draw, chosen, *shapes, lambda x, weight: weight @ x.swapaxes(1, 2))


_COLUMNS_MATCH = rule(
    "columns-match",
    lambda args: args["input"].shape[1] == args["weight"].shape[1],
    other_size("weight", 1),
)

OPS = (
    int8_op(
        f"linear({products.PARAMETERS})",
        _calls,
        _LINEAR.rules(2, _COLUMNS_MATCH),
        _LINEAR.tolerance,
        StandIn(references.linear, fakes.linear),
        shape=lambda args: (args["input"].shape[0], args["weight"].shape[0]),
        traits=products.TRAITS,
        simpler=products.simpler_calls,
    ),
)
