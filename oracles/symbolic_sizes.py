"""Fake inference with symbols for sizes. Repros hold a copy of this, so it imports only torch."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

UNBOUNDED = 2**40


class Inferred(NamedTuple):
    dtype: torch.dtype
    least: tuple[int, ...]  # Below `shape` where a size depends on the data.
    shape: tuple[int, ...]
    strides: tuple[int, ...]


def trace(
    op: Callable[..., Any], example: dict[str, Any], sizes: Collection[str], symbolic: bool
) -> Callable[[dict[str, Any]], list[Inferred | None] | None]:
    """Returns what the trace says of another call's results, or `None` if its guards exclude it.

    `sizes` names the arguments whose integers may be symbols too.
    """
    shape_env = ShapeEnv(duck_shape=False)
    mode = FakeTensorMode(shape_env=shape_env, static_shapes=not symbolic)
    fakes: list[Any] = []

    def fake(tensor: torch.Tensor) -> torch.Tensor:
        fakes.append(mode.from_tensor(tensor.detach()))
        with mode:  # The op may resize what it is given, and guards are about sizes before that.
            return fakes[-1].detach()  # type: ignore[no-any-return]

    faked = _replaced(example, sizes, fake, lambda size: fake(torch.empty(size)).shape[0])
    with mode:
        result = op(**faked)

    def evaluate(args: dict[str, Any]) -> list[Inferred | None] | None:
        if _constants(args, sizes) != _constants(example, sizes):
            return None
        tensors: list[Any] = []
        _replaced(args, sizes, tensors.append, lambda size: tensors.append(torch.empty(size)))
        if symbolic and not shape_env.evaluate_guards_for_args(fakes, tensors, ignore_static=False):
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

        return [
            describe(each) for each in (result if isinstance(result, tuple | list) else [result])
        ]

    return evaluate


def _scalar_dtype(value: object) -> torch.dtype:
    if isinstance(value, bool | torch.SymBool):
        return torch.bool
    return torch.int64 if isinstance(value, int | torch.SymInt) else torch.float64


def _constants(args: dict[str, Any], sizes: Collection[str]) -> str:
    return repr(_replaced(args, sizes, lambda tensor: "tensor", lambda size: "size"))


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
