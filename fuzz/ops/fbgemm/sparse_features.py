"""FBGEMM's ops on sparse features: cumulative sums, permutations and the check of bounds."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from opwitness.fuzz.generation.strategies import illegal, segments
from opwitness.fuzz.generation.strategies.illegal import rule, usual_tensor, usually
from opwitness.fuzz.generation.strategies.indices import cuts, row_indices
from opwitness.fuzz.generation.strategies.payloads import below, choose
from opwitness.fuzz.generation.strategies.tensors import shapes, tensors
from opwitness.fuzz.ops.fbgemm.references import jagged as references
from opwitness.fuzz.ops.fbgemm.references.on_arrays import on_arrays
from opwitness.fuzz.ops.record import library_op
from opwitness.fuzz.ops.types import Args, Array, Draw, Op, Tensor, Trait
from opwitness.model.dtypes import FLOATS, INDEX_DTYPES
from opwitness.oracles.numerics.tolerances import EXACT, Tolerance
from opwitness.oracles.op_spec import Function

_FATAL = 0


def _cumsum(kind: str, name: str, reference: Function, *ranks: int) -> Op:
    def calls(draw: Draw) -> Args:
        dtype, shape = draw.pick(INDEX_DTYPES), shapes(draw, draw.pick(ranks), long=0.02)
        return {name: tensors(draw, dtype, shape)}

    rules = [
        illegal.has_dtype(name, INDEX_DTYPES, ("float32", "int16", "uint8"), enforced=False),
        illegal.has_rank(name, *ranks, enforced=False),
    ]
    signature = f"fbgemm::asynchronous_{kind}_cumsum(Tensor {name}) -> Tensor"
    return library_op(signature, calls, rules, on_arrays(reference))


def _permute_calls(name: str, rank: int, draw: Draw) -> Args:
    dtype = draw.pick(INDEX_DTYPES)
    length_dtype = dtype if name == "indices" else draw.pick(INDEX_DTYPES)
    is_weighted, repeats = draw.chance(0.5), draw.chance(0.4)
    shape = tuple(draw.size(empty=0, wide=0.03) for _ in range(rank))
    total, count = draw.size(usual=8), draw.size(wide=0) if repeats else shape[0]
    order = draw.rng.random((draw.n_payloads, count)).argsort(axis=1)
    order = row_indices(draw, count, shape[0]) if repeats else order
    return {
        "permute": tensors(draw, "int32", (count,), order),
        "lengths": segments.lengths(draw, length_dtype, shape, total),
        name: tensors(draw, dtype, (total,)),
        "weights": tensors(draw, "float32", (total,)) if is_weighted else None,
    }


def _permutes_segments(op: str, name: str, rank: int, extra: str) -> Op:
    rules = [
        usual_tensor("permute", ("int32",), 1),
        usual_tensor("lengths", INDEX_DTYPES, rank),
        usual_tensor(name, INDEX_DTYPES, 1),
        usually(
            "indices-like-lengths",
            lambda a: name == "values" or a[name].dtype == a["lengths"].dtype,
        ),
        usual_tensor("weights", ("float32",), 1),
        usually("size-not-given", lambda args: args.get("permuted_lengths_sum") is None),
        segments.lengths_add_up("lengths", name),
        illegal.usually_shaped_like("weight-for-each-value", "weights", name),
        usually(
            "permute-in-range",
            lambda args: all(0 <= each < args["lengths"].shape[0] for each in args["permute"].flat),
        ),
    ]
    is_uneven = Trait(
        "a-segment-that-is-repeated-or-dropped",
        lambda args: sorted(args["permute"].flat) != list(range(args["lengths"].shape[0])),
    )
    return library_op(
        f"fbgemm::{op}(Tensor permute, Tensor lengths, Tensor {name}, Tensor? weights=None{extra}) "
        "-> (Tensor, Tensor, Tensor?)",
        partial(_permute_calls, name, rank),
        rules,
        on_arrays(references.permute_segments),
        traits=(is_uneven,),
    )


def _inverse_lists(offsets: Array, permute: Array) -> tuple[Array, Array]:
    widths = np.take_along_axis(np.diff(offsets), permute, axis=-1)
    return references.complete_cumsum(widths), permute.argsort(axis=-1)


def _pooled_calls(draw: Draw) -> Args:
    dtype, parts = draw.pick(FLOATS), draw.size(empty=0, wide=0)
    shape = draw.size(), draw.size(usual=8, empty=0)
    offsets = segments.offsets(draw, "int64", parts, shape[1])
    permute = draw.rng.random((draw.n_payloads, parts)).argsort(axis=1)
    lists = zip(_LISTS, (permute, *_inverse_lists(offsets.values, permute)), strict=True)
    return {
        "pooled_embs": tensors(draw, dtype, shape),
        "offset_dim_list": offsets,
        **{name: tensors(draw, "int64", v.shape[1:], v, writable=True) for name, v in lists},
    }


_LISTS = ("permute_list", "inv_offset_dim_list", "inv_permute_list")


def _fitting_lists(args: Args) -> Args:
    offsets = args["offset_dim_list"].numbers()
    given = np.resize(args["permute_list"].numbers(), len(offsets) - 1)
    permute = given.argsort(kind="stable").argsort()
    lists = zip(_LISTS, (permute, *_inverse_lists(offsets, permute)), strict=True)
    return {name: Tensor.of(values, "int64") for name, values in lists}


def _lists_fit(args: Args) -> bool:
    return args["offset_dim_list"].dtype == "int64" and all(
        args[name].contiguous() == fitting for name, fitting in _fitting_lists(args).items()
    )


def _bounds_calls(draw: Draw) -> Args:
    dtype, mode = draw.pick(INDEX_DTYPES), draw.pick((1, 2, _FATAL))
    tables, bags, count = draw.size(empty=0, wide=0), draw.size(empty=0, wide=0), draw.size(usual=8)
    size = (draw.n_payloads, count)
    rows = 1 + below(draw.rng, (draw.n_payloads, tables), 6)
    indices = below(draw.rng, size, rows.min(axis=1, keepdims=True) + 1) - 1
    offsets = cuts(draw, tables * bags, count)
    for values in (indices, offsets) if mode != _FATAL else ():
        if draw.chance(0.5):
            edges = np.array([-2, -1, 1, 3, 6, 7, count + 1, 2**31 - 1])
            strays = choose(draw.rng, values.shape, edges)
            np.copyto(values, strays, where=draw.rng.random(values.shape) < 0.3)
    return {
        "rows_per_table": tensors(draw, "int64", (tables,), rows, writable=True),
        "indices": tensors(draw, dtype, (count,), indices, writable=True),
        "offsets": tensors(draw, dtype, offsets.shape[1:], offsets, writable=True),
        "bounds_check_mode": mode,
        "warning": tensors(draw, "int64", (1,), np.zeros((draw.n_payloads, 1))),
    }


_BAGS_COVER_INDICES = segments.offsets_divide("offsets", lambda args: args["indices"].numel)


def _is_in_bounds(args: Args) -> bool:
    if not _BAGS_COVER_INDICES.holds(args):
        return False
    rows, offsets, indices = (args[name].flat for name in ("rows_per_table", "offsets", "indices"))
    limits = np.repeat(rows, np.diff(offsets[:: (len(offsets) - 1) // len(rows)]))
    return bool(((indices >= -1) & (indices < limits)).all())


def _put_out_of_bounds(draw: Draw, args: Args) -> Args | None:
    name = draw.pick(("indices", "offsets"))
    if not args[name].numel:
        return None
    place, value = draw.integer(0, args[name].numel - 1), draw.pick((-2, 200))
    return {name: illegal.with_element(args[name], place, value), "bounds_check_mode": _FATAL}


def _has_whole_tables(args: Args) -> bool:
    rows, bags = args["rows_per_table"], args["offsets"].numel - 1
    return bool(rows.numel and rows.flat.min() > 0 and bags > 0 and not bags % rows.numel)


def _counts_offsets_too(args: Args, outputs: Sequence[Tensor]) -> Array:
    """How many warnings a wrong offset earns is not specified."""
    return np.asarray(not _BAGS_COVER_INDICES.holds(args))


_BOUNDS_RULES = (
    usual_tensor("rows_per_table", ("int64",), 1),
    usual_tensor("indices", INDEX_DTYPES, 1),
    usual_tensor("offsets", INDEX_DTYPES, 1),
    usual_tensor("warning", ("int64",), 1),
    usually("one-index-dtype", lambda args: args["offsets"].dtype == args["indices"].dtype),
    usually(
        "one-counter", lambda a: a["warning"].numel == 1 and a["bounds_check_mode"] in range(3)
    ),
    illegal.usual_options(weights=None, B_offsets=None),
    usually("bags-for-each-table", _has_whole_tables),
    rule(
        "in-bounds-if-fatal",
        lambda args: args["bounds_check_mode"] != _FATAL or _is_in_bounds(args),
        _put_out_of_bounds,
    ),
)
_GIVEN_SIZE = ", SymInt? permuted_lengths_sum=None"

OPS = (
    _cumsum("complete", "t_in", references.complete_cumsum, 1, 2),
    _cumsum("batched_complete", "values", references.complete_cumsum, 2),
    _cumsum("inclusive", "t_in", references.inclusive_cumsum, 1, 2),
    _cumsum("exclusive", "t_in", references.exclusive_cumsum, 1, 2),
    _permutes_segments("permute_1D_sparse_data", "values", 1, _GIVEN_SIZE),
    _permutes_segments("permute_2D_sparse_data", "values", 2, _GIVEN_SIZE),
    _permutes_segments("permute_sparse_features", "indices", 2, ""),
    library_op(
        "fbgemm::permute_pooled_embs(Tensor pooled_embs, Tensor offset_dim_list, "
        "Tensor permute_list, Tensor inv_offset_dim_list, Tensor inv_permute_list) -> Tensor",
        _pooled_calls,
        (
            usual_tensor("pooled_embs", FLOATS, 2),
            segments.offsets_divide("offset_dim_list", lambda args: args["pooled_embs"].shape[1]),
            usually("lists-describe-one-permutation", _lists_fit, _fitting_lists),
        ),
        on_arrays(references.permute_columns),
    ),
    library_op(
        "fbgemm::bounds_check_indices(Tensor rows_per_table, Tensor(a!) indices, "
        "Tensor(b!) offsets, int bounds_check_mode, Tensor(c!) warning, Tensor(d!)? weights=None, "
        "Tensor? B_offsets=None, SymInt max_B=-1, Tensor? b_t_map=None, int info_B_num_bits=-1, "
        "int info_B_mask=-1, int bounds_check_version=1, bool prefetch_pipeline=False) -> ()",
        _bounds_calls,
        _BOUNDS_RULES,
        references.check_bounds,
        (EXACT, EXACT, Tolerance(free=_counts_offsets_too)),
        enums={"bounds_check_mode": ("fatal", "warning", "ignore")},
    ),
)
