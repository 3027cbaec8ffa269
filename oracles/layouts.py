"""Compares eager with itself in another layout, on a call that breaks one of the op's rules.

No formula says what such a call gives, but the answer must not depend on where the values lie.
"""

import contextlib
import dataclasses
from collections.abc import Sequence
from functools import partial

import numpy as np

from opwitness.model.case import Args, has_alias, map_tensors, tensors_in
from opwitness.model.dtypes import Array
from opwitness.model.tensor import Tensor
from opwitness.oracles.criteria import Criterion, Reordered, Unspecified, Within
from opwitness.oracles.semantics import MALFORMED, Semantics, as_given, contiguous


def against_itself(semantics: Semantics) -> Semantics:
    """The op with no rules, and with its own answer for contiguous tensors as the reference."""
    return dataclasses.replace(
        semantics,
        rules=(),
        criteria=partial(_criteria, semantics),
        arbiter=contiguous,
        readings=lambda _: (),
        eager_decides=True,
        variant=None,
        stand_in=None,
    )


def _criteria(semantics: Semantics, args: Args) -> Sequence[Criterion]:
    """What the record leaves open stays so, if it can make sense of the call."""
    with contextlib.suppress(*MALFORMED):
        call = semantics.variant.call(args) if semantics.variant else args
        return [_loosened(each, call, at) for at, each in enumerate(semantics.criteria(call))]
    return [Reordered()]


def _loosened(own: Criterion, call: Args, output: int) -> Criterion:
    if isinstance(own, Unspecified | Within):
        return Unspecified()

    def free(args: Args, outputs: Sequence[Tensor]) -> Array:
        with contextlib.suppress(*MALFORMED):
            if own.free:
                return np.broadcast_to(own.free(call, outputs), outputs[output].parts.shape)
        return np.zeros((), bool)

    return Reordered(free=free)


def strided(semantics: Semantics, args: Args) -> Args | None:
    """The call, or its twin in slices if it is contiguous; `None` if layout has a meaning."""
    written = [args[name] for name in semantics.schema.written]
    if semantics.authority.arbiter is as_given or has_alias(args):
        return None
    if any(tensor in written and tensor.spec.may_overlap for _, tensor in tensors_in(args)):
        return None
    if contiguous(args) != args:
        return args
    return map_tensors(args, lambda _, tensor: tensor.sliced())
