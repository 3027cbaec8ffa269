"""Operands of any dtype and rank: broadcasting, promotion and Python scalars."""

import math
from collections.abc import Callable, Collection, Sequence
from functools import cache, reduce

import numpy as np
import torch

from opwitness.fuzz.generation.draw import Draw
from opwitness.fuzz.generation.factors import BROADCAST, RANK
from opwitness.fuzz.generation.strategies.illegal import (
    BreakableRule,
    label,
    rule,
    usually,
    with_shape,
)
from opwitness.fuzz.generation.strategies.tensors import Payloads, shapes
from opwitness.model.case import Args
from opwitness.model.dtypes import DTYPES, FLOAT8S, FLOATS, INTEGERS, float_limits, is_float
from opwitness.model.tensor import Shape, Spec, Tensor
from opwitness.oracles.op_spec import Rule
from opwitness.oracles.pytorch.tensors import TORCH_DTYPES, dtype_name

Scalar = bool | int | float

# Repeats make the common dtypes likelier.
FLOATING = ("float32", *FLOATS)
INTEGRAL = ("int64", *INTEGERS, "bool")
NUMERIC = (*FLOATING, "float32", "int64", *INTEGERS)
ANY = (*NUMERIC, "bool")

_RANKS = (1, 1, 2, 2, 3, 4, 4, 0, 5)
# Below these ranks a level of broadcasting is impossible, or the same as another.
_LEAST_RANKS = dict.fromkeys(BROADCAST.levels[1:], 3) | {"all": 1, "first": 2, "last": 2}
_FRACTIONS = (0.5, 2.0, -1.5, 0.0, 0.1, 3.0, -0.25, 1.0, 100.0)
_NON_FINITE = (math.inf, -math.inf, math.nan)
_WHOLE = (1, 2, 0, 3, -1, 7, -2, 100)
_DTYPE_OF_NUMBER = {bool: "bool", int: "int64", float: "float32", complex: "complex64"}
_KINDS = ("bool", "int", "float", "complex")


def any_shapes(draw: Draw, least: int = 0, *, most: int = 600, long: float = 0.01) -> Shape:
    ranks = (4, 4, 4, 4, 5) if draw.prefers_channels_last else _RANKS
    rank = draw.pick([rank for rank in ranks if rank >= least])
    if rank > 2 and draw.chance(0.2):  # A batch of one, which an operand may lack.
        return (1, *shapes(draw, rank - 1, most=most, long=long))
    return shapes(draw, rank, most=most, long=long) if rank else ()


def broadcasting_to(draw: Draw, shape: Shape) -> Shape:
    """Usually `shape` itself; else with some dimensions set to 1, and leading ones dropped."""
    rank = len(shape)
    ones = _broadcast_dims(draw, rank)
    own = tuple(1 if dim in ones else size for dim, size in enumerate(shape))
    leading = next((dim for dim, size in enumerate(own) if size != 1), rank)
    is_pointless = {"those of size 1": not leading, "one": rank < 1, "several": rank < 2}
    level = draw.level(RANK, frozenset(name for name, is_so in is_pointless.items() if is_so))
    if level == "several":
        return own[draw.integer(2, rank) :]
    return own[{"none": 0, "one": 1, "those of size 1": leading}[level] :]


def _broadcast_dims(draw: Draw, rank: int) -> Collection[int]:
    too_few = frozenset(name for name, least in _LEAST_RANKS.items() if rank < least)
    level, dims = draw.level(BROADCAST, too_few), set(range(rank))
    if level == "any":
        return [dim for dim in range(rank) if draw.chance(0.5)]
    if level in ("none", "all"):
        return dims if level == "all" else ()
    one = draw.integer(1, rank - 2) if "inner" in level else 0 if "first" in level else rank - 1
    return dims - {one} if level.startswith("all but") else {one}


def mixed_dtypes(draw: Draw, dtypes: Sequence[str], count: int) -> list[str]:
    first = draw.pick(dtypes)
    return [first, *(draw.pick(dtypes) if draw.chance(0.25) else first for _ in range(count - 1))]


def scalars(draw: Draw, dtype: str, *, any_kind: bool = False) -> Scalar:
    """A number that `dtype` holds. With `any_kind` it may be a float where `dtype` is not."""
    if (is_float(dtype) or any_kind) and draw.chance(0.6 if is_float(dtype) else 0.25):
        return draw.pick(_NON_FINITE if draw.chance(0.1) else _FRACTIONS)
    if dtype == "bool" and not (any_kind and draw.chance(0.5)):
        return draw.chance(0.5)
    if DTYPES[dtype].kind == "int" and draw.chance(0.1):
        limits = np.iinfo(DTYPES[dtype].numpy)
        return draw.pick((limits.max, limits.min, min(2**24 + 1, limits.max)))
    whole = draw.pick(_WHOLE)
    return abs(whole) if dtype == "uint8" else whole


def fits(value: Scalar | complex | Tensor | None, dtype: str) -> bool:
    if isinstance(value, complex):
        return DTYPES[dtype].kind == "complex"
    if value is None or isinstance(value, Tensor) or DTYPES[dtype].kind in ("bool", "complex"):
        return True
    if is_float(dtype):
        return not math.isfinite(value) or abs(value) <= float_limits(dtype).largest
    limits = np.iinfo(DTYPES[dtype].numpy)
    return bool(limits.min <= value <= limits.max)


@cache
def promote(*dtypes: str) -> str:
    if not set(dtypes).isdisjoint(FLOAT8S):
        return next(dtype for dtype in dtypes if dtype in FLOAT8S)  # Torch would refuse.
    return dtype_name(reduce(torch.promote_types, (TORCH_DTYPES[dtype] for dtype in dtypes)))


def result_dtype(*operands: Tensor | Payloads | Scalar | None) -> str:
    """Torch's promotion: a 0-d tensor or a number counts only if it is of a higher kind."""
    classes: tuple[list[str], ...] = ([], [], [])
    for operand in operands:
        if isinstance(operand, Tensor | Payloads):
            classes[not operand.spec.shape].append(operand.spec.dtype)
        elif operand is not None:
            classes[2].append(_DTYPE_OF_NUMBER[type(operand)])
    winners = [promote(*dtypes) for dtypes in classes if dtypes]
    return max(winners, key=lambda dtype: _KINDS.index(DTYPES[dtype].kind))


def broadcast_shape(*operands: object) -> Shape | None:
    """The shape that the tensors and arrays among them broadcast to, if there is one."""
    shapes = [each.shape for each in operands if isinstance(each, Tensor | Spec | np.ndarray)]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        return None


def broadcastable(*names: str) -> BreakableRule:
    def holds(args: Args) -> bool:
        return broadcast_shape(*map(args.get, names)) is not None

    def breaks(draw: Draw, args: Args) -> Args | None:
        given = [name for name in names if isinstance(args[name], Tensor)]
        sizes = zip(given, draw.pick(((2, 3), (3, 2), (0, 2), (2, 4), (4, 2))), strict=False)
        back = draw.integer(1, max(min(args[name].ndim for name in given[:2]), 1))

        def resized(tensor: Tensor, size: int) -> Tensor:
            shape = list(tensor.shape) or [1]
            shape[-back] = size
            return with_shape(tensor, shape)

        return {name: resized(args[name], size) for name, size in sizes}

    return rule("shapes-broadcast", holds, breaks)


def broadcasts_to(name: str, shape: Callable[[Args], Shape]) -> BreakableRule:
    def holds(args: Args) -> bool:
        wanted = shape(args)
        return broadcast_shape(args[name], Spec.contiguous("bool", wanted)) == wanted

    def breaks(draw: Draw, args: Args) -> Args | None:
        too_long = (shape(args) or (1,))[-1] + 2
        return args[name] and {name: with_shape(args[name], (*args[name].shape[:-1], too_long))}

    return rule(f"{label(name)}-broadcasts", holds, breaks)


def scalar_fits(name: str, *operands: str) -> Rule:
    """Eager refuses some numbers that the result's dtype cannot hold, and wraps others."""
    return usually(
        f"{label(name)}-fits-dtype",
        lambda args: fits(args[name], result_dtype(*map(args.get, operands))),
    )
