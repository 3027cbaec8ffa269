"""Runs an op on calls that are like its example, to see which it takes."""

import time
from collections.abc import Sequence

import numpy as np

from opwitness.fuzz.generation.op import Oracle
from opwitness.fuzz.ops.inferred.sizes import Sizes, Slot, elements_at, smaller_sizes
from opwitness.fuzz.ops.inferred.template import Template
from opwitness.model.case import Args
from opwitness.model.dtypes import DTYPES, float_limits, is_float
from opwitness.model.kinds import kind_of
from opwitness.model.outcome import SKIPPED, Outcome
from opwitness.model.problem import Verdict
from opwitness.oracles.numerics.reference_calls import contiguous
from opwitness.oracles.numerics.sensitivity import map_floats
from opwitness.oracles.op_spec import OpSpec
from opwitness.oracles.pytorch.unfused import UNFUSED

_SECONDS = 6.0  # For all the examples of an op.
_QUICK_CALL, _LARGEST_CALL = 1 << 16, 1 << 22  # In elements.
_DISTINCT = (3, 5, 7, 2, 4, 6)
_ULPS_ALIKE = 8


class Questions:
    """Once its time is up every call counts as refused, so that what is not known stays fixed."""

    def __init__(self, op_spec: OpSpec, oracle: Oracle) -> None:
        self._op_spec, self._oracle = op_spec, oracle
        # A reference says what is legal. An op that has none may accept what it cannot handle.
        self.is_reference = op_spec.runs_users_reference
        self.judges_gradients = op_spec.derivatives.are_wanted
        self._deadline = time.monotonic() + _SECONDS
        self.ran_out_of_time = False

    def answer(self, args: Args) -> Outcome:
        if self._is_late() or self._op_spec.broken_rule(args):
            return SKIPPED
        keys = {UNFUSED: True} if self.is_reference else {}
        return self._oracle.answer(self._op_spec, contiguous(args) | keys)

    def declines(self, args: Args) -> bool:
        """Whether the kernel declines a call."""
        verdict = self._on_kernel(args)
        return verdict.unsupported and not verdict.rule

    def refuses(self, args: Args) -> bool:
        """Whether the kernel declines a call, or raises any other error."""
        verdict = self._on_kernel(args)
        kinds = (kind_of(each.symptom) for each in verdict.problems)
        raises = any(kind.stops and not kind.kills_process for kind in kinds)
        return self.ran_out_of_time or verdict.unsupported or raises

    def passes(self, args: Args) -> bool:
        """Whether the kernel answers a call, and rightly."""
        verdict = self._on_kernel(args)
        return verdict.compared and not verdict.has_kernel_problem

    def _on_kernel(self, args: Args) -> Verdict:
        if self._is_late():
            return Verdict()
        return self._oracle.kernel_verdict(self._op_spec, contiguous(args))

    def _is_late(self) -> bool:
        self.ran_out_of_time |= time.monotonic() > self._deadline
        return self.ran_out_of_time

    def at(self, template: Template, sizes: Sizes) -> Outcome:
        """The answer to the example at other sizes."""
        is_sound = min(sizes.values(), default=0) >= 0 and not self.ran_out_of_time
        if not is_sound or elements_at(sizes, template.tensors) > _LARGEST_CALL:
            return SKIPPED
        return self.answer(template.at(sizes))

    def accepts(self, template: Template, sizes: Sizes) -> bool:
        return self.at(template, sizes).is_taken

    def small_sizes(self, template: Template) -> dict[Slot, int] | None:
        """The example's sizes, scaled down if it is large; `None` if the op takes none of them."""
        shapes = [tensor.shape for tensor in template.tensors.values()]
        ways = smaller_sizes(shapes, _LARGEST_CALL) if template.elements > _QUICK_CALL else ()
        for way in (*ways, dict[int, int]()):
            sizes = {slot: way.get(size, size) for slot, size in template.sizes.items()}
            sizes |= {slot: template.sizes[slot] for slot in template.held}
            # An op that checks nothing would accept sizes that have lost their relations.
            is_related = self.is_reference or template.relations.solve(sizes) is not None
            if is_related and self.accepts(template, sizes):
                return sizes
        least = template.relations.at([2] * len(template.relations.free))
        return least if self.accepts(template, least) else None

    def distinct_values(self, template: Template) -> list[int]:
        """Small free sizes that the op takes and that differ, so that slots can be told apart."""
        count = len(template.relations.free)
        for values in (np.resize(_DISTINCT, count).tolist(), [2] * count):
            sizes = template.relations.at(values)
            is_quick = elements_at(sizes, template.tensors) <= 4 * _QUICK_CALL
            if is_quick and self.accepts(template, sizes):
                return list(values)
        return [1] * count


def with_distinct_floats(args: Args) -> Args:
    """A grown call repeats the example's values, which would hide how it is split or broadcast."""
    rng = np.random.default_rng(0)
    return map_floats(args, lambda values, _: values * rng.uniform(0.5, 1, values.size))


def is_finite(answer: Outcome) -> bool:
    readable = (each for each in answer.outputs if each.dtype in DTYPES)
    return answer.ok and all(np.isfinite(each.numbers()).all() for each in readable)


def are_alike(first: Outcome, second: Outcome) -> bool:
    """Whether two answers hold the same values in the same order, but for rounding."""
    if not (first.ok and second.ok and len(first.outputs) == len(second.outputs)):
        return False
    for one, other in zip(first.outputs, second.outputs, strict=True):
        if one.dtype not in DTYPES or (one.dtype, len(one.data)) != (other.dtype, len(other.data)):
            return False
        error = _ULPS_ALIKE * float_limits(one.dtype).eps if is_float(one.dtype) else 0
        mine, theirs = one.numbers(), other.numbers()
        scale = np.abs(mine[np.isfinite(mine)]).max(initial=0)
        if not np.allclose(mine, theirs, rtol=0, atol=error * scale, equal_nan=True):
            return False
    return True


def moved(sizes: Sizes, slots: Sequence[Slot], *, plus: int = 0, times: int = 1) -> dict[Slot, int]:
    changed = dict(sizes)
    for slot in slots:
        changed[slot] = changed[slot] * times + plus
    return changed
