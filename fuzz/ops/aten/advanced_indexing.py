"""`index` and `index_put`: a list of index tensors that broadcast together."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opwitness.fuzz.generation.strategies import dims, illegal, operands
from opwitness.fuzz.generation.strategies.illegal import rule, usually, with_element
from opwitness.fuzz.generation.strategies.indices import row_indices
from opwitness.fuzz.generation.strategies.tensors import Payloads, shapes, tensors
from opwitness.fuzz.ops.record import aten
from opwitness.fuzz.ops.types import Args, Array, Draw, Rule, Shape, Tensor, Trait
from opwitness.model.dtypes import INDEX_DTYPES, is_float
from opwitness.oracles.numerics.sensitivity import same
from opwitness.oracles.numerics.tolerances import EXACT, Accumulated, Tolerance


def _keys(indices: Sequence[Tensor | None]) -> list[Array | None]:
    """An entry for each indexed dimension. A mask stands for the places where it is true."""
    keys: list[Array | None] = []
    for index in indices:
        if index is None:
            keys.append(None)
        else:
            keys += np.nonzero(index.array) if index.dtype == "bool" else [index.values]
    return keys


def _indexed_shape(shape: Shape, key_shapes: Sequence[Shape | None]) -> Shape:
    key = [slice(None) if each is None else np.zeros(each, int) for each in key_shapes]
    sizes = [size if each is None else 1 for size, each in zip(shape, key_shapes, strict=False)]
    return np.empty((*sizes, *shape[len(sizes) :]), bool)[tuple(key)].shape


def _result_shape(args: Args) -> Shape:
    shapes = [None if key is None else key.shape for key in _keys(args["indices"])]
    return _indexed_shape(args["self"].shape, shapes)


def _masks(draw: Draw, shape: Shape, count: int) -> Payloads:
    """A mask whose payloads are all true in `count` places, so that the other arguments fit."""
    rows = np.tile(np.arange(math.prod(shape)) < count, (draw.n_payloads, 1))
    return tensors(draw, "bool", shape, draw.rng.permuted(rows, axis=1), writable=True)


def _calls(draw: Draw) -> Args:
    dtype, accumulate, has_mask = draw.pick(operands.ANY), draw.chance(0.5), draw.chance(0.2)
    shape = operands.any_shapes(draw, 1, most=100, long=0)
    rank = draw.pick((1, 1, 1, 2, 0))
    common = shapes(draw, rank, most=20, long=0.1 if math.prod(shape) < 10 else 0) if rank else ()
    count = draw.integer(1, len(shape))
    shape = (*(max(size, 1) for size in shape[:count]), *shape[count:])
    masked = shape[draw.integer(0, count - 1) : count] if has_mask else ()
    common = (draw.integer(0, math.prod(masked)),) if masked else common
    indices: list[Payloads | None] = []
    for dim, size in enumerate(shape[: count - len(masked)]):
        if dim < count - 1 and draw.chance(0.3):
            indices.append(None)
            continue
        own = operands.broadcasting_to(draw, common)
        values = dims.from_either_end(draw, row_indices(draw, math.prod(own), size), size, 0.25)
        indices.append(tensors(draw, draw.pick(INDEX_DTYPES), own, values))
    key_shapes = [each and each.spec.shape for each in indices] + [common] * len(masked)
    indexed = _indexed_shape(shape, key_shapes)
    return {
        "self": tensors(draw, dtype, shape),
        "indices": (*indices, _masks(draw, masked, common[0])) if masked else tuple(indices),
        "values": tensors(draw, dtype, operands.broadcasting_to(draw, indexed)),
        "accumulate": accumulate,
    }


def _has_usual_indices(args: Args) -> bool:
    given = [index for index in args["indices"] if index]
    usual = (i.dtype in INDEX_DTYPES or (i.dtype == "bool" and i.ndim) for i in given)
    return bool(given) and all(usual)


def _masks_fit(args: Args) -> bool:
    dim = 0
    for index in args["indices"]:
        is_mask = index and index.dtype == "bool"
        if is_mask and index.shape != args["self"].shape[dim : dim + index.ndim]:
            return False
        dim += index.ndim if is_mask else 1
    return True


def _misshape_mask(draw: Draw, args: Args) -> Args | None:
    *others, last = args["indices"]
    if last.dtype != "bool":
        return None
    return {"indices": (*others, illegal.with_other_size(draw, last, 0))}


def _keys_broadcast(args: Args) -> bool:
    keys = [key for key in _keys(args["indices"]) if key is not None]
    return operands.broadcast_shape(*keys) is not None


def _are_in_range(args: Args) -> bool:
    sized = zip(args["self"].shape, _keys(args["indices"]), strict=False)
    return all(key is None or ((-size <= key) & (key < size)).all() for size, key in sized)


def _overshoot(draw: Draw, args: Args) -> Args | None:
    *others, last = args["indices"]
    size = args["self"].shape[len(others)]
    wrong = draw.pick((size, -size - 1))
    if not last.data or last.dtype == "bool":
        return None
    return {"indices": (*others, with_element(last, 0, wrong))}


def _key(args: Args) -> Any:
    return tuple(slice(None) if each is None else each for each in _keys(args["indices"]))


def _hits(args: Args) -> Array:
    hits = np.zeros(args["self"].shape, np.int64)
    np.add.at(hits, _key(args), 1)
    return hits


def _holds_one_of_its_writes(args: Args, outputs: Sequence[Tensor]) -> Array:
    """An element that is written twice may keep either value."""
    got, key = outputs[0].values, _key(args)
    matches = same(got[key], args["values"].values).reshape(np.shape(got[key]))
    holds = np.zeros(got.shape, bool)
    np.logical_or.at(holds, key, matches)
    return holds


def _put_tolerances(args: Args) -> Sequence[Tolerance]:
    if not args["accumulate"]:
        return (Tolerance(free=_holds_one_of_its_writes),)
    summed = Accumulated(terms=lambda wide: _hits(wide).ravel() + 1)
    return (summed if is_float(args["self"].dtype) else EXACT,)


_RULES = (
    usually("usual-indices", _has_usual_indices),
    rule(
        "an-index-per-dim-at-most",
        lambda args: len(_keys(args["indices"])) <= args["self"].ndim,
        lambda draw, args: {"indices": args["indices"][-1:] * (args["self"].ndim + 1)},
    ),
    rule("masks-fit", _masks_fit, _misshape_mask),
    Rule("indices-broadcast", _keys_broadcast),
    rule("indices-in-range", lambda a: _are_in_range(a) or 0 in _result_shape(a), _overshoot),
    usually("unused-indices-in-range", _are_in_range),
)
_MASK = Trait("a-mask", lambda args: any(each and each.dtype == "bool" for each in args["indices"]))
_REPEATS = Trait("a-repeated-index", lambda args: (_hits(args) > 1).any())
_VALUES = (illegal.shares_dtype("values", "self"), operands.broadcasts_to("values", _result_shape))

OPS = (
    aten("index.Tensor", "indexing", _calls, _RULES, traits=(_MASK,)),
    aten(
        "index_put", "indexing", _calls, _RULES + _VALUES, _put_tolerances, traits=(_REPEATS, _MASK)
    ),
)
