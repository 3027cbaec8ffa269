"""What ops that move the elements of one tensor, and compute nothing, have in common."""

from collections.abc import Callable
from typing import Any

from opwitness.fuzz.generation.strategies.illegal import reshaping, rule
from opwitness.fuzz.generation.strategies.operands import ANY, any_shapes
from opwitness.fuzz.generation.strategies.tensors import tensors
from opwitness.fuzz.ops.record import aten
from opwitness.fuzz.ops.types import Args, Draw, Op, Rule, Shape

# Draws the arguments other than `self`, given its dtype and shape. It may replace `self` too.
Options = Callable[[Draw, str, Shape], Args]


def no_options(draw: Draw, dtype: str, shape: Shape) -> Args:
    return {}


def moving(
    names: str, options: Options, *rules: Rule, least: int = 0, grows: bool = False, **fields: Any
) -> list[Op]:
    """Records for these ops. `least` is their lowest rank. An op that `grows` gets small inputs."""

    def calls(draw: Draw) -> Args:
        dtype = draw.pick(ANY)
        shape = any_shapes(draw, least, most=100, long=0) if grows else any_shapes(draw, least)
        args = options(draw, dtype, shape)
        return args if "self" in args else args | {"self": tensors(draw, dtype, shape)}

    if least:
        too_low = reshaping("self", lambda shape: shape[: least - 1])
        rules = (rule("self-rank", lambda args: args["self"].ndim >= least, too_low), *rules)
    return [aten(name, "movement", calls, rules, **fields) for name in names.split()]
