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
# Outputs that are scratch for the backward pass, by their positions.
_SCRATCH = {
    r"_ctc_loss|log_sigmoid_forward": (1,),
    r"mkldnn_rnn_layer|_batch_norm_(with_update|no_update)(_functional)?": (3,),
    r"_batch_norm_impl_index": (3,),
    r"_linalg_det|_linalg_solve_ex": (1, 2),
    r"_linalg_slogdet": (2, 3),
}
# Their results depend on the dtype, so the reference keeps it.
_OF_THEIR_DTYPE = (
    r"(nextafter|nan_to_num|view|view_copy|hash_tensor|_cast_.*|type_as|to|isclose|frexp"
    r"|linalg_matrix_rank|linalg_pinv|linalg_lstsq|pinverse|_foreach_copy|copy)_?"
)
_READ_STORAGE = r"as_strided.*"
_MATRIX_FUNCTIONS = (
    r"_?linalg_.*|_?cholesky.*|(_|pin|in)verse|(log|slog)?det|_?lu_.*|matrix_(exp|power).*|svd|qr"
    r"|geqrf|or[gm]qr|triangular_solve|nuclear_norm|_?fft_.*|i?stft"
)
# They promise nothing for indices or sizes that are out of range.
_UNCHECKED = r".*unsafe.*"
# Arguments whose values must be those of a real call, by op.
_KEPT_VALUES = {
    r"_fused_(adam|adamw|adagrad)_?": ("state_steps",),
    r"fractional_max_pool.d": ("random_samples",),
    r"mkldnn_rnn_layer_backward": ("workspace",),
}
# They read one triangle of this argument, and differentiate as if the other mirrored it.
_SYMMETRIC = {
    r"(linalg_)?cholesky(_ex)?|linalg_eig(vals)?h": "self",
    r"_linalg_eigh": "A",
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
        self.keeps_dtype = _matches(_OF_THEIR_DTYPE, op)
        self.reads_storage = _matches(_READ_STORAGE, op)
        self.is_normwise = _matches(_MATRIX_FUNCTIONS, op)
        self.is_unchecked = _matches(_UNCHECKED, op)
        self.symmetric: str | None = _entry(_SYMMETRIC, op, None)
        self._kept: tuple[str, ...] = _entry(_KEPT_VALUES, op, ())

    def keeps_values(self, argument: str) -> bool:
        return argument in self._kept
