"""Ways to turn a call into the one that its reference runs."""

from opwitness.model.case import Args, map_tensors
from opwitness.model.dtypes import COMPLEX_PARTS, FLOATS
from opwitness.model.tensor import Tensor

_WIDE = dict.fromkeys(FLOATS, "float64") | dict.fromkeys(COMPLEX_PARTS, "complex128")


def contiguous(args: Args) -> Args:
    return map_tensors(args, lambda _, tensor: tensor.contiguous())


def as_given(args: Args) -> Args:
    """For an op whose result depends on where the elements lie."""
    return args


def widened(args: Args) -> Args:
    """The same call in float64, on contiguous tensors."""

    def widen(_: str, tensor: Tensor) -> Tensor:
        return (
            tensor.astype(_WIDE[tensor.dtype]) if tensor.dtype in _WIDE else tensor
        ).contiguous()

    wide = map_tensors(args, widen)
    return {name: _WIDE.get(v, v) if type(v) is str else v for name, v in wide.items()}
