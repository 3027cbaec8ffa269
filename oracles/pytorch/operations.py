"""What the rounding of each ATen operation is like, for the simulation of a reference."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import torch

# These select, move or compare values, and so cannot round.
_EXACT = frozenset(
    """_to_copy _unsafe_view _unsafe_index abs amax amin aminmax cat ceil clamp clamp_max clamp_min
    clone col2im constant_pad_nd copy copysign cummax cummin diag_embed embedding empty empty_like
    empty_strided eye fill flip floor fmax fmin full full_like gather hardtanh im2col index
    index_copy index_fill index_put index_select lift_fresh lift_fresh_copy masked_fill
    masked_scatter masked_select max max_pool2d_with_indices max_pool3d_with_indices maximum min
    minimum nan_to_num neg new_empty new_full new_ones new_zeros ones ones_like pixel_shuffle
    pixel_unshuffle relu repeat resize roll round scalar_tensor scatter select_scatter sgn sign
    slice_scatter sort stack threshold topk tril triu trunc upsample_nearest2d where zero zeros
    zeros_like eq ne lt le gt ge isnan isinf logical_and logical_not logical_or""".split()  # noqa: SIM905
)
# Each of these jumps, or takes in a value from code that cannot be seen.
_STEPS = frozenset(
    """ceil floor floor_divide fmod frac hardshrink heaviside lift_fresh remainder round sgn sign
    sort threshold topk trunc""".split()  # noqa: SIM905
)
# As in `2 * sigmoid(2 * x) - 1`, `log(1 + exp(x))` and `exp(x) - 1`.
_BY_WAY_OF_ONE = frozenset({"tanh", "sigmoid", "softplus", "log_sigmoid_forward", "elu", "celu"})
_SUMS = frozenset({"add", "sub", "rsub"})
_MATRIX_PRODUCTS = frozenset({"mm", "bmm", "mv", "dot"})
_EXPONENTIALS = frozenset({"exp", "exp2", "expm1", "cosh", "sinh", "pow"})


class Operation(NamedTuple):
    name: str  # Without the underscore of an in-place form.
    rounds: bool
    is_pointwise: bool
    written: tuple[int | str, ...]  # The positions and keywords of the arguments that it writes.

    @property
    def is_sum(self) -> bool:
        return self.name in _SUMS

    @property
    def is_exponential(self) -> bool:
        return self.name in _EXPONENTIALS

    @property
    def is_matrix_product(self) -> bool:
        return self.name in _MATRIX_PRODUCTS


@cache
def describe(op: Any) -> Operation:
    name = op.overloadpacket.__name__.removesuffix("_")
    is_exact = op.is_view or name in _EXACT or torch.Tag.inplace_view in op.tags
    is_pointwise = torch.Tag.pointwise in op.tags or name in ("arange", "linspace")
    written = tuple(
        each.name if each.kwarg_only else at
        for at, each in enumerate(op._schema.arguments)
        # The schema of batch norm does not say that it writes its statistics.
        if each.is_write or (name == "native_batch_norm" and each.name.startswith("running"))
    )
    return Operation(name, not is_exact, is_pointwise, written)


def may_jump(op: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> bool:
    """Whether the least change to an operand could change the result by much."""
    if describe(op).name in _STEPS or op.namespace != "aten" or kwargs.get("rounding_mode"):
        return True
    results = result if isinstance(result, tuple | list) else [result]
    is_from_floats = any(getattr(each, "dtype", None) == torch.float64 for each in args)
    return is_from_floats and any(getattr(each, "dtype", None) != torch.float64 for each in results)


def sums_into_input(operation: Operation, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Whether an operation that usually only moves values has been asked to add them up."""
    if operation.name == "index_put":
        return bool(args[3:] and args[3])
    return operation.name == "scatter" and "reduce" in kwargs


def terms_of(
    operation: Operation, operands: Sequence[torch.Tensor], results: Sequence[torch.Tensor]
) -> int:
    """An overestimate of the longest sum behind an element. Indices count among the operands."""
    if operation.is_pointwise or not operands:
        return 0
    if operation.name == "convolution":
        weight = operands[1]
        return weight.numel() // max(min(weight.shape[:2]), 1) + 1
    longest = max(max(each.shape, default=1) for each in operands)
    fewest = min((each.numel() for each in results if each.numel()), default=math.inf)
    return max(longest, int(max(each.numel() for each in operands) / fewest))


def cancelled_terms(
    operation: Operation, operands: Sequence[torch.Tensor], results: Sequence[torch.Tensor]
) -> torch.Tensor | None:
    """The size of terms that the usual formula subtracts, for an op that torch does in one step."""
    result = results[0]
    is_norm = "_norm" in operation.name and len(results) >= 3
    if is_norm and result.numel() and results[2].numel():  # As `x * scale - mean * scale`.
        scales = results[2] if results[2].ndim == result.ndim else results[2].nan_to_num().max()
        weight = operands[1].abs().nan_to_num().max() if operands[1:] else 1
        return (operands[0].abs() * scales * weight).nan_to_num(0, 0, 0)
    if operation.name == "_log_softmax":  # As `x - logsumexp(x)`.
        return (operands[0] - result).abs().nan_to_num(0, 0, 0) + 1
    if operation.name in _BY_WAY_OF_ONE:
        return torch.ones(())
    if operation.name in ("gelu", "silu", "mish"):  # As `x * (1 + tanh(...)) / 2`.
        return operands[0].abs().nan_to_num(0, 0, 0)
    if operation.name == "binary_cross_entropy_with_logits":  # As `softplus(x) - x * target`.
        sizes = operands[0].abs().nan_to_num(0, 0, 0)
        return sizes if sizes.shape == result.shape else sizes.sum()
    return None


def scattered(operation: Operation, args: Sequence[Any]) -> tuple[torch.Tensor, ...] | None:
    """The flat position that a scatter writes each of its values to, and those values."""
    if operation.name not in ("index_put", "index_copy", "scatter"):
        return None
    positions = torch.arange(args[0].numel()).view(args[0].shape)
    if operation.name == "index_put":
        positions = torch.ops.aten.index(positions, args[1])
        values = args[2].reshape(args[2].shape[max(args[2].ndim - positions.ndim, 0) :])
        values = values.expand(positions.shape)
    elif not isinstance(args[3], torch.Tensor):
        return None
    elif operation.name == "scatter":
        positions = positions.gather(args[1], args[2])
        values = args[3][tuple(map(slice, args[2].shape[: args[3].ndim]))]
    else:
        positions, values = positions.index_select(args[1], args[2].flatten()), args[3]
    return positions.flatten(), values.flatten()


def leaves_ties_open(operation: Operation, kwargs: dict[str, Any]) -> bool:
    return operation.name == "topk" or (operation.name == "sort" and not kwargs.get("stable"))
