"""Adapts drawn cases to a target that compiles each of them."""

import math

from opwitness.model.case import Case, Lowering, upper_bounds
from opwitness.model.lowering import (
    dynamic_dims,
    has_one_program,
    parameter_labels,
    with_one_set_of_parameters,
)

SEQUENCE_SHARE = 0.25
HEADROOMS = (1, 2, 8, 8)
_LARGEST_BOUND = 12_000


def with_headroom(cases: list[Case], factor: int) -> list[Case]:
    """Plan for larger inputs than the calls have, as a model is for the longest it may get."""
    dims, bounds = dynamic_dims(cases[0]), []
    for label, shape in upper_bounds(cases[0]).items():
        if dynamic := dims.get(label):
            bounds.append(
                (label, tuple(n * factor if at in dynamic else n for at, n in enumerate(shape)))
            )
    if factor == 1 or any(math.prod(shape) > _LARGEST_BOUND for _, shape in bounds):
        return cases
    return [case.with_plan(bounds=tuple(bounds)) for case in cases]


def can_be_lowered(case: Case) -> bool:
    """Whether one program serves the case and, for a sequence, some size changes."""
    if case.plan.malformed:  # Tracing would refuse it, or make it legal.
        return False
    return has_one_program(case) and (len(case.calls) == 1 or any(dynamic_dims(case).values()))


def lowered(cases: list[Case], lowering: Lowering | None) -> list[Case]:
    if lowering is None:
        return cases
    chosen = [case.with_plan(lowering=lowering) for case in cases]
    if lowering == "own-decompositions":
        return chosen
    if not parameter_labels(chosen[0]):
        return cases
    return with_one_set_of_parameters(chosen)
