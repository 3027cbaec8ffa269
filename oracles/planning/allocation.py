"""Plans a kernel's outputs ahead of the call, as an exported program does."""

import math
from collections.abc import Sequence

from opwitness.model.case import Plan
from opwitness.model.dtypes import DTYPES
from opwitness.model.limits import MAX_ELEMENTS
from opwitness.model.tensor import Spec, dense_strides
from opwitness.oracles.op_spec import Rule

Specs = tuple[Spec, ...]

# Rules about the plan and not the arguments, so they have no test of their own.
OUTPUT_DTYPE = Rule("output-dtype", lambda _: True)
USUAL_OUTPUT_DTYPE = Rule("output-usual-dtype", lambda _: True, enforced=False)
OUTPUT_SIZE = Rule("output-size", lambda _: True)


def allocate(needs: Sequence[Specs], plan: Plan) -> Specs | None:
    """Outputs that are large enough for every call, with whatever the case's plan overrides.

    `None` if the calls return lists of different lengths, or an output is beyond a case.
    """
    if len(set(map(len, needs))) > 1:
        return None
    outputs = []
    for output, specs in enumerate(zip(*needs, strict=True)):
        ranked = [spec for spec in specs if len(spec.shape) == len(specs[0].shape)]
        largest = max(ranked, key=lambda spec: spec.numel)
        shape = tuple(map(max, zip(*(spec.shape for spec in ranked), strict=True)))
        if output < len(plan.shapes) and (given := plan.shapes[output]) is not None:
            shape = given
        order = largest.dim_order if len(shape) == len(largest.shape) else None
        dtype = plan.dtypes[output] if output < len(plan.dtypes) else None
        outputs.append(Spec(dtype or specs[0].dtype, shape, dense_strides(shape, order)))
    can_be_held = all(map(_can_be_held, outputs))
    return tuple(outputs) if can_be_held else None


def _can_be_held(spec: Spec) -> bool:
    """Whether such a tensor can exist. Eager answers some illegal calls with a negative size."""
    return min(spec.shape, default=0) >= 0 and spec.numel <= MAX_ELEMENTS and spec.dtype in DTYPES


def broken_by_plan(plan: Plan, references: Sequence[Specs], *, may_cast: bool) -> Rule | None:
    """The rule that a plan breaks by fitting neither eager's outputs nor fake's."""
    if not references:
        return None
    for output, dtype in enumerate(plan.dtypes):
        if dtype and all(specs[output].dtype != dtype for specs in references):
            return USUAL_OUTPUT_DTYPE if may_cast else OUTPUT_DTYPE
    for output, shape in enumerate(plan.shapes):
        if shape is not None and not any(_fits(specs[output], shape) for specs in references):
            return OUTPUT_SIZE
    return None


def _fits(spec: Spec, shape: tuple[int, ...]) -> bool:
    return len(spec.shape) == len(shape) and spec.numel <= math.prod(shape)
