"""What a user's `calls` function draws the parts of a call from."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import torch

from opwitness.errors import OpwitnessError
from opwitness.fuzz.generation.draw import LONGEST_WIDE, Draw
from opwitness.fuzz.generation.strategies.indices import cuts, row_indices
from opwitness.fuzz.generation.strategies.payloads import payloads
from opwitness.fuzz.generation.strategies.tensors import Payloads, tensors
from opwitness.model.contract_inputs import within
from opwitness.model.dtypes import FLOATS, parse_dtype
from opwitness.model.tensor import Spec, Tensor
from opwitness.oracles.pytorch import internals
from opwitness.oracles.pytorch.tensors import to_torch

T = TypeVar("T")
DType = str | torch.dtype
Limits = tuple[float, float]  # The least and the most that a tensor's values may be.

ANY_VALUES = (-math.inf, math.inf)
_MOST_BESIDE_LONG = 16  # The product of a call's other sizes.
_MOST_ELEMENTS_IF_LONG = 1 << 17


class TooLargeError(Exception):
    """A long size has made too large a tensor."""


class Drawn(NamedTuple):
    tensor: torch.Tensor  # As the user got it: contiguous, and with one payload's values.
    payloads: Payloads
    limits: Limits | None  # `None` if no value may change alone.


class Drawer:
    """Draws the parts of one call. Every choice must come from here, so that it can be replayed."""

    def __init__(self, draw: Draw, drawn: list[Drawn], *, allows_long: bool = True) -> None:
        """Each tensor that it gives out is added to `drawn`."""
        self._draw, self._drawn = draw, drawn
        self._allows_long, self._has_long = allows_long, False

    def pick(self, *options: T) -> T:
        """One of the options. List the simplest first."""
        return self._draw.pick(options)

    def integer(self, low: int, high: int) -> int:
        """An integer from `low` to `high`, both included."""
        return self._draw.integer(low, high)

    def size(self, *, empty: bool = True, long: bool = True) -> int:
        """A dimension: mostly small, sometimes 0 or near a vector's width, and seldom thousands.

        One size of a call at most is in the thousands, and the others are then small.
        """
        may_be_long = long and self._allows_long and self._draw.volume <= _MOST_BESIDE_LONG
        size = self._draw.size(
            empty=0.05 if empty else 0.0,
            wide=0.0 if self._has_long else 0.1,
            long=0.04 if may_be_long else 0.0,
        )
        self._has_long |= size > LONGEST_WIDE and not self._draw.is_large
        return size

    def float_dtype(self) -> str:
        return self._draw.pick(FLOATS)

    def tensor(
        self,
        dtype: DType,
        shape: Sequence[int],
        *,
        low: float | None = None,
        high: float | None = None,
        writable: bool = False,
    ) -> torch.Tensor:
        """A tensor in any layout, with values from `low` to `high`, both included, or else any.

        A `writable` one never overlaps itself.
        """
        self._check_size(shape)
        name, values = dtype_of(dtype), None
        limits = (-math.inf if low is None else low, math.inf if high is None else high)
        if limits != ANY_VALUES:
            values = within(payloads(self._draw, name, *shape), name, *limits)
            if values is None:
                raise OpwitnessError(f"`calls` asks for {name} from {low} to {high}; it has none")
        return self._given(tensors(self._draw, name, shape, values, writable=writable), limits)

    def indices(self, dtype: DType, shape: Sequence[int], *, below: int) -> torch.Tensor:
        self._check_size(shape)
        values = row_indices(self._draw, math.prod(shape), below)
        return self._given(tensors(self._draw, dtype_of(dtype), shape, values), (0, below - 1))

    def offsets(self, dtype: DType, *, segments: int, total: int) -> torch.Tensor:
        """`segments + 1` offsets that rise from 0 to `total`."""
        values, shape = cuts(self._draw, segments, total), (segments + 1,)
        return self._given(tensors(self._draw, dtype_of(dtype), shape, values, writable=True), None)

    def _given(self, drawn: Payloads, limits: Limits | None) -> torch.Tensor:
        plain = Spec.contiguous(drawn.spec.dtype, drawn.spec.shape)
        with internals.without_function_modes():
            tensor = to_torch(Tensor(plain, drawn.values[shown_payload(self._draw)].tobytes()))
        self._drawn.append(Drawn(tensor, drawn, limits))
        return tensor

    def _check_size(self, shape: Sequence[int]) -> None:
        if self._allows_long and self._has_long and math.prod(shape) > _MOST_ELEMENTS_IF_LONG:
            raise TooLargeError


def shown_payload(draw: Draw) -> int:
    """The payload whose values `calls` sees. The first is an ordinary one."""
    return draw.seed // 2 % draw.n_payloads if draw.seed % 2 else 0


def dtype_of(dtype: DType) -> str:
    return parse_dtype(str(dtype), "dtype")
