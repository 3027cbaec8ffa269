"""Rules that many ops share, each with the edit that makes a legal call break it."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from opwitness.fuzz.generation.draw import Draw
from opwitness.fuzz.generation.strategies.layouts import restride
from opwitness.model.case import Args
from opwitness.model.dtypes import DTYPES, FLOATS, INTEGERS
from opwitness.model.tensor import Shape, Spec, Tensor
from opwitness.oracles.op_spec import Rule

# Returns the arguments to replace, or `None` if this call gives it nothing to work on.
Breaker = Callable[[Draw, Args], Args | None]


@dataclass(frozen=True, eq=False, kw_only=True)
class RepairableRule(Rule):
    # Gives the arguments to replace so that the rule holds again, after an edit to the others.
    repairs: Callable[[Args], Args] | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class BreakableRule(RepairableRule):
    breaks: Breaker


def usually(
    name: str, holds: Callable[[Args], object], repairs: Callable[[Args], Args] | None = None
) -> Rule:
    """A rule that the op need not enforce. No call is drawn to break it, and shrinking keeps it."""
    return RepairableRule(name, holds, enforced=False, repairs=repairs)


def rule(
    name: str,
    holds: Callable[[Args], object],
    breaks: Breaker,
    *,
    enforced: bool = True,
    repairs: Callable[[Args], Args] | None = None,
) -> BreakableRule:
    return BreakableRule(name, holds, enforced, breaks=breaks, repairs=repairs)


def with_element(tensor: Tensor, position: int, value: float) -> Tensor:
    values = tensor.flat.copy()
    values[position] = value
    spec = tensor.contiguous().spec if tensor.spec.may_overlap else tensor.spec
    return Tensor(spec, values.tobytes())


def with_shape(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    """The tensor's values, repeated or cut to fill another shape."""
    same_rank = len(shape) == tensor.ndim
    spec = restride(tensor.spec, shape) if same_rank else Spec.contiguous(tensor.dtype, shape)
    return Tensor.laid_out(spec, np.resize(tensor.flat, spec.numel))


def cropped(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    """The leading corner of the tensor, if it has one of that shape."""
    fits = len(shape) == tensor.ndim and all(
        0 <= new <= old for new, old in zip(shape, tensor.shape, strict=False)
    )
    if not fits:
        return with_shape(tensor, shape)
    corner = np.asarray(tensor.array[tuple(map(slice, shape))])
    return Tensor.laid_out(restride(tensor.spec, shape), corner)


def any_size(draw: Draw) -> int:
    """A small size. It is often 0, since kernels return early for empty tensors and skip checks."""
    return draw.size(empty=0.3, wide=0.0)


def with_other_size(draw: Draw, tensor: Tensor, dim: int) -> Tensor:
    shape, size = list(tensor.shape), tensor.shape[dim]
    others = (size - 1, size + 1, 0, size + 3, 1, size * 2, size // 2) if size else (1, 2, 3)
    shape[dim] = draw.pick([other for other in others if other != size])
    return with_shape(tensor, shape)


def with_rank(draw: Draw, tensor: Tensor, rank: int) -> Tensor:
    """Add or drop dimensions at any place, though most often at the end."""
    shape = list(tensor.shape)
    while len(shape) != rank:
        at = draw.integer(0, len(shape)) if draw.chance(0.5) else len(shape)
        if len(shape) < rank:
            shape.insert(at, any_size(draw) if draw.chance(0.8) else 1)
        else:
            del shape[min(at, len(shape) - 1)]
    return with_shape(tensor, shape)


def other_size(name: str, dim: int | None = None) -> Breaker:
    """Breaks a rule by resizing one dimension of a tensor: `dim`, or else any."""

    def breaks(draw: Draw, args: Args) -> Args | None:
        given = args[name]
        if given is None or (dim is None and not given.ndim):
            return None
        at = draw.integer(0, given.ndim - 1) if dim is None else dim
        return {name: with_other_size(draw, given, at)}

    return breaks


def reshaping(name: str, shape: Callable[[Shape], Shape]) -> Breaker:
    """Breaks a rule by giving a tensor the shape that follows from its present one."""
    return lambda draw, args: {name: with_shape(args[name], shape(args[name].shape))}


def setting(**changes: object) -> Breaker:
    """Breaks a rule by giving arguments these values."""
    return lambda draw, args: changes


def label(name: str) -> str:
    return name.replace("_", "-")


def has_dtype(
    name: str, allowed: Collection[str], wrong: Sequence[str], *, enforced: bool = True
) -> BreakableRule:
    """Calls that break it give the tensor one of the dtypes in `wrong`."""
    return rule(
        f"{label(name)}-dtype" if enforced else f"{label(name)}-usual-dtype",
        lambda args: args[name] is None or args[name].dtype in allowed,
        lambda draw, args: args[name] and {name: args[name].astype(draw.pick(wrong))},
        enforced=enforced,
    )


def usually_floats(name: str) -> BreakableRule:
    return has_dtype(name, FLOATS, ("int32",), enforced=False)


def is_one_of(name: str, allowed: Sequence[object], wrong: Sequence[object]) -> BreakableRule:
    return rule(
        f"{label(name)}-allowed",
        lambda args: args[name] in allowed,
        lambda draw, args: {name: draw.pick(wrong)},
    )


def shares_dtype(name: str, other: str) -> BreakableRule:
    def breaks(draw: Draw, args: Args) -> Args | None:
        # A check against the wrong argument lets through only a dtype that the call already has.
        present = [value.dtype if isinstance(value, Tensor) else value for value in args.values()]
        likely = [*FLOATS, *[dtype for dtype in FLOATS if dtype in present] * 4]
        dtypes = [dtype for dtype in likely if dtype != args[other].dtype]
        return {name: args[name].astype(draw.pick(dtypes))} if args[name] else None

    return rule(
        f"{label(name)}-dtype",
        lambda args: args[name] is None or args[name].dtype == args[other].dtype,
        breaks,
        repairs=lambda args: {name: args[name].astype(args[other].dtype)},
    )


def has_rank(name: str, *ranks: int, enforced: bool = True) -> BreakableRule:
    def breaks(draw: Draw, args: Args) -> Args | None:
        if args[name] is None:
            return None
        near = (min(ranks) - 1, max(ranks) + 1)
        wrong = [r for r in (*near, *near, *range(max(ranks) + 3)) if r >= 0 and r not in ranks]
        return {name: with_rank(draw, args[name], draw.pick(wrong))}

    return rule(
        f"{label(name)}-rank" if enforced else f"{label(name)}-usual-rank",
        lambda args: args[name] is None or args[name].ndim in ranks,
        breaks,
        enforced=enforced,
    )


def has_shape(name: str, shape: Callable[[Args], Shape], *, enforced: bool = True) -> BreakableRule:
    def holds(args: Args) -> bool:
        return args[name] is None or args[name].shape == tuple(max(size, 0) for size in shape(args))

    def repairs(args: Args) -> Args:
        return {name: cropped(args[name], [max(size, 0) for size in shape(args)])}

    return rule(f"{label(name)}-shape", holds, other_size(name), enforced=enforced, repairs=repairs)


def at_least(name: str, least: int) -> BreakableRule:
    return rule(
        f"{label(name)}-{'positive' if least else 'not-negative'}",
        lambda args: args[name] >= least,
        lambda draw, args: {name: draw.pick((least - 1, least - 1, -1, -2, -7))},
    )


def has_length(name: str, length: int, *, enforced: bool = True) -> BreakableRule:
    def breaks(draw: Draw, args: Args) -> Args:
        wrong = draw.pick((length + 1, length + 1, length - 1, length + 2, 0))
        return {name: (*args[name], *args[name][-1:] * 2)[:wrong]}

    return rule(
        f"{label(name)}-length", lambda a: len(a[name]) == length, breaks, enforced=enforced
    )


def sizes_not_negative(name: str) -> BreakableRule:
    def breaks(draw: Draw, args: Args) -> Args:
        sizes = list(args[name]) or [0]
        for _ in range(draw.pick((1, 1, 2))):  # Two of them have a positive product.
            sizes[draw.integer(0, len(sizes) - 1)] = draw.pick((-1, -1, -2, -7))
        return {name: tuple(sizes)}

    return rule(f"{label(name)}-not-negative", lambda a: min(a[name], default=0) >= 0, breaks)


def holds_indices(name: str) -> BreakableRule:
    return has_dtype(name, (*INTEGERS, "bool"), FLOATS)


def indices_in_range(
    name: str, size: Callable[[Args], int], *, enforced: bool = True
) -> list[BreakableRule]:
    """Two rules, since kernels often check only one end."""

    def put(draw: Draw, args: Args, values: Sequence[int]) -> Args | None:
        tensor = args[name]
        if not tensor.numel:
            return None
        limits = np.iinfo(DTYPES[tensor.dtype].numpy)
        value = draw.pick([max(min(value, limits.max), limits.min) for value in values])
        return {name: with_element(tensor, draw.integer(0, tensor.numel - 1), value)}

    # Past 2**32, an index that is narrowed to 32 bits looks valid again.
    return [
        rule(
            f"{label(name)}-not-negative",
            lambda args: not args[name].data or args[name].flat.min() >= 0,
            lambda draw, args: put(draw, args, (-1, -1, -size(args) - 1, -2, -(2**32), -(2**63))),
            enforced=enforced,
        ),
        rule(
            f"{label(name)}-in-range",
            lambda args: not args[name].data or args[name].flat.max() < size(args),
            lambda draw, args: put(draw, args, (size(args), size(args), size(args) + 1, 2**32)),
            enforced=enforced,
        ),
    ]


def usual_tensor(name: str, dtypes: Collection[str], *ranks: int) -> Rule:
    """The tensor is absent, or has one of these dtypes and ranks. With no `ranks`, any will do."""

    def holds(args: Args) -> bool:
        given = args[name]
        return given is None or (given.dtype in dtypes and (not ranks or given.ndim in ranks))

    return usually(f"{label(name)}-usual-dtype-and-rank", holds)


def usually_shaped_like(rule_name: str, name: str, other: str) -> Rule:
    return usually(
        rule_name,
        lambda args: args[name] is None or args[name].shape == args[other].shape,
        lambda args: {name: with_shape(args[name], args[other].shape)},
    )


def usual_options(**values: object) -> Rule:
    return usually("usual-options", lambda args: all(args[k] == v for k, v in values.items()))
