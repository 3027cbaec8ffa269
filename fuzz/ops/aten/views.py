"""Ops that show a tensor's elements in another shape, and their `_copy` forms."""

import math

import numpy as np

from opwitness.fuzz.generation.strategies import dims, illegal
from opwitness.fuzz.generation.strategies.illegal import rule, usually
from opwitness.fuzz.generation.strategies.integers import diagonal
from opwitness.fuzz.generation.strategies.tensor_options import STRIDE_FOR_EACH_SIZE
from opwitness.fuzz.generation.strategies.tensors import dense_tensors, made_contiguous, tensors
from opwitness.fuzz.ops.aten.one_tensor import moving, no_options
from opwitness.fuzz.ops.types import Args, Draw, Shape, Spec
from opwitness.oracles.numerics.reference_calls import as_given


def _permutations(draw: Draw, dtype: str, shape: Shape) -> Args:
    return {"dims": dims.several(draw, len(shape), least=len(shape))[: len(shape)]}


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


def _diagonals(draw: Draw, dtype: str, shape: Shape) -> Args:
    first, second = dims.several(draw, len(shape), least=2, most=2)
    offset = diagonal(draw)
    if not draw.chance(0.15):  # Past a corner the diagonal is empty.
        offset = max(min(offset, shape[second] - 1), 1 - shape[first])
    return {"offset": offset, "dim1": first, "dim2": second}


def _regroupings(draw: Draw, dtype: str, shape: Shape) -> Args:
    """Merges neighbouring dimensions, splits others, and adds some of size 1."""
    sizes: list[int] = []
    for size in shape:
        factor = draw.pick((1, 1, 2, 3))
        for part in (factor, size // factor) if size % factor == 0 < factor - 1 else (size,):
            sizes.append(part * sizes.pop() if sizes and draw.chance(0.35) else part)
    if draw.chance(0.3):
        sizes.insert(draw.integer(0, len(sizes)), 1)
    if sizes and all(sizes) and draw.chance(0.3):
        sizes[draw.integer(0, len(sizes) - 1)] = -1
    return {"size": tuple(sizes)}


def _viewable(draw: Draw, dtype: str, shape: Shape) -> Args:
    args, drawn = _regroupings(draw, dtype, shape), tensors(draw, dtype, shape)
    if not _needs_no_copy(drawn.spec, args["size"]):
        drawn = made_contiguous(drawn)
    return args | {"self": drawn}


def _needs_no_copy(spec: Spec, sizes: Shape) -> bool:
    storage = np.empty(spec.span + 1, bool)
    array = np.lib.stride_tricks.as_strided(storage, spec.shape, spec.strides)
    return not spec.numel or np.may_share_memory(array.reshape(sizes), storage)


def _keeps_count(args: Args) -> bool:
    known = [size for size in args["size"] if size != -1]
    count, product, unknown = args["self"].numel, math.prod(known), len(args["size"]) - len(known)
    if min(known, default=0) < 0 or unknown > 1:
        return False
    return bool(product and count % product == 0 if unknown else product == count)


def _restridings(draw: Draw, dtype: str, shape: Shape) -> Args:
    given = dense_tensors(draw, dtype, shape)
    left, sizes, strides = given.spec.numel - 1, [], []
    for _ in range(draw.pick((1, 2, 2, 3, 4, 0)) or int(left < 0)):
        size = draw.size(wide=0)
        sizes.append(size if left >= 0 else 0)
        strides.append(draw.integer(0, min(max(left, 0) // max(sizes[-1] - 1, 1), 12)))
        left -= max(sizes[-1] - 1, 0) * strides[-1]
    offset = given.spec.offset + draw.integer(0, max(left, 0)) if draw.chance(0.5) else None
    return {"self": given, "size": tuple(sizes), "stride": tuple(strides), "storage_offset": offset}


def _restrided(args: Args) -> Spec:
    offset = args["self"].spec.offset if args["storage_offset"] is None else args["storage_offset"]
    return Spec(args["self"].dtype, args["size"], args["stride"], offset)


def _stays_in_storage(args: Args) -> bool:
    return not _restrided(args).numel or _restrided(args).span <= args["self"].spec.room


def _shows_only_elements(args: Args) -> bool:
    """What lies between or before a tensor's elements is not part of a case."""
    own, new = args["self"].spec, _restrided(args)
    return bool(own.is_dense and own.offset <= new.offset <= own.span)


_KEEPS_COUNT = rule(
    "keeps-element-count",
    _keeps_count,
    lambda draw, a: {
        "size": draw.pick(((a["self"].numel + 1,), (-1, -1), (a["self"].numel // 2,)))
    },
    repairs=lambda args: {"size": (args["self"].numel,)},
)

OPS = (
    *moving("alias alias_copy detach_copy lift_fresh_copy", no_options),
    *moving(
        "squeeze.dim squeeze_copy.dim",
        lambda draw, dtype, shape: {"dim": dims.one(draw, len(shape))},
        dims.in_range(),
    ),
    *moving(
        "squeeze.dims squeeze_copy.dims",
        lambda draw, dtype, shape: {"dim": dims.several(draw, len(shape), least=0)},
        dims.in_range(),
        dims.distinct(),
    ),
    *moving(
        "unsqueeze unsqueeze_copy",
        lambda draw, dtype, shape: {"dim": dims.one(draw, len(shape) + 1)},
        dims.in_range(rank=lambda args: args["self"].ndim + 1),
    ),
    *moving(
        "permute permute_copy",
        _permutations,
        rule(
            "a-dim-for-each",
            lambda a: len(a["dims"]) == a["self"].ndim,
            lambda draw, a: {"dims": a["dims"][1:]},
        ),
        dims.in_range("dims"),
        dims.distinct("dims"),
    ),
    *moving(
        "transpose_copy.int",
        lambda draw, dtype, shape: {name: dims.one(draw, len(shape)) for name in ("dim0", "dim1")},
        dims.in_range("dim0"),
        dims.in_range("dim1"),
    ),
    *moving(
        "t_copy",
        lambda draw, dtype, shape: {"self": tensors(draw, dtype, shape[:2])},
        illegal.has_rank("self", 0, 1, 2),
    ),
    *moving(
        "expand expand_copy",
        _expansions,
        rule(
            "sizes-expand",
            _expands,
            lambda draw, a: {"size": (*a["size"][:-1], dims.size_at(a["self"].shape, -1) + 2)},
        ),
        grows=True,
    ),
    *moving(
        "diagonal diagonal_copy",
        _diagonals,
        dims.in_range("dim1"),
        dims.in_range("dim2"),
        rule(
            "dims-distinct",
            lambda a: a["self"].ndim < 2 or (a["dim1"] - a["dim2"]) % a["self"].ndim,
            lambda draw, args: {"dim2": args["dim1"]},
        ),
        least=2,
    ),
    *moving("view_copy", _regroupings, _KEEPS_COUNT),
    *moving(
        "view",
        _viewable,
        _KEEPS_COUNT,
        rule(
            "strides-allow-a-view",
            lambda args: _needs_no_copy(args["self"].spec, args["size"]),
            illegal.setting(size=(-1,)),
        ),
    ),
    *moving(
        "as_strided as_strided_copy",
        _restridings,
        STRIDE_FOR_EACH_SIZE,
        illegal.sizes_not_negative("size"),
        illegal.sizes_not_negative("stride"),
        rule(
            "offset-not-negative",
            lambda args: (args["storage_offset"] or 0) >= 0,
            illegal.setting(storage_offset=-1),
        ),
        rule(
            "stays-in-storage",
            _stays_in_storage,
            lambda draw, args: {"storage_offset": args["self"].spec.room},
        ),
        usually("shows-only-elements", _shows_only_elements),
        grows=True,
        reference_call=as_given,
    ),
)
