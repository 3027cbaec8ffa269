"""Edits for the shrinker that change a tensor of codes together with its options."""

from collections.abc import Iterator

import numpy as np

from opwitness.fuzz.generation.signedness import recoded_call, zero_point_options
from opwitness.fuzz.ops.int8.codes import RANGES, middle
from opwitness.fuzz.ops.types import Args, Tensor

LIMITS = ("activation_min", "activation_max")

_FEW = 5


def no_limits(dtype: str) -> Args:
    return dict(zip(LIMITS, RANGES[dtype], strict=True))


def _moved(tensor: Tensor, by: int) -> Tensor:
    return Tensor.laid_out(tensor.spec, np.clip(tensor.numbers() + by, *RANGES[tensor.dtype]))


def plainer_grids(args: Args, first: str) -> Iterator[Args]:
    """The call in int8, without limits, or without one zero point. `first` names its input."""
    dtype = args[first].dtype
    yield recoded_call(args, args.keys(), "int8")
    if LIMITS[0] in args:
        yield args | no_limits(dtype)
    if "output_zero_point" in args:
        yield args | {"output_zero_point": middle(dtype)}
    for name, option in zero_point_options(args).items():
        if option:
            centre = middle(args[name].dtype)
            yield args | {option: centre}
            moved = _moved(args[name], centre - args[option])
            yield args | {option: centre, name: moved}


def with_small_codes(args: Args) -> Args:
    """Codes that count up from each zero point. A defect may survive a cut only with new values."""
    for name, option in zero_point_options(args).items():
        tensor = args[name]
        values = (args[option] if option else 0) + 1 + np.arange(tensor.numel) % _FEW
        values = np.where(values > RANGES[tensor.dtype][1], values - 2 * _FEW, values)
        args = args | {name: Tensor.laid_out(tensor.spec, values)}
    return args
