"""The interpreter's values. Each holds a block for every one of the programs that run in step."""

from typing import TYPE_CHECKING, Any, NamedTuple

import ml_dtypes
import numpy as np

from opwitness.model.dtypes import Array
from opwitness.model.tensor import Shape
from opwitness.oracles.triton.errors import Divergence, Obstacle

if TYPE_CHECKING:
    from opwitness.oracles.triton.buffers import Argument

# Where a value comes from, as bits: from memory, and from what other programs have done there.
LOADED, SYNCHRONIZED = 1, 2

# As in Triton's IR, an integer has no sign of its own: the operations on it have one.
_DTYPES = {
    "int1": np.bool_,
    **{f"{u}int{bits}": f"int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)},
    "fp8e4nv": ml_dtypes.float8_e4m3fn,
    "fp8e5": ml_dtypes.float8_e5m2,
    "bf16": ml_dtypes.bfloat16,
    **{f"fp{bits}": f"float{bits}" for bits in (16, 32, 64)},
}
DTYPES: dict[str, np.dtype[Any]] = {name: np.dtype(each) for name, each in _DTYPES.items()}
_UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}


class Pointee(NamedTuple):
    dtype: np.dtype[Any]
    argument: "Argument | None"  # The one that the pointer came from, if that is known.


class Value:
    """`data` has an axis for the programs and then the block's. Any of them may be broadcast."""

    __slots__ = ("data", "pointee", "shape", "source")

    def __init__(
        self, data: Array, shape: Shape = (), source: int = 0, pointee: Pointee | None = None
    ) -> None:
        self.data, self.shape, self.source, self.pointee = data, shape, source, pointee

    def holding(self, data: Array, shape: Shape | None = None) -> "Value":
        """A value with other data, which came from the same place."""
        return Value(data, self.shape if shape is None else shape, self.source, self.pointee)

    def whole(self, programs: int = 0) -> Array:
        """The data with every element of the block, and of so many programs if that is given."""
        shape = (programs or len(self.data), *self.shape)
        return self.data if self.data.shape == shape else np.broadcast_to(self.data, shape)


def numpy_dtype(scalar_type: Any) -> np.dtype[Any]:
    if scalar_type.is_ptr():
        return DTYPES["int64"]
    if scalar_type.name not in DTYPES:
        raise Obstacle(f"the dtype {scalar_type.name}")
    return DTYPES[scalar_type.name]


def bits_of(data: Array) -> Array:
    """The same memory as unsigned integers."""
    return data.view(_UNSIGNED[data.itemsize])


def uniform(data: Array) -> int:
    """The number that all programs have. Raises `Divergence` if they do not have the same."""
    if len(data) > 1 and (data != data[0]).any():
        raise Divergence(data)
    return int(data[0])


def in_step(values: list[Value]) -> list[Array]:
    """The whole data of each, for equally many programs."""
    programs = max(len(each.data) for each in values)
    return [each.whole(programs) for each in values]


def source_of(*values: Value) -> int:
    source = 0
    for each in values:
        source |= each.source
    return source
