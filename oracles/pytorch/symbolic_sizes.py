"""Fake inference with symbols for sizes. Repros hold a copy of this, so it imports only torch."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

UNBOUNDED = 2**40


class Inferred(NamedTuple):
    dtype: torch.dtype
    least: tuple[int, ...]  # Below `shape` where a size depends on the data.
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class PinnedSizeError(Exception):
    """The trace holds for one value of a size alone, though the op takes others."""


class _WatchedShapeEnv(ShapeEnv):
    """Notes each symbolic number that is made a plain one, as `int(size)` and `len(tensor)` do."""

    def __init__(self) -> None:
        super().__init__(duck_shape=False)
        self.pinned: list[tuple[Any, Any]] = []  # Each expression, with the value that it had.

    def evaluate_sym_node(self, sym_node: Any, *args: Any, **options: Any) -> Any:
        expression = sym_node.expr
        value = super().evaluate_sym_node(sym_node, *args, **options)
        # A test, or a number with few values such as `size % 2`, only chooses a branch.
        if sym_node.pytype is not bool and expression.free_symbols and _can_grow(expression):
            self.pinned.append((expression, value))
        return value


def _can_grow(expression: Any) -> bool:
    large = expression.subs(dict.fromkeys(expression.free_symbols, UNBOUNDED))
    return bool(large.is_number and abs(large) > 2**10)


def trace(
    op: Callable[..., Any], example: dict[str, Any], sizes: Collection[str], symbolic: bool
) -> Callable[[dict[str, Any]], list[Inferred | None] | None]:
    """Returns what the trace says of another call's results, or `None` if its guards exclude it.

    That raises `PinnedSizeError` if nothing in the results calls for the guard.
    `sizes` names the arguments whose integers may be symbols too.
    """
    shape_env = _WatchedShapeEnv()
    mode = FakeTensorMode(shape_env=shape_env, static_shapes=not symbolic)
    fakes: list[Any] = []
    symbols: dict[Any, tuple[int, int]] = {}  # Each size of a tensor: which fake, and which dim.

    def fake(tensor: torch.Tensor) -> torch.Tensor:
        fakes.append(mode.from_tensor(tensor.detach()))
        with mode:  # The op may resize what it is given, and guards are about sizes before that.
            return fakes[-1].detach()  # type: ignore[no-any-return]

    def fake_input(tensor: torch.Tensor) -> torch.Tensor:
        result = fake(tensor)
        for dim, size in enumerate(fakes[-1].shape):
            if isinstance(size, torch.SymInt):
                symbols[size.node.expr] = len(fakes) - 1, dim
        return result

    faked = _replaced(example, sizes, fake_input, lambda size: fake(torch.empty(size)).shape[0])
    with mode, enable_python_dispatcher():
        result = op(**faked)
    results = result if isinstance(result, tuple | list) else [result]

    def is_pinned(tensors: list[torch.Tensor]) -> bool:
        given = {symbol: tensors[at].shape[dim] for symbol, (at, dim) in symbols.items()}
        given = {symbol: size for symbol, size in given.items() if size > 1}  # Else no symbol.
        pairs = ((each.subs(given), value) for each, value in shape_env.pinned)
        return any(now.is_number and float(now) != float(before) for now, before in pairs)

    def has_like_results(args: dict[str, Any]) -> bool:
        """Whether the results have the same count and ranks. A size may be pinned for those."""
        own = trace(op, args, sizes, symbolic=False)(args) or []
        ranks = [each.ndim if isinstance(each, torch.Tensor) else 0 for each in results]
        return ranks == [len(each.shape) if each else 0 for each in own]

    def evaluate(args: dict[str, Any]) -> list[Inferred | None] | None:
        if _constants(args, sizes) != _constants(example, sizes):
            return None
        tensors: list[Any] = []
        _replaced(args, sizes, tensors.append, lambda size: tensors.append(torch.empty(size)))
        if symbolic and not shape_env.evaluate_guards_for_args(fakes, tensors, ignore_static=False):
            if is_pinned(tensors) and has_like_results(args):
                raise PinnedSizeError("it pins a symbolic size to the value that it was traced at")
            return None
        values = shape_env.bind_symbols(fakes, tensors)

        def limit(size: Any, end: str) -> int:
            if isinstance(size, int):
                return size
            bounds = shape_env.bound_sympy(size.node.expr.subs(values))
            return int(max(min(getattr(bounds, end), UNBOUNDED), -UNBOUNDED))

        def describe(value: Any) -> Inferred | None:
            if not isinstance(value, torch.Tensor):
                return None if value is None else Inferred(_scalar_dtype(value), (), (), ())
            least, shape = (tuple(limit(n, end) for n in value.shape) for end in ("lower", "upper"))
            return Inferred(
                value.dtype, least, shape, tuple(limit(n, "upper") for n in value.stride())
            )

        return [describe(each) for each in results]

    return evaluate


def _scalar_dtype(value: object) -> torch.dtype:
    if isinstance(value, bool | torch.SymBool):
        return torch.bool
    return torch.int64 if isinstance(value, int | torch.SymInt) else torch.float64


def _constants(args: dict[str, Any], sizes: Collection[str]) -> str:
    return repr(_replaced(args, sizes, lambda tensor: f"rank {tensor.ndim}", lambda size: "size"))


def _replaced(
    args: dict[str, Any],
    sizes: Collection[str],
    for_tensor: Callable[[torch.Tensor], object],
    for_size: Callable[[int], object],
) -> dict[str, Any]:
    def replace(name: str, value: object) -> object:
        if isinstance(value, list):
            return [replace(name, item) for item in value]
        if isinstance(value, torch.Tensor):
            return for_tensor(value)
        # Tracing makes constants of 0 and 1, and a size to carry a larger integer must be held.
        is_symbol = name in sizes and isinstance(value, int) and 2 <= value <= 2**20
        return for_size(value) if is_symbol else value  # type: ignore[arg-type]

    return {name: replace(name, value) for name, value in args.items()}
