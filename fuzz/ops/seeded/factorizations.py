"""Judges a factorization by what it reconstructs, since its factors are not unique."""

import re
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from opwitness.model.case import Args, tensors_in
from opwitness.model.dtypes import float_limits
from opwitness.model.tensor import Tensor
from opwitness.oracles.numerics.tolerances import UNSPECIFIED, Reconstructs, Tolerance
from opwitness.oracles.pytorch import residuals
from opwitness.oracles.pytorch.tensors import to_torch

_ULPS_PER_ROW = 64
_LEAST_SCALE, _MOST_SCALE = 2.0**-40, 2.0**40

# By a pattern for the op's name: its residual, and the outputs that are not unique.
_FACTORIZATIONS: dict[str, tuple[Callable[..., float], tuple[int, ...]]] = {
    r"(linalg_)?qr": (residuals.qr, (0, 1)),
    r"geqrf": (residuals.reflectors, (0, 1)),
    r"_?linalg_svd": (residuals.svd, (0, 2)),
    r"svd": (residuals.svd_with_v, (0, 2)),
    r"_?linalg_eigh": (residuals.hermitian_eigenvectors, (1,)),
    r"linalg_eig": (residuals.eigenvectors, (0, 1)),
    r"_?linalg_eigvals": (residuals.eigenvalues, (0,)),
    r"linalg_lu": (residuals.lu, (0, 1, 2)),
    r"linalg_lu_factor(_ex)?|_lu_with_info": (residuals.packed_lu, (0, 1)),
    r"linalg_ldl_factor(_ex)?": (residuals.packed_ldl, (0, 1)),
}


def tolerances(op: str, args: Args) -> dict[int, Tolerance]:
    """By output. The first that is not unique answers for the reconstruction."""
    for pattern, (residual, outputs) in _FACTORIZATIONS.items():
        if re.fullmatch(pattern, op.split(".")[1]):
            if args.get("compute_uv") is False or args.get("compute_v") is False:
                return dict.fromkeys(outputs, UNSPECIFIED)
            options = tuple(args[name] for name in ("UPLO", "hermitian") if name in args)
            measure = partial(_measure, residual, options)
            own = Reconstructs(name=residual.__name__, options=options, measure=measure)
            return dict.fromkeys(outputs, UNSPECIFIED) | {outputs[0]: own}
    return {}


def _measure(
    residual: Callable[..., float], options: Sequence[object], args: Args, outputs: Sequence[Tensor]
) -> tuple[float, float] | None:
    """The residual and the most that it may be; `None` for a matrix that says nothing of them."""
    _, matrix = next(tensors_in(args))
    largest = np.abs(matrix.values).max(axis=(-2, -1), initial=0)
    if not ((largest == 0) | ((largest > _LEAST_SCALE) & (largest < _MOST_SCALE))).all():
        return None
    allowed = _ULPS_PER_ROW * max(matrix.shape[-2:]) * float_limits(matrix.parts.dtype).eps
    given = [to_torch(each.contiguous()) for each in (matrix, *outputs)]
    try:
        return residual(given[0], given[1:], *options), allowed
    except (RuntimeError, IndexError):  # As when a pivot is no row.
        return float("inf"), allowed
