"""Rates a failure by what it does, and by how ordinary its call is.

A defect has the highest priority of the failures that were seen for it. Its witness is the
plainest case that fails, so whatever is unusual there is needed.
"""

from collections.abc import Iterator

from opwitness.fuzz.generation.derived import derived_calls
from opwitness.fuzz.generation.features import EXPLICIT_NONE, features_of
from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.shrink.feature_passes import filled_tensors
from opwitness.fuzz.triage import extremes
from opwitness.model.case import Case, tensors_in
from opwitness.model.dtypes import FLOAT8S, HALVES, is_float
from opwitness.model.error_size import FAR
from opwitness.model.kinds import kind_of
from opwitness.model.names import is_private
from opwitness.model.paths import path_of
from opwitness.model.priority import LEVELS, Priority
from opwitness.model.problem import Problem
from opwitness.model.routes import (
    FAR_STRIDED,
    ODDLY_STRIDED,
    PLANNED_DTYPE,
    RULE,
    Features,
    aspect_of,
)
from opwitness.oracles.numerics.default_tolerances import PYTORCH
from opwitness.oracles.pytorch.internals import decomposition_tables
from opwitness.oracles.targets.target import Target

# Smaller errors, as shares of the call's largest magnitude, are a loss of precision.
_GRAVE_ERROR, _GRAVE_NARROW_ERROR = 1e-4, 1 / FAR


def rate_failure(
    target: Target, op: Op, case: Case, problem: Problem, *, is_shrunk: bool = True
) -> Priority:
    """The priority of one failure. Unless it `is_shrunk`, nothing unusual in it counts."""
    symptom, kind = problem.symptom, kind_of(problem.symptom)
    features = features_of(op, case)
    limits = list(_by_code(op, problem, features))
    if is_shrunk:
        limits += [*_by_inputs(op, case, problem, features), *_by_error(target, problem)]
        limits += extremes.by_result(problem)
    if limits:
        lowest = max(limits, key=lambda each: LEVELS.index(each.level))
        return Priority(lowest.level, f"{kind.harm}, {lowest.reason}")
    if problem.is_deliberate:
        return Priority("normal", "a refusal of a legal call, by a check that aborts")
    if not kind.is_grave(symptom):
        return Priority("normal", f"{kind.harm} on a legal call")
    if not is_shrunk:
        return Priority("high", f"{kind.harm} on a legal call, which may be an ordinary one")
    return Priority("high", f"{kind.harm} on an ordinary legal call")


def _by_code(op: Op, problem: Problem, features: Features) -> Iterator[Priority]:
    """The limits that come of code, or of calls, that no model should meet."""
    symptom, path = problem.symptom, path_of(problem.symptom)
    if path.is_composite and not decomposition_tables(symptom.op):
        yield Priority("low", "in a decomposition that no default table uses")
    if op.spec.variant_outs and (path.is_composite or not path.has_values):
        yield Priority("normal", "in the tracing of an `out=` form")
    if symptom.rule or PLANNED_DTYPE in features or RULE in map(aspect_of, features):
        if is_private(symptom.op):
            yield Priority("low", "on an illegal call to a private op")
        yield Priority("normal", "on an illegal call")


def _by_inputs(op: Op, case: Case, problem: Problem, features: Features) -> Iterator[Priority]:
    """The limits that come of inputs that models seldom have."""
    if problem.is_result_empty or "empty" in map(aspect_of, features):
        yield Priority("low", "only with an empty tensor")
    for args in extremes.without_examples_values(op, case).calls:
        for _, tensor in tensors_in(args):
            yield from extremes.by_values(tensor.parts)
            if kind_of(problem.symptom).stops and extremes.has_least_integer(tensor):
                yield Priority("normal", "only with an extreme integer")
        if any(map(extremes.is_extreme_option, args.values())):
            yield Priority("normal", "only with an extreme option")
    for derived in derived_calls():
        if derived.rarity and derived.features(case):
            yield Priority("normal", derived.rarity)
    if EXPLICIT_NONE in features.values():
        yield Priority("normal", "only with None for a flag or in place of a default")
    for trait in op.traits:
        if trait.is_rare and trait.feature in features:
            yield Priority("normal", f"only with {trait.words}")
    if not {ODDLY_STRIDED, FAR_STRIDED}.isdisjoint(features.values()):
        yield Priority("normal", "only with rare strides")
    if any(f"{name}.layout" in features for name in op.spec.variant_outs):
        yield Priority("normal", "only with an `out` that is not contiguous")
    has_scalar = any(not tensor.ndim for tensor in case.tensors.values())
    if has_scalar and any(not op.spec.all_broken(each) for each in filled_tensors(op, case)):
        yield Priority("normal", "only with a 0-D tensor")


def _by_error(target: Target, problem: Problem) -> Iterator[Priority]:
    """The limits that come of a small error."""
    error, furthest = problem.error, problem.furthest
    if not (error and furthest and is_float(furthest.dtype)) or error.non_finite:
        return
    is_own = problem.symptom.is_in_kernel
    tolerance = target.capabilities.default_tolerance if is_own else PYTORCH
    is_narrow = furthest.dtype in (*HALVES, *FLOAT8S)
    if tolerance.allows(furthest.got, furthest.expected, furthest.dtype):
        yield Priority("low", f"but within {tolerance.owner}'s default tolerance")
    elif error.relative < (_GRAVE_NARROW_ERROR if is_narrow else _GRAVE_ERROR):
        yield Priority("normal", "but only a loss of precision")
