"""Ops that read or write the places which a tensor of indices names."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from opwitness.fuzz.generation.strategies import dims, illegal, operands
from opwitness.fuzz.generation.strategies.illegal import rule, usually
from opwitness.fuzz.generation.strategies.indices import row_indices
from opwitness.fuzz.generation.strategies.tensors import Payloads, tensors
from opwitness.fuzz.ops.record import aten
from opwitness.fuzz.ops.types import Args, Array, Draw, Op, Rule, Shape, Spec, Tensor, Trait
from opwitness.model.dtypes import INDEX_DTYPES, float_limits, is_float
from opwitness.oracles.numerics.reference_calls import contiguous
from opwitness.oracles.numerics.sensitivity import same
from opwitness.oracles.numerics.tolerances import EXACT, Accumulated, Rounded, Tolerance

_REDUCTIONS = ("sum", "prod", "mean", "amax", "amin")


def _indices(draw: Draw, shape: Shape, size: int) -> Payloads:
    return tensors(draw, draw.pick(INDEX_DTYPES), shape, row_indices(draw, math.prod(shape), size))


def _index_select_calls(draw: Draw) -> Args:
    dtype, shape = draw.pick(operands.ANY), operands.any_shapes(draw, most=200)
    dim, is_scalar = dims.one(draw, len(shape)), draw.chance(0.1)
    count = draw.size(wide=0.1 if math.prod(shape) < 200 else 0)
    count = (count if shape[dim] else 0) if shape else 1
    index = _indices(draw, () if is_scalar and count else (count,), dims.size_at(shape, dim))
    return {"self": tensors(draw, dtype, shape), "dim": dim, "index": index}


def _elementwise_calls(draw: Draw) -> Args:
    """For `gather` and the scatters, whose index may be smaller than `self` in every dimension."""
    dtype, shape = draw.pick(operands.ANY), operands.any_shapes(draw, most=200)
    dim, is_whole, spare = dims.one(draw, len(shape)), not draw.chance(0.3), draw.chance(0.2)
    index_shape = tuple(size if is_whole else draw.integer(min(size, 1), size) for size in shape)
    count = draw.size(long=0.04 if math.prod(shape) < 20 else 0)
    count = count if dims.size_at(shape, dim) else 0
    index_shape = dims.resized(index_shape, dim, count if math.prod(shape) < 200 else min(count, 4))
    return {
        "self": tensors(draw, dtype, shape),
        "dim": dim,
        "index": _indices(draw, index_shape, dims.size_at(shape, dim)),
        "src": tensors(draw, dtype, [size + spare for size in index_shape]),
        "value": operands.scalars(draw, dtype),
        "sparse_grad": draw.chance(0.1),
    }


def _fits_within(name: str, args: Args) -> bool:
    """Along `dim`, an index may be longer than what it indexes, but not than its source."""
    free = dims.wrap(args["dim"], args["self"].ndim) if name == "self" else None
    pairs = enumerate(zip(args["index"].shape or (1,), args[name].shape or (1,), strict=True))
    return all(wanted <= size for dim, (wanted, size) in pairs if dim != free)


def _shrink_one_dimension(name: str, draw: Draw, args: Args) -> Args | None:
    index, tensor = args["index"], args[name]
    if not index.ndim or not index.data:
        return None
    dim = draw.integer(0, index.ndim - 1)
    return {name: illegal.with_shape(tensor, dims.resized(tensor.shape, dim, index.shape[dim] - 1))}


def _shaped_like_index(name: str) -> list[illegal.BreakableRule]:
    same_rank = rule(
        f"{name}-rank",
        lambda args: max(args["index"].ndim, 1) == max(args[name].ndim, 1),
        illegal.reshaping(name, lambda shape: (*(shape or (1,)), 1)),
    )
    breaks = partial(_shrink_one_dimension, name)
    return [same_rank, rule(f"index-fits-{name}", partial(_fits_within, name), breaks)]


def _unless_index_is_empty(*checked: illegal.BreakableRule) -> list[Rule]:
    """Eager returns before it checks the rest of a call with an empty index."""

    def relaxed(each: illegal.BreakableRule) -> Rule:
        return rule(each.name, lambda a: not a["index"].data or each.holds(a), each.breaks)

    def is_usual(args: Args) -> bool:
        return all(each.holds(args) for each in checked)

    return [*map(relaxed, checked), usually("usual-with-empty-index", is_usual)]


def _places(args: Args) -> tuple[Array, ...]:
    """The element of `self` that each index names."""
    index = np.atleast_1d(args["index"].array)
    places: list[Array] = list(np.indices(index.shape))
    places[args["dim"]] = index
    return tuple(places)


def _hits(args: Args) -> Array:
    """How many indices name each element of `self`."""
    hits = np.zeros(args["self"].shape or (1,), np.int64)
    if args["index"].data:
        np.add.at(hits, _places(args), 1)
    return hits.reshape(args["self"].shape)


def _holds_one_of_its_writes(args: Args, outputs: Sequence[Tensor]) -> Array:
    """An element that is written twice may keep either value."""
    got = np.atleast_1d(outputs[0].values)
    holds = np.zeros(got.shape, bool)
    if args["index"].data:
        places = _places(args)
        written = np.atleast_1d(args["src"].values)[tuple(map(slice, places[0].shape))]
        holds[tuple(each[same(got[places], written)] for each in places)] = True
    return holds.reshape(outputs[0].shape)


def _reducing_calls(draw: Draw) -> Args:
    options = {"reduce": draw.pick(_REDUCTIONS), "include_self": not draw.chance(0.5)}
    return options | _elementwise_calls(draw)


def _product_leaves_range(args: Args, outputs: Sequence[Tensor]) -> Array:
    sizes = np.abs(np.concatenate([args[name].numbers() for name in ("self", "src")]))
    largest = np.abs(np.log2(sizes[np.isfinite(sizes) & (sizes > 0)])).max(initial=0)
    limit = -np.log2(float_limits(outputs[0].dtype).smallest_normal) - 1
    return np.asarray((_hits(args) + 1) * largest > limit)


def _reducing_tolerances(args: Args) -> Sequence[Tolerance]:
    dtype, reduce = args["self"].dtype, args.get("reduce", "sum")
    if not is_float(dtype) or reduce in ("amax", "amin"):
        return (EXACT,)
    if reduce == "prod":
        steps = 2 * int(_hits(args).max(initial=0)) + 1
        return (Rounded(through=dtype, steps=steps, free=_product_leaves_range),)
    return (Accumulated(terms=lambda wide: _hits(wide).ravel() + 1, averages=reduce == "mean"),)


def _plan_like(name: str, args: Args) -> Sequence[Spec]:
    return (Spec.contiguous(args["self"].dtype, args[name].shape),)


def _plan_selection(args: Args) -> Sequence[Spec]:
    shape = dims.resized(args["self"].shape, args["dim"], args["index"].numel)
    return (Spec.contiguous(args["self"].dtype, shape),)


_INDEX_DTYPE = illegal.has_dtype("index", INDEX_DTYPES, ("float32", "int16", "uint8"))
_IN_RANGE = illegal.indices_in_range("index", lambda a: dims.size_at(a["self"].shape, a["dim"]))
_INDEX_CHECKS = (_INDEX_DTYPE, *_shaped_like_index("self"))
_GATHER_RULES = (dims.in_range(), *_unless_index_is_empty(*_INDEX_CHECKS), *_IN_RANGE)
_SCATTER_RULES = (
    dims.in_range(),
    illegal.shares_dtype("src", "self"),
    *_unless_index_is_empty(*_INDEX_CHECKS, *_shaped_like_index("src")),
    *_IN_RANGE,
)
_REPEATS = (Trait("a-repeated-index", lambda args: (_hits(args) > 1).any()),)


def _reducing(name: str, calls: Callable[[Draw], Args], *rules: Rule) -> Op:
    plan = partial(_plan_like, "self")
    return aten(
        name, "indexing", calls, rules, _reducing_tolerances, traits=_REPEATS, plan_illegal=plan
    )


OPS = (
    aten(
        "index_select",
        "indexing",
        _index_select_calls,
        (
            dims.in_range(),
            _INDEX_DTYPE,
            illegal.has_rank("index", 0, 1),
            rule(
                "one-index-for-a-scalar",
                lambda a: a["self"].ndim or a["index"].numel == 1,
                lambda _, a: {"index": Tensor.of([0, 0], a["index"].dtype)},
            ),
            *_IN_RANGE,
        ),
        plan_illegal=_plan_selection,
    ),
    aten(
        "gather",
        "indexing",
        _elementwise_calls,
        _GATHER_RULES,
        plan_illegal=partial(_plan_like, "index"),
    ),
    aten(
        "scatter.value",
        "indexing",
        _elementwise_calls,
        (*_GATHER_RULES, operands.scalar_fits("value", "self")),
    ),
    aten(
        "scatter.src",
        "indexing",
        _elementwise_calls,
        _SCATTER_RULES,
        Tolerance(free=_holds_one_of_its_writes),
        traits=_REPEATS,
        reference_call=contiguous,
    ),
    _reducing("scatter_add", _elementwise_calls, *_SCATTER_RULES),
    _reducing(
        "scatter_reduce.two",
        _reducing_calls,
        illegal.is_one_of("reduce", (*_REDUCTIONS, "max", "min"), ("median",)),
        *_SCATTER_RULES,
        usually("no-mean-of-bools", lambda a: (a["reduce"], a["self"].dtype) != ("mean", "bool")),
    ),
)
