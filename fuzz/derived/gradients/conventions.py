"""Where ATen's gradient is by design not the slope of its outputs. docs/gradients.md lists these.

Each pattern is for whole names, without the namespace, the overload and a final underscore.
"""

import re

import numpy as np

from opwitness.fuzz.derived.gradients import reasons
from opwitness.model.case import Args, tensors_in
from opwitness.model.derivative import MatrixForm
from opwitness.model.dtypes import INDEX_DTYPES
from opwitness.model.outcome import Outcome
from opwitness.oracles.numerics.sensitivity import accumulator_of

# Fake quantization passes its gradient straight through, and CTC's is that of a log-softmax before
# it. `nextafter` is taken for a constant where its operands are equal.
_FAKE_QUANTIZING = r".*(fake_quant|obs_fq).*"
_SURROGATES = rf"{_FAKE_QUANTIZING}|_?ctc_loss|nextafter"
# These are differentiated as if what their forward pass saved followed their inputs.
_WITH_SAVED_RESULTS = r"(log_sigmoid|nll_loss(2d)?|.*(batch|layer|group)_norm.*)_backward"
_EMBEDDINGS = r"_?embedding(_bag)?"
_TRUNCATING = r"linalg_pinv|pinverse|linalg_lstsq"
_OVERWRITING = r"scatter|_?(unsafe_)?index_put(_impl)?|put|index_copy|max_unpool.d"
_FACTORIZATIONS = (
    r"_?(linalg_)?(qr|svd|eigh?|lu.*|lstsq|cond|pinv|(nuclear|matrix)_norm|householder_product)"
    r"|or[gm]qr"
)
_SCATTERS = r"scatter(_add|_reduce)?"
_SYMMETRIC = r"_?(linalg_)?(cholesky(_ex)?|eig(vals)?h)"
_TRIANGULAR = {"cholesky_inverse": "self", "cholesky_solve": "input2"}
_LARGEST_ROUNDING_TOLERANCE = 1e-12


def _name(op: str) -> str:
    return op.split(".")[1].removesuffix("_") if op.startswith("aten.") else ""


def why_open(op: str, args: Args, answer: Outcome) -> str | None:
    """Why finite differences say nothing about the gradient of a call, if they do not."""
    name = _name(op)
    if re.fullmatch(_SURROGATES, name) or (name == "mkldnn_rnn_layer" and not args["has_biases"]):
        return reasons.SURROGATE
    if re.fullmatch(_WITH_SAVED_RESULTS, name):
        return reasons.SAVED
    if name.endswith("svd") and _has_spare_vectors(args):
        return reasons.SURROGATE
    if re.fullmatch(_EMBEDDINGS, name):
        is_padded = args.get("padding_idx") not in (None, -1) or name == "embedding_bag"
        return reasons.SURROGATE if args["scale_grad_by_freq"] or is_padded else None
    if re.fullmatch(_TRUNCATING, name) and any(map(_truncates, _tolerances(args))):
        return reasons.SURROGATE
    if re.fullmatch(_OVERWRITING, name) and not args.get("accumulate") and _may_repeat(args):
        return reasons.DUPLICATES
    is_scatter = re.fullmatch(_SCATTERS, name) and "src" in args
    if is_scatter and args["src"].shape != args["index"].shape:
        return reasons.NO_DERIVATIVE  # Its backward pass is documented to need equal shapes.
    if name == "stft" and args["self"].spec.may_overlap:  # It frames the storage.
        return reasons.OF_LAYOUT
    if name.endswith(("xlogy", "xlog1py")) and _is_zero_times_a_pole(name, args):
        return reasons.KINK
    if name.endswith("_ex") and answer.outputs[-1].numbers().any():  # LAPACK's code for a failure.
        return reasons.SINGULAR
    if name in ("qr", "linalg_qr") and _has_dependent_columns(args):
        return reasons.SINGULAR
    if name.endswith("logdet") and any(
        np.isneginf(t.parts.numbers()).any() for t in answer.outputs
    ):
        return reasons.SINGULAR  # In the call's dtype, though it may be regular in float64.
    return None


def with_settled_defaults(op: str, args: Args) -> Args:
    """The call with any default that depends on its dtype, so that it keeps it in float64."""
    if _name(op).endswith("rms_norm") and args["eps"] is None:
        return args | {"eps": float(accumulator_of(args["input"].parts.dtype).eps)}
    return args


def binds_kernels(op: str) -> bool:
    """Whether its surrogate gradient is part of what the op is, so that a kernel must give it."""
    return bool(re.fullmatch(f"{_EMBEDDINGS}|{_FAKE_QUANTIZING}", _name(op)))


def may_be_undefined(op: str) -> bool:
    """Whether its gradient is documented not to be finite for a singular or degenerate matrix."""
    return bool(re.fullmatch(_FACTORIZATIONS, _name(op)))


def matrix_form(op: str, args: Args) -> MatrixForm | None:
    """The form that the op's gradient takes a matrix to have, since it reads only one triangle."""
    name = _name(op)
    if name in _TRIANGULAR:
        return MatrixForm(_TRIANGULAR[name], "upper" if args["upper"] else "lower")
    if re.fullmatch(_SYMMETRIC, name) or (name and args.get("hermitian")):
        return MatrixForm(next(iter(args)), "symmetric")
    return None


def _has_spare_vectors(args: Args) -> bool:
    """Whether an SVD gives more vectors than values. Their gradient is documented to be ignored."""
    rows, columns = next(tensors_in(args))[1].shape[-2:]
    return rows != columns and bool(args.get("full_matrices") or args.get("some") is False)


def _has_dependent_columns(args: Args) -> bool:
    """Whether the columns that give Q are dependent. Rounding may yet keep the gradient finite."""
    matrices = next(tensors_in(args))[1].values
    leading = matrices[..., : min(matrices.shape[-2:])]
    is_testable = leading.size and np.isfinite(leading).all()
    return bool(is_testable and (np.linalg.matrix_rank(leading) < leading.shape[-1]).any())


def _is_zero_times_a_pole(name: str, args: Args) -> bool:
    """Whether `0 * log(0)` is taken, which is defined as 0 and is not continuous."""
    factor, operand = (getattr(args[k], "values", args[k]) for k in ("self", "other"))
    return bool(np.any((factor == 0) & (operand == (-1 if name.endswith("1py") else 0))))


def _tolerances(args: Args) -> list[object]:
    return [args.get(name) for name in ("atol", "rtol", "rcond")]


def _truncates(tolerance: object) -> bool:
    is_tiny = isinstance(tolerance, float) and tolerance <= _LARGEST_ROUNDING_TOLERANCE
    return not (tolerance is None or is_tiny)


def _may_repeat(args: Args) -> bool:
    """Whether two values may go to one place. A negative index may be another's twin."""
    indices = [t.numbers() for _, t in tensors_in(args) if t.dtype in INDEX_DTYPES]
    has_both_signs = any(each.size and each.min() < 0 <= each.max() for each in indices)
    return has_both_signs or any(np.unique(each).size < each.size for each in indices)
