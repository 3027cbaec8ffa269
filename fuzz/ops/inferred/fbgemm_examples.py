"""A legal call for each of FBGEMM's other ops that have a CPU and a fake kernel.

Sizes that are unrelated differ, so that a template can tell them apart: 3 segments of 7 rows in
all, with 5 columns.
"""

import dataclasses
from collections.abc import Collection

import numpy as np

from opwitness.fuzz.ops.inferred.inference import inferred_op, why_not_inferred, with_examples
from opwitness.fuzz.ops.inferred.template import Template
from opwitness.fuzz.ops.registry import all_ops, register
from opwitness.model.tensor import Tensor
from opwitness.oracles.pytorch import internals

_Calls = dict[str, tuple[object, ...]]


def _floats(*shape: int, dtype: str = "float32") -> Tensor:
    return Tensor.of(np.random.default_rng(0).integers(1, 9, shape) / 4, dtype)


def _longs(*values: object) -> Tensor:
    return Tensor.of(values, "int64")


def _ints(*values: object) -> Tensor:
    return Tensor.of(values, "int32")


_OFFSETS, _LENGTHS = _longs(0, 2, 2, 7), _longs(2, 0, 5)
_VALUES, _DENSE = _floats(7, 5), _floats(3, 7, 5)
_IDS = _longs(6, 1, 4, 4, 0, 2, 5)
_FEATURES = _longs(2, 0, 1, 1, 3, 0)  # 2 features in each of 3 samples.
_COLUMNS = (_floats(2, 7), _longs(0, 2, 3, 7), _longs(2, 0, 1), _longs(0, 4, 6, 7), _longs(1, 2, 0))
_BUCKETS = (_FEATURES, _IDS, True, True, _longs(4, 4), 2)
_TABLES = (_floats(22), _longs(2, 0, 1, 1))  # 4 rows of 3 columns, and 2 of 5.
_REGROUPING = (
    (_floats(2, 4), _floats(2, 8)),
    _ints([1, 0, 0, 0, 8, 0], [0, 1, 0, 0, 4, 0]),
    _ints(4, 8),
    _ints(8, 4),
    (8, 4),
)
_HISTOGRAM = (_floats(4, dtype="float64"), _floats(4, dtype="float64"))

# Their sizes may change.
_CALLS: _Calls = {
    "all_to_one_device sum_reduce_to_one": ((_VALUES, _VALUES), "cpu"),
    "batched_dense_vec_jagged_2d_mul batched_dense_vec_jagged_2d_mul_forward": (
        _floats(3, 7),
        _VALUES,
        _OFFSETS,
    ),
    "batched_dense_vec_jagged_2d_mul_backward": (_floats(3, 5), _floats(3, 7), _VALUES, _OFFSETS),
    "group_index_select_dim0": ((_VALUES, _VALUES), (_longs(6, 0, 3), _longs(5, 6, 6))),
    "invert_permute": (_ints(2, 0, 1),),
    "jagged_dense_elementwise_add jagged_dense_elementwise_add_jagged_output "
    "jagged_dense_elementwise_mul jagged_dense_elementwise_mul_forward": (
        _VALUES,
        (_OFFSETS,),
        _DENSE,
    ),
    "jagged_dense_dense_elementwise_add_jagged_output "
    "jagged_dense_dense_elementwise_add_jagged_output_forward": (
        _VALUES,
        (_OFFSETS,),
        _DENSE,
        _DENSE,
    ),
    "jagged_dense_elementwise_mul_backward": (_VALUES, (_OFFSETS,), _DENSE, _VALUES),
    "jagged_jagged_bmm jagged_jagged_bmm_forward": (_VALUES, _floats(7, 11), _OFFSETS, 7),
    "jagged_softmax_backward": (_VALUES, _VALUES, _OFFSETS, 7),
    "jagged_to_padded_dense_backward": (_DENSE, (_OFFSETS,), 7),
    "masked_select_jagged_1d": (_floats(7), _LENGTHS, Tensor.of([1, 0, 1, 1, 0, 0, 1], "bool")),
    "merge_pooled_embeddings": ((_VALUES, _floats(7, 3)), 7, "cpu"),
    "murmur_hash3": (_longs(12345), 0, 1),
    "pack_segments_backward": (_DENSE, _LENGTHS, 7, 7),
    "pack_segments_v2": (_VALUES, _LENGTHS, 11, False, True),
    "repeat_arange": (_LENGTHS,),
}
# Their integers depend on their sizes in ways that a template cannot follow.
_RIGID_CALLS: _Calls = {
    "batch_index_select_dim0_forward_cpu_impl": (*_TABLES, (2, 2), (4, 2), (3, 5), False),
    "batch_index_select_dim0_tensor_forward_cpu_impl": (
        *_TABLES,
        _longs(2, 2),
        _longs(4, 2),
        _longs(3, 5),
        False,
    ),
    "batched_unary_embeddings": (
        _floats(2, 15, 1),
        _longs(0, 8, 15),
        _longs(0, 2, 2, 3, 4, 7, 7),
        _IDS,
    ),
    "block_bucketize_sparse_features block_bucketize_sparse_features_inference": (
        *_BUCKETS,
        _floats(7),
    ),
    "block_bucketize_sparse_features_2d_weights": (*_BUCKETS, _floats(7, 3), 3),
    "expand_into_jagged_permute": (_ints(2, 0, 1), _ints(0, 2, 3, 7), _ints(0, 4, 6, 7), 7),
    "generic_histogram_binning_calibration_by_feature": (
        *(_floats(3), _longs(1, 1, 1), _longs(1, 1, 1), 1, *_HISTOGRAM),
        *(Tensor.of([0.5], "float64"), 0.4, 0, 0.9),
    ),
    "get_source_mask": (_longs(2, 0, 1), _longs(1, 2, 1), 7),
    "histogram_binning_calibration": (_floats(3), *_HISTOGRAM, 0.4, 0.0, 1.0, 0, 0.9),
    "lengths_range": (_LENGTHS,),
    "offsets_range": (_longs(0, 2, 2), 7),
    "permute_2D_sparse_data_input1D": (_ints(1, 0), _FEATURES, _IDS, 3, _floats(7)),
    "permute_multi_embedding permute_multi_embedding_function": _REGROUPING,
    "permute_pooled_embs_auto_grad permute_pooled_embs_split": _COLUMNS,
    "populate_bucketized_permute": (
        _LENGTHS,
        _longs(1, 0, 2, 1, 0, 3),
        _longs(0, 1, 1, 0, 1, 0, 1),
    ),
    "pruned_array_lookup": (
        *(_ints(2, 0, 1, 1), _ints(0, 2, 4)),
        *(_ints(1, -1, 0, 0, 1), _longs(0, 3, 5)),
    ),
    "split_embedding_codegen_forward_cpu": (
        *(_floats(24), _longs(0, 16), _ints(0, 4, 8), 8, _longs(0, 4, 6)),
        *(_longs(2, 0, 1, 1), _longs(0, 2, 4), 0, _floats(4), 0),
    ),
    "tbe_input_combine": (
        *((_longs(1, 2, 3), _longs(4, 5)), (_longs(0, 2), _longs(0, 1))),
        *((_floats(3), _floats(2)), Tensor.of([0, 0], "bool")),
    ),
    "tbe_input_combine_with_length": (
        *((_longs(1, 2, 3), _longs(4, 5)), (_longs(2, 1), _longs(1, 1))),
        (_floats(3), _floats(2)),
    ),
}


def register_ops(names: Collection[str]) -> dict[str, str]:
    """Returns the reason for each op that is left out."""
    examples = {
        f"fbgemm.{name}.default": (call, calls is _RIGID_CALLS)
        for calls in (_CALLS, _RIGID_CALLS)
        for listed, call in calls.items()
        for name in listed.split()
    }
    left_out = {}
    for name in sorted(names):
        if name in all_ops():
            continue
        # A few run on the CPU through an autograd function, and have no kernel beneath it.
        has_autograd = internals.has_kernel(name, "AutogradCPU")
        is_autograd_only = has_autograd and not internals.has_eager_kernel(name)
        reason = "it has only an autograd kernel" if is_autograd_only else why_not_inferred(name)
        if reason or name not in examples:
            left_out[name] = reason or _reason(name)
            continue
        op, (call, is_rigid) = inferred_op(name), examples[name]
        args = op.schema.with_defaults(dict(zip(op.schema.names, call, strict=False)))
        op = with_examples(
            op, [Template(op.schema, args, keeps_sizes=is_rigid or None)], learns=False
        )
        register(dataclasses.replace(op, sets=("fbgemm",)))
    return left_out


def _reason(name: str) -> str:
    if any(word in name for word in ("FP8Rowwise", "uvm_to_cpu")):
        return "its CPU kernel refuses every call"
    if any(word in name for word in ("_cache_", "new_unified_tensor")):
        return "its CPU kernel is a placeholder"
    return "opwitness has no example of a legal call"
