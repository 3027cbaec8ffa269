"""Views and copies of one tensor: ops that rearrange elements and compute nothing."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from opwitness.fuzz.draw import Draw
from opwitness.fuzz.op import Op
from opwitness.fuzz.ops.record import aten
from opwitness.fuzz.strategies.dims import (
    dim_in_range,
    dim_lists,
    dims,
    dims_distinct,
    resized,
    size_at,
    wrap,
)
from opwitness.fuzz.strategies.illegal import rule, with_other_size, with_shape
from opwitness.fuzz.strategies.operands import ANY, any_shapes, scalar_fits, scalars
from opwitness.fuzz.strategies.tensors import tensors
from opwitness.model.case import Args
from opwitness.model.dtypes import is_float
from opwitness.model.tensor import Shape, Spec
from opwitness.oracles.semantics import Rule

# Draws the arguments other than `self`, given its dtype and shape.
_Options = Callable[[Draw, str, Shape], Args]

_DIAGONALS = (0, 1, -1, 2, -3, 200)


def _op(
    name: str,
    options: _Options,
    *rules: Rule,
    least: int = 0,
    grows: bool = False,
    **semantics: Any,
) -> Op:
    """`least` is the lowest rank that it takes. One that `grows` its input gets small ones."""

    def calls(draw: Draw) -> Args:
        dtype = draw.pick(ANY)
        shape = any_shapes(draw, least, most=100, long=0) if grows else any_shapes(draw, least)
        return {"self": tensors(draw, dtype, shape), **options(draw, dtype, shape)}

    has_rank = rule(
        "self-rank",
        lambda args: args["self"].ndim >= least,
        lambda draw, args: {"self": with_shape(args["self"], args["self"].shape[: least - 1])},
    )
    return aten(name, "movement", calls, (has_rank, *rules) if least else rules, **semantics)


def _several_dims(name: str, draw: Draw, dtype: str, shape: Shape) -> Args:
    return {name: dim_lists(draw, len(shape), least=0)}


def _permutations(draw: Draw, dtype: str, shape: Shape) -> Args:
    return {"dims": dim_lists(draw, len(shape), least=len(shape))[: len(shape)]}


def _slices(draw: Draw, dtype: str, shape: Shape) -> Args:
    dim, step = dims(draw, len(shape)), draw.pick((1, 1, 2, 3, 7))
    size = shape[dim]
    start, end = (
        draw.pick((None, draw.integer(-size - 2, size + 2), draw.integer(0, size), 2**63 - 1))
        for _ in range(2)
    )
    return {"dim": dim, "start": start, "end": end, "step": step}


def _sliced_shape(shape: Shape, args: Args) -> Shape:
    kept = range(shape[args["dim"]])[args["start"] : args["end"] : args["step"]]
    return resized(shape, args["dim"], len(kept))


def _selections(draw: Draw, dtype: str, shape: Shape) -> Args:
    dim = dims(draw, len(shape))
    size = max(shape[dim], 1)
    index = draw.integer(0, size - 1) - size * draw.chance(0.3)
    return {"self": tensors(draw, dtype, resized(shape, dim, size)), "dim": dim, "index": index}


def _selected_shape(shape: Shape, args: Args) -> Shape:
    dim = wrap(args["dim"], len(shape))
    return shape[:dim] + shape[dim + 1 :]


def _scatter_op(
    name: str, options: _Options, shape_of: Callable[[Shape, Args], Shape], *rules: Rule
) -> Op:
    """The inverse of a view: `src` takes the place of the part that the view would show."""

    def with_source(draw: Draw, dtype: str, shape: Shape) -> Args:
        args = options(draw, dtype, shape)
        # Only to floats, since a cast to an integer is unspecified for most of them.
        source_dtype = draw.pick(ANY) if is_float(dtype) and draw.chance(0.2) else dtype
        return args | {"src": tensors(draw, source_dtype, shape_of(shape, args))}

    def misshape(draw: Draw, args: Args) -> Args | None:
        return {"src": with_other_size(draw, args["src"], 0)} if args["src"].ndim else None

    fits = rule("src-shape", lambda a: a["src"].shape == shape_of(a["self"].shape, a), misshape)
    return _op(name, with_source, dim_in_range(), *rules, fits, least=1)


def _expansions(draw: Draw, dtype: str, shape: Shape) -> Args:
    leading = [draw.size(usual=3, wide=0) for _ in range(draw.integer(0, 2))]
    sizes = [draw.size(wide=0) if size == 1 else draw.pick((size, -1)) for size in shape]
    return {"size": (*leading, *sizes), "implicit": draw.chance(0.1)}


def _expands(args: Args) -> bool:
    shape, sizes = args["self"].shape, args["size"]
    extra = len(sizes) - len(shape)
    if extra < 0 or any(size < 0 for size in sizes[:extra]):
        return False
    pairs = zip(shape, sizes[extra:], strict=True)
    return all(new in (old, -1) or (old == 1 and new >= 0) for old, new in pairs)


def _repeats(draw: Draw, dtype: str, shape: Shape) -> Args:
    rank = len(shape) + draw.chance(0.3)
    return {"repeats": tuple(draw.pick((1, 1, 1, 2, 2, 2, 3, 0)) for _ in range(rank))}


def _rolls(draw: Draw, dtype: str, shape: Shape) -> Args:
    chosen = dim_lists(draw, len(shape), least=0)[: len(shape)]
    return {"shifts": tuple(draw.integer(-9, 9) for _ in chosen or (0,)), "dims": chosen}


def _diagonals(draw: Draw, dtype: str, shape: Shape) -> Args:
    first, second = dim_lists(draw, len(shape), least=2, most=2)
    return {"offset": draw.pick(_DIAGONALS), "dim1": first, "dim2": second}


def _pads(draw: Draw, dtype: str, shape: Shape) -> Args:
    pad: list[int] = []
    for size in shape[::-1][: draw.integer(min(len(shape), 1), min(len(shape), 3))]:
        before = draw.integer(-min(size, 2) * draw.chance(0.3), 3)
        pad += [before, draw.integer(-min(size + min(before, 0), 2) * draw.chance(0.3), 3)]
    return {"pad": tuple(pad), "value": scalars(draw, dtype)}


def _padded_dims(args: Args) -> list[tuple[int, int, int]]:
    """From the last dimension: its size, and the padding before and after it."""
    pad = args["pad"]
    return list(zip(args["self"].shape[::-1], pad[::2], pad[1::2], strict=False))


def _plan_padded(args: Args) -> Sequence[Spec]:
    shape, sizes = args["self"].shape, [max(sum(each), 0) for each in _padded_dims(args)]
    return (Spec.contiguous(args["self"].dtype, (*shape[: len(shape) - len(sizes)], *sizes[::-1])),)


def _last_size(args: Args) -> int:
    return size_at(args["self"].shape, -1)


_STEP = rule("step-positive", lambda a: a["step"] > 0, lambda draw, a: {"step": draw.pick((0, -1))})
_INDEX = rule(
    "index-in-range",
    lambda a: -a["self"].shape[a["dim"]] <= a["index"] < a["self"].shape[a["dim"]],
    lambda draw, args: {"index": draw.pick((size := args["self"].shape[args["dim"]], -size - 1))},
)

OPS = (
    _op("alias", lambda draw, dtype, shape: {}),
    _op("flip", partial(_several_dims, "dims"), dim_in_range("dims"), dims_distinct("dims")),
    _op("squeeze.dim", lambda draw, dtype, shape: {"dim": dims(draw, len(shape))}, dim_in_range()),
    _op("squeeze.dims", partial(_several_dims, "dim"), dim_in_range(), dims_distinct()),
    _op(
        "unsqueeze",
        lambda draw, dtype, shape: {"dim": dims(draw, len(shape) + 1)},
        dim_in_range(rank=lambda args: args["self"].ndim + 1),
    ),
    _op(
        "permute",
        _permutations,
        rule(
            "a-dim-for-each",
            lambda a: len(a["dims"]) == a["self"].ndim,
            lambda draw, a: {"dims": a["dims"][1:]},
        ),
        dim_in_range("dims"),
        dims_distinct("dims"),
    ),
    _op("slice.Tensor", _slices, dim_in_range(), _STEP, least=1),
    _op("select.int", _selections, dim_in_range(), _INDEX, least=1),
    _scatter_op("slice_scatter", _slices, _sliced_shape, _STEP),
    _scatter_op("select_scatter", _selections, _selected_shape, _INDEX),
    _op(
        "expand",
        _expansions,
        rule(
            "sizes-expand", _expands, lambda draw, a: {"size": (*a["size"][:-1], _last_size(a) + 2)}
        ),
        grows=True,
    ),
    _op(
        "repeat",
        _repeats,
        rule(
            "a-count-for-each",
            lambda a: len(a["repeats"]) >= a["self"].ndim,
            lambda draw, a: {"repeats": a["repeats"][2:]},
        ),
        rule(
            "counts-not-negative",
            lambda a: min(a["repeats"], default=0) >= 0,
            lambda draw, a: {"repeats": (*a["repeats"][1:], -1)},
        ),
        grows=True,
    ),
    _op(
        "roll",
        _rolls,
        rule(
            "a-shift-for-each",
            lambda a: len(a["shifts"]) == max(len(a["dims"]), 1),
            lambda draw, a: {"shifts": (*a["shifts"], 1)},
        ),
        dim_in_range("dims"),
        Rule("no-dims-for-a-scalar", lambda a: a["self"].ndim or not a["dims"], enforced=False),
    ),
    _op("tril", lambda draw, dtype, shape: {"diagonal": draw.pick(_DIAGONALS)}, least=2),
    _op(
        "diagonal",
        _diagonals,
        dim_in_range("dim1"),
        dim_in_range("dim2"),
        rule(
            "dims-distinct",
            lambda a: a["self"].ndim < 2 or (a["dim1"] - a["dim2"]) % a["self"].ndim,
            lambda draw, args: {"dim2": args["dim1"]},
        ),
        least=2,
    ),
    _op(
        "constant_pad_nd",
        _pads,
        rule(
            "a-pair-for-each-dim",
            lambda args: len(args["pad"]) % 2 == 0 and len(args["pad"]) <= 2 * args["self"].ndim,
            lambda draw, a: {"pad": draw.pick(((*a["pad"], 1), (1, 1) * (a["self"].ndim + 1)))},
        ),
        rule(
            "crops-within-size",
            lambda args: all(n + min(a, 0) + min(b, 0) >= 0 for n, a, b in _padded_dims(args)),
            lambda draw, args: {"pad": (-_last_size(args) - 1, 0)},
        ),
        scalar_fits("value", "self"),
        grows=True,
        plan_illegal=_plan_padded,
    ),
)
