"""FBGEMM's ops that pad, reduce and multiply jagged tensors with one jagged dimension."""

import itertools
from collections.abc import Sequence
from functools import partial

import numpy as np

from opwitness.fuzz.generation.strategies import segments
from opwitness.fuzz.generation.strategies.illegal import usual_tensor, usually
from opwitness.fuzz.generation.strategies.segments import offsets_divide, only
from opwitness.fuzz.generation.strategies.tensors import Payloads, tensors
from opwitness.fuzz.ops.fbgemm.references import jagged as references
from opwitness.fuzz.ops.fbgemm.references.on_arrays import on_arrays
from opwitness.fuzz.ops.record import library_op
from opwitness.fuzz.ops.types import Args, Array, Draw, Op, Rule, Tensor, Trait
from opwitness.model.dtypes import HALVES, INDEX_DTYPES
from opwitness.oracles.numerics.reference_calls import widened
from opwitness.oracles.numerics.tolerances import Accumulated, Conditioned

_FLOATS = ("float32", *HALVES)
_MOVED = (*_FLOATS, *INDEX_DTYPES)
_PACKED = (*_FLOATS, "float64", "int32")


def _jagged(
    draw: Draw, dtypes: Sequence[str], rank: int, long: float = 0.0
) -> tuple[Payloads, Payloads]:
    dtype, index_dtype = draw.pick(dtypes), draw.pick(INDEX_DTYPES)
    parts, rows = draw.size(empty=0, wide=0.03), draw.size(usual=8, long=long)
    inner = [draw.size(empty=0, wide=0.1 if rows < 130 else 0) for _ in range(rank - 1)]
    return tensors(draw, dtype, (rows, *inner)), segments.offsets(draw, index_dtype, parts, rows)


def _has_columns(name: str) -> Rule:
    return usually("rows-not-empty", lambda args: all(args[name].shape[1:]))


def _is_jagged(values: str, offsets: str, dtypes: Sequence[str], *ranks: int) -> list[Rule]:
    divide = offsets_divide(offsets, lambda args: args[values].shape[0])
    return [usual_tensor(values, dtypes, *ranks), _has_columns(values), divide]


def _to_dense_calls(rank: int, draw: Draw) -> Args:
    padding = draw.pick((0, 7, -1))
    values, offsets = _jagged(draw, _MOVED, rank)
    length = draw.size(usual=6, empty=0, wide=0.02)
    options = {"max_sequence_length": length, "padding_value": padding}
    return {"values": values, "offsets": offsets, **options}


def _to_dense(signature: str, rank: int) -> Op:
    rules = [
        *_is_jagged("values", "offsets", _MOVED, rank),
        usually("length-positive", lambda args: args["max_sequence_length"] > 0),
    ]
    calls = partial(_to_dense_calls, rank)
    return library_op(f"fbgemm::{signature} -> Tensor", calls, rules, on_arrays(references.padded))


def _padded_calls(draw: Draw) -> Args:
    args = _to_dense_calls(draw.pick((2, 2, 1)), draw)
    lists = {"offsets": (args["offsets"],), "max_lengths": (args["max_sequence_length"],)}
    return args | lists | {"padding_value": float(args["padding_value"])}


def _unpadded_calls(draw: Draw) -> Args:
    is_told = draw.chance(0.5)
    values, offsets = _jagged(draw, _MOVED, 2)
    (rows, columns), parts = values.spec.shape, offsets.spec.numel - 1
    dense = tensors(draw, values.spec.dtype, (parts, draw.size(usual=6, empty=0, wide=0), columns))
    return {"dense": dense, "x_offsets": (offsets,), "total_L": rows if is_told else None}


def _total(args: Args) -> int:
    last = min(max(int(only(args["x_offsets"]).flat[-1]), 0), 1 << 16)
    return last if args["total_L"] is None else int(args["total_L"])


def _packing_calls(draw: Draw) -> Args:
    values, offsets = _jagged(draw, _PACKED, draw.pick((2, 1, 3)))
    parts, rows = offsets.spec.numel - 1, values.spec.shape[0]
    lengths = segments.lengths(draw, offsets.spec.dtype, (parts,), rows)
    return {"t_in": values, "lengths": lengths, "max_length": draw.size(usual=6, empty=0, wide=0)}


def _sum_calls(draw: Draw) -> Args:
    dtype, index_dtype, batch = draw.pick(_MOVED), draw.pick(INDEX_DTYPES), draw.pick((1, 1, 2, 3))
    parts, rows = draw.size(empty=0, wide=0.03), draw.size(usual=8, long=0.02)
    offsets = segments.offsets(draw, index_dtype, parts, rows)
    values = tensors(draw, dtype, (rows * batch,))
    return {"batch_size": batch, "csr_seg": offsets, "values": values}


def _softmax_calls(draw: Draw) -> Args:
    values, offsets = _jagged(draw, _FLOATS, 2, long=0.005)
    return {"values": values, "x_offsets": offsets, "max_L": max(values.spec.shape[0], 1)}


def _product_calls(draw: Draw) -> Args:
    values, offsets = _jagged(draw, _FLOATS, 2)
    (rows, inner), parts = values.spec.shape, offsets.spec.numel - 1
    y = tensors(draw, values.spec.dtype, (parts, inner, draw.size(empty=0, wide=0)))
    return {"x_values": values, "x_offsets": offsets, "y": y, "max_L": max(rows, 1)}


def _has_a_matrix_each(args: Args) -> bool:
    x, y = args["x_values"], args["y"]
    return bool(x.dtype == y.dtype and y.shape[:2] == (args["x_offsets"].numel - 1, x.shape[1]))


def _longest_segment(args: Args) -> int:
    return int(np.diff(args["x_offsets"].flat).max(initial=0))


def _not_finite(args: Args, outputs: Sequence[Tensor]) -> Array:
    """Each column of a segment that holds a NaN or an infinity."""
    is_free, offsets = ~np.isfinite(args["values"].values), args["x_offsets"].flat
    for start, end in itertools.pairwise(offsets):
        is_free[start:end] = is_free[start:end].any(axis=0)
    return np.asarray(is_free)


_NONE_CUT_SHORT = usually(
    "max-L-covers-segments",
    lambda args: args["max_L"] >= max(np.diff(args["x_offsets"].flat).max(), 1),
)
_CUT_SHORT = Trait(
    "a-segment-longer-than-the-dense-tensor",
    lambda args: np.diff(only(args["x_offsets"]).flat).max() > args["dense"].shape[1],
)

OPS = (
    _to_dense(
        "jagged_1d_to_dense(Tensor values, Tensor offsets, SymInt max_sequence_length, "
        "int padding_value)",
        1,
    ),
    _to_dense("jagged_2d_to_dense(Tensor values, Tensor offsets, SymInt max_sequence_length)", 2),
    library_op(
        "fbgemm::jagged_to_padded_dense_forward(Tensor values, Tensor[] offsets, "
        "SymInt[] max_lengths, float padding_value=0.) -> Tensor",
        _padded_calls,
        (
            *_is_jagged("values", "offsets", _MOVED, 1, 2),
            usually("one-length", lambda a: len(a["max_lengths"]) == 1 and a["max_lengths"][0] > 0),
        ),
        on_arrays(references.padded_by_lists),
    ),
    library_op(
        "fbgemm::dense_to_jagged_forward(Tensor dense, Tensor[] x_offsets, SymInt? total_L=None) "
        "-> Tensor",
        _unpadded_calls,
        (
            usual_tensor("dense", _MOVED, 3),
            _has_columns("dense"),
            offsets_divide("x_offsets", _total),
            usually("a-row-each", lambda a: only(a["x_offsets"]).numel == a["dense"].shape[0] + 1),
        ),
        on_arrays(references.unpadded),
        traits=(_CUT_SHORT,),
    ),
    library_op(
        "fbgemm::pack_segments(Tensor t_in, Tensor lengths, SymInt max_length) -> Tensor",
        _packing_calls,
        (
            usual_tensor("t_in", _PACKED, 1, 2, 3),
            _has_columns("t_in"),
            usual_tensor("lengths", INDEX_DTYPES, 1),
            segments.lengths_add_up("lengths", "t_in"),
            usually("length-positive", lambda args: args["max_length"] > 0),
        ),
        on_arrays(references.packed),
    ),
    library_op(
        "fbgemm::segment_sum_csr(SymInt batch_size, Tensor csr_seg, Tensor values) -> Tensor",
        _sum_calls,
        (
            usual_tensor("values", _MOVED, 1),
            usually(
                "whole-batches",
                lambda a: a["batch_size"] > 0 and not a["values"].numel % a["batch_size"],
            ),
            offsets_divide("csr_seg", lambda args: args["values"].numel // args["batch_size"]),
        ),
        on_arrays(references.segment_sums),
        Accumulated(terms=lambda a: np.diff(a["csr_seg"].numbers()) * a["batch_size"]),
        reference_call=widened,
    ),
    library_op(
        "fbgemm::jagged_softmax_forward(Tensor values, Tensor x_offsets, int max_L) -> Tensor",
        _softmax_calls,
        (*_is_jagged("values", "x_offsets", _FLOATS, 2), _NONE_CUT_SHORT),
        on_arrays(references.softmax),
        lambda args: [Conditioned(positive_terms=_longest_segment(args), free=_not_finite)],
        reference_call=widened,
    ),
    library_op(
        "fbgemm::jagged_dense_bmm_forward(Tensor x_values, Tensor x_offsets, Tensor y, int max_L) "
        "-> Tensor",
        _product_calls,
        (
            usual_tensor("x_values", _FLOATS, 2),
            usual_tensor("y", _FLOATS, 3),
            _has_columns("y"),
            offsets_divide("x_offsets", lambda args: args["x_values"].shape[0]),
            usually("a-matrix-each", _has_a_matrix_each),
            _NONE_CUT_SHORT,
        ),
        on_arrays(references.times_matrices),
        Accumulated(terms=lambda a: a["y"].shape[1]),
        reference_call=widened,
    ),
)
