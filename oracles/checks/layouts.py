"""Compares eager with itself in another layout, on a call that breaks one of the op's rules.

No formula says what such a call gives, but the answer must not depend on where the values lie.
"""

import contextlib
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from opwitness.errors import MALFORMED
from opwitness.model.case import Args, has_alias, map_tensors, tensors_in
from opwitness.model.dtypes import Array
from opwitness.model.outcome import FILL, OTHER_FILL, Outcome
from opwitness.model.problem import Problem
from opwitness.model.tensor import Spec, Tensor, dense_strides
from opwitness.oracles.checks.values import eager_values
from opwitness.oracles.numerics.reference_calls import as_given, contiguous
from opwitness.oracles.numerics.tolerances import Reordered, Tolerance, Unspecified, Within
from opwitness.oracles.observation import Call, Observation, breaking, shown_by
from opwitness.oracles.op_spec import OpSpec


def ignores_layout(seen: Observation) -> Iterator[Problem]:
    call, rule = seen.call, seen.call.rule
    if not (rule and seen.outcome.ok and seen.tries_layouts) or rule.is_declared:
        return
    op = call.op.against_itself(partial(_tolerances, call.op), contiguous)

    def run(args: Args, fill: int) -> Outcome:
        return call.run_eager(call.op, args, fill)

    for args in _strided_forms(call.op, call.args):
        other = Call(op, call.index, args, None, lambda _, args, fill: run(args, fill))
        other.contract_path, other.allowance = call.contract_path, call.allowance
        other.eager = call.eager if args is call.args else run(args, FILL)
        for problem in eager_values(other.on_eager()) if other.eager.ok else ():
            # Such a call may read memory that is not its own, which is neither layout's answer.
            answers = (args, other.eager), (other.reference.wide_args, other.reference.wide)
            if all(run(given, OTHER_FILL) == answer for given, answer in answers):
                yield breaking(rule, problem if args is call.args else shown_by(args, problem))
                return


def _tolerances(op_spec: OpSpec, args: Args) -> Sequence[Tolerance]:
    """What the record leaves open stays so, if it can make sense of the call."""
    with contextlib.suppress(*MALFORMED):
        call = op_spec.reference_rules.translate(args)
        return [_loosened(each, call, at) for at, each in enumerate(op_spec.tolerances(call))]
    return [Reordered()]


def _loosened(own: Tolerance, call: Args, output: int) -> Tolerance:
    if isinstance(own, Unspecified | Within):
        return Unspecified()

    def free(args: Args, outputs: Sequence[Tensor]) -> Array:
        with contextlib.suppress(*MALFORMED):
            if own.free:
                return np.broadcast_to(own.free(call, outputs), outputs[output].parts.shape)
        return np.zeros((), bool)

    return Reordered(free=free)


def _strided_forms(op_spec: OpSpec, args: Args) -> list[Args]:
    """The call if it is strided, and the same values in layouts that take other loops.

    Slices take a kernel's scalar loops, and padded rows its vector loops but not its dense path.
    There are none if the layout has a meaning.
    """
    written = op_spec.schema.outputs([], args)
    if op_spec.reference_rules.call is as_given or has_alias(args):
        return []
    if any(tensor in written and tensor.spec.may_overlap for _, tensor in tensors_in(args)):
        return []
    forms = [args, map_tensors(args, lambda _, t: t.sliced()), map_tensors(args, _with_padded_rows)]
    plain = contiguous(args)
    return [form for form in forms if form != plain]


def _with_padded_rows(_: str, tensor: Tensor) -> Tensor:
    padded = (*tensor.shape[:-1], *(size + 1 for size in tensor.shape[-1:]))
    return Tensor(Spec(tensor.dtype, tensor.shape, dense_strides(padded)), tensor.data)
