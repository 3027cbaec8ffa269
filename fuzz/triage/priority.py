"""Rates a failure by what it does, and by how ordinary its call is.

A defect has the highest priority of the failures that were seen for it. Its witness is the
plainest case that fails, so whatever is unusual there is needed.
"""

from collections.abc import Iterator

import numpy as np

from opwitness.fuzz.generation.features import PLANNED_DTYPE, features_of
from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.shrink.feature_passes import filled_tensors
from opwitness.model.case import Case, tensors_in
from opwitness.model.dtypes import DTYPES, FLOAT8S, HALVES, float_limits, is_float
from opwitness.model.error_size import FAR
from opwitness.model.kinds import kind_of
from opwitness.model.names import is_private
from opwitness.model.paths import path_of
from opwitness.model.priority import LEVELS, Priority
from opwitness.model.problem import Problem
from opwitness.model.routes import FAR_STRIDED, ODDLY_STRIDED, RULE, Features, aspect_of
from opwitness.model.tensor import Tensor
from opwitness.oracles.numerics.default_tolerances import PYTORCH
from opwitness.oracles.pytorch.internals import decomposition_tables
from opwitness.oracles.targets.target import Target

# Ordinary floats are within this factor of 1, and well inside their dtype's range.
_ORDINARY_FLOATS, _BELOW_OVERFLOW = 2.0**20, 16
_ORDINARY_INTEGERS = 2**53
_ORDINARY_OPTIONS = 2**31
# Smaller errors, as shares of the call's largest magnitude, are a loss of precision.
_GRAVE_ERROR, _GRAVE_NARROW_ERROR = 1e-4, 1 / FAR


def rate_failure(
    target: Target, op: Op, case: Case, problem: Problem, *, is_shrunk: bool = True
) -> Priority:
    """The priority of one failure. Unless it `is_shrunk`, nothing unusual in it counts."""
    symptom, kind = problem.symptom, kind_of(problem.symptom)
    features = features_of(op, case)
    limits = list(_by_code(problem, features))
    if is_shrunk:
        limits += [*_by_inputs(op, case, problem, features), *_by_error(target, problem)]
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


def has_extreme_values(case: Case) -> bool:
    return any(any(_by_values(tensor.parts)) for tensor in case.tensors.values())


def _by_code(problem: Problem, features: Features) -> Iterator[Priority]:
    """The limits that come of code, or of calls, that no model should meet."""
    symptom = problem.symptom
    if path_of(symptom).is_composite and not decomposition_tables(symptom.op):
        yield Priority("low", "in a decomposition that no default table uses")
    if symptom.rule or PLANNED_DTYPE in features or RULE in map(aspect_of, features):
        if is_private(symptom.op):
            yield Priority("low", "on an illegal call to a private op")
        yield Priority("normal", "on an illegal call")


def _by_inputs(op: Op, case: Case, problem: Problem, features: Features) -> Iterator[Priority]:
    """The limits that come of inputs that models seldom have."""
    is_result_empty = bool(problem.planned) and not any(each.numel for each in problem.planned)
    if is_result_empty or "empty" in map(aspect_of, features):
        yield Priority("low", "only with an empty tensor")
    for args in case.calls:
        for _, tensor in tensors_in(args):
            yield from _by_values(tensor.parts)
            if kind_of(problem.symptom).stops and _has_least_integer(tensor):
                yield Priority("normal", "only with an extreme integer")
        if any(map(_is_extreme_option, args.values())):
            yield Priority("normal", "only with an extreme option")
    if not {ODDLY_STRIDED, FAR_STRIDED}.isdisjoint(features.values()):
        yield Priority("normal", "only with rare strides")
    has_scalar = any(not tensor.ndim for tensor in case.tensors.values())
    if has_scalar and any(not op.spec.all_broken(each) for each in filled_tensors(op, case)):
        yield Priority("normal", "only with a 0-D tensor")


def _by_values(tensor: Tensor) -> Iterator[Priority]:
    if not tensor.data or DTYPES[tensor.dtype].size == 1:  # So few codes are all in use.
        return
    values = tensor.numbers()
    if not is_float(tensor.dtype):
        largest = max(int(values.max()), -int(values.min()))
        is_at_limit = tensor.dtype == "int32" and largest >= np.iinfo(np.int32).max
        if is_at_limit or largest > _ORDINARY_INTEGERS:
            yield Priority("normal", "only with an extreme integer")
        return
    limits, is_finite = float_limits(tensor.dtype), np.isfinite(values)
    sizes = np.abs(values[is_finite & (values != 0)])
    least, most = sizes.min(initial=1), sizes.max(initial=1)
    if least < limits.smallest_normal:
        yield Priority("low", "only with a subnormal")
    if not is_finite.all():
        yield Priority("normal", "only with a NaN or an infinity")
    if max(most, 1 / max(least, limits.smallest_normal)) > _ORDINARY_FLOATS or (
        most > limits.largest / _BELOW_OVERFLOW
    ):
        yield Priority("normal", "only with a very large or very small value")


def _has_least_integer(tensor: Tensor) -> bool:
    """It has no negation, so dividing it by -1 traps. As a quantized code it is ordinary."""
    numpy = DTYPES[tensor.dtype].numpy
    return numpy.kind == "i" and bool((tensor.flat == np.iinfo(numpy).min).any())


def _is_extreme_option(value: object) -> bool:
    if isinstance(value, tuple):
        return any(map(_is_extreme_option, value))
    if isinstance(value, float) and 0 < abs(value) < float_limits("float32").smallest_normal:
        return True
    return isinstance(value, int | float) and not abs(value) < _ORDINARY_OPTIONS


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
