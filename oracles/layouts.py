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
from opwitness.model.tensor import Spec, Tensor, dense_strides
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


def strided_forms(semantics: Semantics, args: Args) -> list[Args]:
    """The call if it is strided, and the same values in layouts that take other loops.

    Slices take a kernel's scalar loops, and padded rows its vector loops but not its dense path.
    There are none if the layout has a meaning.
    """
    written = [args[name] for name in semantics.schema.written]
    if semantics.authority.arbiter is as_given or has_alias(args):
        return []
    if any(tensor in written and tensor.spec.may_overlap for _, tensor in tensors_in(args)):
        return []
    forms = [args, map_tensors(args, lambda _, t: t.sliced()), map_tensors(args, _with_padded_rows)]
    plain = contiguous(args)
    return [form for form in forms if form != plain]


def _with_padded_rows(_: str, tensor: Tensor) -> Tensor:
    padded = (*tensor.shape[:-1], *(size + 1 for size in tensor.shape[-1:]))
    return Tensor(Spec(tensor.dtype, tensor.shape, dense_strides(padded)), tensor.data)
