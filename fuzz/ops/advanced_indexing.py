"""`index` and `index_put`: a list of index tensors that broadcast together."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opwitness.fuzz.draw import Draw
from opwitness.fuzz.op import Trait
from opwitness.fuzz.ops.record import aten
from opwitness.fuzz.strategies import illegal
from opwitness.fuzz.strategies.illegal import rule, with_element, with_shape
from opwitness.fuzz.strategies.indices import row_indices
from opwitness.fuzz.strategies.operands import ANY, any_shapes, broadcast_shape, broadcasting_to
from opwitness.fuzz.strategies.tensors import Lanes, shapes, tensors
from opwitness.model.case import Args
from opwitness.model.dtypes import INDEX_DTYPES, Array, is_float
from opwitness.model.tensor import Shape, Spec, Tensor
from opwitness.oracles.criteria import EXACT, Accumulated, Criterion
from opwitness.oracles.semantics import Rule


def _indexed_shape(shape: Shape, indices: Sequence[Tensor | Lanes | None]) -> Shape:
    key = [np.zeros(each.spec.shape, int) if each else slice(None) for each in indices]
    sizes = [1 if each else size for size, each in zip(shape, indices, strict=False)]
    return np.empty((*sizes, *shape[len(sizes) :]), bool)[tuple(key)].shape


def _calls(draw: Draw) -> Args:
    dtype, accumulate, shape = (
        draw.pick(ANY),
        draw.chance(0.5),
        any_shapes(draw, 1, most=100, long=0),
    )
    rank = draw.pick((1, 1, 1, 2, 0))
    common = shapes(draw, rank, most=20, long=0.1 * (math.prod(shape) < 10)) if rank else ()
    count = draw.integer(1, len(shape))
    shape = (*(max(size, 1) for size in shape[:count]), *shape[count:])
    indices: list[Lanes | None] = []
    for dim, size in enumerate(shape[:count]):
        if dim < count - 1 and draw.chance(0.3):
            indices.append(None)
            continue
        own = broadcasting_to(draw, common)
        values = row_indices(draw, math.prod(own), size) - size * draw.chance(0.25)
        indices.append(tensors(draw, draw.pick(INDEX_DTYPES), own, values))
    return {
        "self": tensors(draw, dtype, shape),
        "indices": tuple(indices),
        "values": tensors(draw, dtype, broadcasting_to(draw, _indexed_shape(shape, indices))),
        "accumulate": accumulate,
    }


def _given(args: Args) -> list[tuple[int, Tensor]]:
    return [(dim, index) for dim, index in enumerate(args["indices"]) if index]


def _are_in_range(args: Args) -> bool:
    sized = [(args["self"].shape[dim], index.numbers()) for dim, index in _given(args)]
    return all(((-size <= values) & (values < size)).all() for size, values in sized)


def _touches_nothing(args: Args) -> bool:
    return 0 in _indexed_shape(args["self"].shape, args["indices"])


def _overshoot(draw: Draw, args: Args) -> Args | None:
    *others, last = args["indices"]
    size = args["self"].shape[len(others)]
    wrong = draw.pick((size, -size - 1))
    return {"indices": (*others, with_element(last, 0, wrong))} if last.data else None


def _values_broadcast(args: Args) -> bool:
    shape = _indexed_shape(args["self"].shape, args["indices"])
    return broadcast_shape(args["values"], Tensor(Spec.contiguous("bool", shape), b"")) == shape


def _hits(args: Args) -> Array:
    hits = np.zeros(args["self"].shape, np.int64)
    key: Any = tuple(each.array if each else slice(None) for each in args["indices"])
    np.add.at(hits, key, 1)
    return hits


def _put_criteria(args: Args) -> Sequence[Criterion]:
    if not args["accumulate"]:
        return (Criterion(free=lambda args, outputs: np.asarray(_hits(args) > 1)),)
    summed = Accumulated(terms=lambda wide: _hits(wide).ravel() + 1)
    return (summed if is_float(args["self"].dtype) else EXACT,)


_RULES = (
    # Masks give sizes that depend on their values, and are not drawn.
    Rule(
        "usual-indices",
        lambda a: _given(a) and all(index.dtype in INDEX_DTYPES for _, index in _given(a)),
        enforced=False,
    ),
    rule(
        "an-index-per-dim-at-most",
        lambda args: len(args["indices"]) <= args["self"].ndim,
        lambda draw, args: {"indices": args["indices"][-1:] * (args["self"].ndim + 1)},
    ),
    Rule("indices-broadcast", lambda args: broadcast_shape(*args["indices"]) is not None),
    rule("indices-in-range", lambda a: _are_in_range(a) or _touches_nothing(a), _overshoot),
    Rule("unused-indices-in-range", _are_in_range, enforced=False),
)

OPS = (
    aten("index.Tensor", "indexing", _calls, _RULES),
    aten(
        "index_put",
        "indexing",
        _calls,
        (
            *_RULES,
            illegal.shares_dtype("values", "self"),
            rule(
                "values-broadcast",
                _values_broadcast,
                lambda draw, a: {"values": with_shape(a["values"], (*a["values"].shape[:-1], 7))},
            ),
        ),
        _put_criteria,
        traits=(Trait("a repeated index", lambda args: (_hits(args) > 1).any()),),
    ),
)
