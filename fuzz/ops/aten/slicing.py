"""Ops that take parts of a tensor along one dimension, or put such a part back."""

from collections.abc import Callable

from opwitness.fuzz.generation.op import mixed_dtypes_among
from opwitness.fuzz.generation.strategies import dims, operands
from opwitness.fuzz.generation.strategies.illegal import at_least, has_shape, rule
from opwitness.fuzz.generation.strategies.integers import unbounded
from opwitness.fuzz.generation.strategies.tensors import tensors
from opwitness.fuzz.ops.aten.one_tensor import Options, moving
from opwitness.fuzz.ops.types import Args, Draw, Op, Rule, Shape
from opwitness.model.dtypes import is_float

_MOST_PARTS = 12


def _size(args: Args) -> int:
    return dims.size_at(args["self"].shape, args["dim" if "dim" in args else "dimension"])


def _step(draw: Draw) -> int:
    return unbounded(draw, draw.pick((1, 1, 2, 3, 7)), signed=False)


def _slices(draw: Draw, dtype: str, shape: Shape) -> Args:
    dim, step = dims.one(draw, len(shape)), _step(draw)
    size = shape[dim]
    start, end = (
        draw.pick((None, anywhere, draw.integer(0, size), 2**63 - 1))
        for anywhere in [unbounded(draw, draw.integer(-size - 2, size + 2)) for _ in range(2)]
    )
    # Most such pairs select nothing.
    if not range(size)[start:end] and not draw.chance(0.15):
        start, end = (end, start) if range(size)[end:start] else (draw.integer(-size, -1), None)
    return {"dim": dim, "start": start, "end": end, "step": step}


def _sliced_shape(shape: Shape, args: Args) -> Shape:
    kept = range(shape[args["dim"]])[args["start"] : args["end"] : args["step"]]
    return dims.resized(shape, args["dim"], len(kept))


def _selections(draw: Draw, dtype: str, shape: Shape) -> Args:
    dim = dims.one(draw, len(shape))
    size = max(shape[dim], 1)
    index = dims.from_either_end(draw, draw.integer(0, size - 1), size, 0.3)
    shape = dims.resized(shape, dim, size)
    return {"self": tensors(draw, dtype, shape), "dim": dim, "index": index}


def _selected_shape(shape: Shape, args: Args) -> Shape:
    dim = dims.wrap(args["dim"], len(shape))
    return shape[:dim] + shape[dim + 1 :]


def _scatter_op(
    name: str, options: Options, shape_of: Callable[[Shape, Args], Shape], *rules: Rule
) -> list[Op]:
    """The inverse of a view: `src` takes the place of the part that the view would show."""

    def with_source(draw: Draw, dtype: str, shape: Shape) -> Args:
        args = options(draw, dtype, shape)
        # Only to floats, since a cast to an integer is unspecified for most of them.
        source_dtype = draw.pick(operands.ANY) if is_float(dtype) and draw.chance(0.2) else dtype
        return args | {"src": tensors(draw, source_dtype, shape_of(shape, args))}

    fits = has_shape("src", lambda args: shape_of(args["self"].shape, args))
    traits = (mixed_dtypes_among("self", "src"),)
    return moving(name, with_source, dims.in_range(), *rules, fits, least=1, traits=traits)


def _narrowings(draw: Draw, dtype: str, shape: Shape) -> Args:
    dim = dims.one(draw, len(shape))
    length = dims.seldom_zero(draw, shape[dim])
    start = draw.integer(0, shape[dim] - length)
    if start < shape[dim]:
        start = dims.from_either_end(draw, start, shape[dim], 0.3)
    return {"dim": dim, "start": start, "length": length}


def _narrows_within(args: Args) -> bool:
    start, size = args["start"], _size(args)
    first = start + size if start < 0 else start
    return bool(-size <= start <= size and first + args["length"] <= size)


def _unfoldings(draw: Draw, dtype: str, shape: Shape) -> Args:
    dim = dims.one(draw, len(shape))
    size = dims.seldom_zero(draw, min(dims.size_at(shape, dim), 9))
    return {"dimension": dim, "size": size, "step": _step(draw)}


def _even_splits(draw: Draw, dtype: str, shape: Shape) -> Args:
    dim = dims.one(draw, len(shape))
    return {"dim": dim, "split_size": draw.integer(shape[dim] // _MOST_PARTS + 1, shape[dim] + 1)}


def _uneven_splits(draw: Draw, dtype: str, shape: Shape) -> Args:
    dim = dims.one(draw, len(shape))
    cuts = sorted(dims.seldom_zero(draw, shape[dim]) for _ in range(draw.integer(0, 3)))
    sizes = (end - start for start, end in zip((0, *cuts), (*cuts, shape[dim]), strict=True))
    return {"dim": dim, "split_sizes": tuple(sizes)}


def _unbindings(draw: Draw, dtype: str, shape: Shape) -> Args:
    dim = dims.one(draw, len(shape))
    shape = dims.resized(shape, dim, min(shape[dim], _MOST_PARTS))
    return {"dim": dim, "self": tensors(draw, dtype, shape)}


_STEP = at_least("step", 1)
_INDEX = rule(
    "index-in-range",
    lambda args: -_size(args) <= args["index"] < _size(args),
    lambda draw, args: {"index": draw.pick((_size(args), -_size(args) - 1))},
)

OPS = (
    *moving("slice.Tensor slice_copy.Tensor", _slices, dims.in_range(), _STEP, least=1),
    *moving("select.int select_copy.int", _selections, dims.in_range(), _INDEX, least=1),
    *_scatter_op("slice_scatter", _slices, _sliced_shape, _STEP),
    *_scatter_op("select_scatter", _selections, _selected_shape, _INDEX),
    *moving(
        "narrow_copy",
        _narrowings,
        dims.in_range(),
        at_least("length", 0),
        rule(
            "part-within-size",
            _narrows_within,
            lambda draw, a: draw.pick(({"length": _size(a) + 1}, {"start": -_size(a) - 1})),
        ),
        least=1,
    ),
    *moving(
        "unfold_copy",
        _unfoldings,
        dims.in_range("dimension"),
        at_least("size", 0),
        _STEP,
        rule(
            "window-fits", lambda a: a["size"] <= _size(a), lambda draw, a: {"size": _size(a) + 1}
        ),
        grows=True,
    ),
    *moving(
        "split_copy.Tensor",
        _even_splits,
        dims.in_range(),
        rule(
            "split-size-positive",
            lambda args: args["split_size"] > 0 or args["split_size"] == _size(args),
            lambda draw, args: {"split_size": draw.pick((0, -1))},
        ),
        least=1,
    ),
    *moving(
        "split_with_sizes split_with_sizes_copy",
        _uneven_splits,
        dims.in_range(),
        rule(
            "sizes-not-negative",
            lambda args: min(args["split_sizes"], default=0) >= 0,
            lambda draw, args: {"split_sizes": (_size(args) + 1, -1)},
        ),
        rule(
            "sizes-add-up",
            lambda args: sum(args["split_sizes"]) == _size(args),
            lambda draw, a: {
                "split_sizes": draw.pick(((*a["split_sizes"], 1), a["split_sizes"][1:]))
            },
        ),
        least=1,
    ),
    *moving("unbind_copy.int", _unbindings, dims.in_range(), least=1),
)
