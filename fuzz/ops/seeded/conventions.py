"""What no seed call shows about an op: which of its results are open, and what it assumes.

Each entry is a pattern for whole names, without the namespace and the overload. docs/aten.md gives
the reasons.
"""

import re
from collections.abc import Mapping
from typing import TypeVar

from opwitness.oracles.pytorch import internals

T = TypeVar("T")

_UNINITIALIZED = r"(new_)?empty.*"
# The positions of outputs that are scratch, or that say which pivot rounded to 0.
_SCRATCH = {
    r"_ctc_loss|log_sigmoid_forward": (1,),
    r"mkldnn_rnn_layer|_batch_norm_(with_update|no_update)(_functional)?": (3,),
    r"_batch_norm_impl_index": (3,),
    r"embedding_bag": (1, 2, 3),
    r"linalg_(lu|ldl)_factor_ex|_lu_with_info": (2,),
    r"_linalg_det": (1, 2),
    r"_linalg_solve_ex": (1, 2, 3),
    r"linalg_(inv|solve)_ex": (1,),
    r"_linalg_slogdet": (2, 3),
}
# Outputs that are indices of elements, and so are open where elements are equal.
_INDICES = {r"kthvalue|(nan)?median|mode|cumm(ax|in)": 1, r"argsort": 0}
# They truncate a float, whose rounding then decides an integer result.
_TRUNCATING = r"l(in|og)space|range"
# Their schemas do not say that they update their running statistics.
_UPDATING = r"batch_norm|instance_norm|_batch_norm_impl_index|batch_norm_update_stats"
# Their sizes are related in a way that one call does not show, and that they do not check. For
# `combinations`, the work is exponential in them.
_OF_FIXED_SIZES = (
    r"(_pdist|_ctc_loss|unfold|diagonal|slice|select)_backward|_trilinear|combinations"
    r"|lstm|gru|rnn_(tanh|relu)|mkldnn_rnn_layer(_backward)?"
)
# Their targets are documented to be 1 or -1, though PyTorch's samples have others.
_WITH_LABELS = r"(hinge_embedding|soft_margin|margin_ranking)_loss(_backward)?"
# Arguments that count the steps of a loop.
_COUNTS = {r"special_.*polynomial.*": "n"}
# Their results depend on the dtype, so the reference keeps it.
_OF_THEIR_DTYPE = (
    r"(nextafter|nan_to_num|view|view_copy|hash_tensor|_cast_.*|type_as|to|isclose|frexp"
    r"|linalg_matrix_rank|linalg_pinv|linalg_lstsq|pinverse|_foreach_copy|copy|_fused_rms_norm"
    r"|_?histogram.*|histc)_?"
)
# With an infinite `p`, they look for the difference that equals the distance that they are given.
_MATCHING_A_DISTANCE = r"_[pc]dist_backward"
_READ_STORAGE = r"as_strided.*"
_MATRIX_FUNCTIONS = (
    r"_?linalg_.*|_?cholesky.*|(_|pin|in)verse|(log|slog)?det|_?lu_.*|matrix_(exp|power).*|svd|qr"
    r"|geqrf|or[gm]qr|triangular_solve|nuclear_norm|_?fft_.*|i?stft"
)
# Their weights sum to 0, so rounding errors grow with the inputs' product, whatever the result.
_CANCELLING = r"grid_sampler_.d_backward"
# An infinite base may follow C's `pow`, or the square root that some loops take.
_POWERS = r"_foreach_pow_?|float_power_?"
# They promise nothing for indices or sizes that are out of range.
_UNCHECKED = r".*unsafe.*"
# Arguments whose values must be those of a real call, by op.
_KEPT_VALUES = {
    r"_fused_(adam|adamw|adagrad)_?": ("state_steps",),
    r"fractional_max_pool.d": ("random_samples",),
    r"mkldnn_rnn_layer_backward": ("workspace",),
    r"nll_loss(2d)?_backward": ("total_weight",),
    r"_dirichlet_grad": ("alpha", "total"),
}


def _matches(pattern: str, op: str) -> bool:
    return re.fullmatch(pattern, op.split(".")[1]) is not None


def _entry(table: Mapping[str, T], op: str, default: T) -> T:
    return next((value for pattern, value in table.items() if _matches(pattern, op)), default)


class Conventions:
    def __init__(self, op: str) -> None:
        self.broadcasts = internals.is_pointwise(op)
        self.is_elementwise = self.broadcasts or _matches(r"_foreach_(?!norm|max$|powsum).*", op)
        # Its callers in PyTorch have checked its arguments, so it may not.
        self.trusts_arguments = not self.is_elementwise and _matches(
            r"_.*|.*(backward|forward|unpool|slow_conv|mkldnn|thnn|native_|_jvp).*|lstm|gru|rnn_.*"
            r"|.*lu_(solve|unpack)|linalg_ldl_solve",
            op,
        )
        self.is_uninitialized = _matches(_UNINITIALIZED, op)
        self.scratch_outputs: tuple[int, ...] = _entry(_SCRATCH, op, ())
        self.index_output: int | None = _entry(_INDICES, op, None)
        self.truncates = _matches(_TRUNCATING, op)
        self.updates_statistics = _matches(_UPDATING, op)
        self.keeps_sizes = _matches(_OF_FIXED_SIZES, op)
        self.count: str | None = _entry(_COUNTS, op, None)
        self.keeps_dtype = _matches(_OF_THEIR_DTYPE, op)
        self.matches_distance = _matches(_MATCHING_A_DISTANCE, op)
        self.labels = "target" if _matches(_WITH_LABELS, op) else None
        self.reads_storage = _matches(_READ_STORAGE, op)
        self.is_normwise = _matches(_MATRIX_FUNCTIONS, op)
        self.cancels = _matches(_CANCELLING, op)
        self.is_open_at_infinity = _matches(_POWERS, op)
        self.is_unchecked = _matches(_UNCHECKED, op)
        self._kept: tuple[str, ...] = _entry(_KEPT_VALUES, op, ())

    def keeps_values(self, argument: str) -> bool:
        return argument in self._kept
