"""Offsets and lengths that divide a tensor's rows into segments, and the rules that they keep."""

import math
from collections.abc import Callable

import numpy as np

from opwitness.fuzz.generation.draw import Draw
from opwitness.fuzz.generation.strategies.illegal import label, usually
from opwitness.fuzz.generation.strategies.indices import cuts
from opwitness.fuzz.generation.strategies.tensors import Payloads, tensors
from opwitness.model.case import Args
from opwitness.model.dtypes import INDEX_DTYPES, Array
from opwitness.model.tensor import Shape, Tensor
from opwitness.oracles.op_spec import Rule


def offsets(draw: Draw, dtype: str, parts: int, total: int) -> Payloads:
    """Offsets into `total` rows. They are never expanded, which would make them all equal."""
    return tensors(draw, dtype, (parts + 1,), cuts(draw, parts, total), writable=True)


def lengths(draw: Draw, dtype: str, shape: Shape, total: int) -> Payloads:
    return tensors(draw, dtype, shape, np.diff(cuts(draw, math.prod(shape), total)), writable=True)


def only(value: Tensor | tuple[Tensor, ...]) -> Tensor:
    """The one tensor of offsets, which some ops take in a list."""
    return value[0] if isinstance(value, tuple) else value


def _clipped(ends: Array, total: int) -> Array:
    ends = np.maximum.accumulate(np.clip(ends, 0, total))
    ends[:1], ends[-1:] = 0, total
    return ends


def offsets_divide(name: str, total: Callable[[Args], int]) -> Rule:
    def holds(args: Args) -> bool:
        given = args[name]
        if isinstance(given, tuple) and len(given) != 1:
            return False
        tensor = only(given)
        if tensor.dtype not in INDEX_DTYPES or tensor.ndim != 1 or tensor.numel < 2:
            return False
        return bool((tensor.flat == _clipped(tensor.numbers(), total(args))).all())

    def repairs(args: Args) -> Args:
        tensor = only(args[name])
        repaired = Tensor.laid_out(tensor.spec, _clipped(tensor.numbers(), total(args)))
        return {name: (repaired,) if isinstance(args[name], tuple) else repaired}

    return usually(f"{label(name)}-divide-the-rows", holds, repairs)


def lengths_add_up(name: str, values: str) -> Rule:
    def fitted(args: Args) -> Array:
        ends = np.concatenate([[0], args[name].numbers().cumsum()])
        return np.diff(_clipped(ends, args[values].shape[0]))

    return usually(
        f"{label(name)}-add-up",
        lambda args: args[name].numel and (args[name].flat == fitted(args)).all(),
        lambda args: {name: Tensor.laid_out(args[name].spec, fitted(args))},
    )
