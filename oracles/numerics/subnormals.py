"""For kernels that flush subnormals by design: which elements of a result that can change."""

from collections.abc import Collection, Sequence

import numpy as np

from opwitness.model.case import Args, map_tensors, tensors_in
from opwitness.model.dtypes import Array, float_limits, is_float
from opwitness.model.tensor import Tensor
from opwitness.oracles.numerics.reference import Reference
from opwitness.oracles.numerics.sensitivity import accumulator_of


def _is_subnormal(tensor: Tensor) -> Array:
    parts = tensor.parts
    if not is_float(parts.dtype):
        return np.zeros(parts.numel, bool)
    sizes = np.abs(parts.numbers())
    return np.asarray((sizes > 0) & (sizes < float_limits(parts.dtype).smallest_normal))


def _flushed(args: Args, labels: Collection[str]) -> Args:
    def flush(label: str, tensor: Tensor) -> Tensor:
        if label not in labels:
            return tensor
        values = tensor.parts.numbers()
        return tensor.with_parts(np.where(_is_subnormal(tensor), np.copysign(0, values), values))

    return map_tensors(args, flush)


def _may_have_subnormal_terms(tensor: Tensor) -> Array:
    """Where an element is so small that losing a subnormal product would show in it."""
    parts = tensor.parts
    limits = accumulator_of(parts.dtype)
    sizes = np.abs(parts.numbers())
    return np.asarray((sizes > 0) & (sizes < limits.smallest_normal / limits.eps))


def reached_by_flushing(reference: Reference, outputs: Sequence[Tensor]) -> list[Array] | None:
    """A flat mask for each of eager's outputs, or no masks if the call meets no subnormal.

    `None` if flushing changes more than values, such as the shape of `nonzero`'s result.
    """
    labels = [label for label, tensor in tensors_in(reference.args) if _is_subnormal(tensor).any()]
    if not labels and not any(_is_subnormal(tensor).any() for tensor in outputs):
        return []
    # A kernel may flush one operand as it loads it, and only copy another.
    choices = [labels, *([label] for label in labels)]
    calls = [_flushed(reference.args, chosen) for chosen in choices]
    masks = []
    for output, tensor in enumerate(outputs):
        reached = reference.changed_by(calls, output)
        if reached is None:
            return None
        if reference.tolerance(output).rounds:
            reached |= _may_have_subnormal_terms(tensor)
        masks.append(reached | _is_subnormal(tensor))
    return masks
