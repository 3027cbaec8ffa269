"""The numbers that models seldom have, and the limits that they put on a priority."""

import math
import random
from collections.abc import Iterator

import numpy as np

from opwitness.fuzz.generation.draw import RandomDraw
from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.generation.strategies.tensors import split_payloads
from opwitness.model.case import Case, map_tensors, tensors_in
from opwitness.model.dtypes import DTYPES, float_limits, is_float
from opwitness.model.priority import Priority
from opwitness.model.problem import Problem
from opwitness.model.tensor import Tensor

# Ordinary floats are within this factor of 1, and well inside their dtype's range.
_ORDINARY_FLOATS, _BELOW_OVERFLOW = 2.0**20, 16
_ORDINARY_INTEGERS = 2**53
_ORDINARY_OPTIONS = 2**31


def has_extreme_values(case: Case) -> bool:
    return any(any(by_values(tensor.parts)) for tensor in case.tensors.values())


def without_examples_values(op: Op, case: Case) -> Case:
    """The case with zeros for each tensor that is an example's, which shrinking may have to keep.

    A table of codes may hold tiny values, and yet is what every call has.
    """
    if not (op.edit_filter and has_extreme_values(case)):
        return case
    draw = RandomDraw(random.Random(0), 1)
    examples = [dict(tensors_in(split_payloads(each(draw), 1)[0])) for each in op.seed_calls]

    def cleared(label: str, tensor: Tensor) -> Tensor:
        given = (each[label] for each in examples if label in each)
        alike = (each.astype(tensor.dtype) for each in given if each.shape == tensor.shape)
        is_given = any(each.data == tensor.data for each in alike)
        return Tensor(tensor.spec, bytes(len(tensor.data))) if is_given else tensor

    return case.with_calls(*(map_tensors(args, cleared) for args in case.calls))


def has_extreme_numbers(case: Case) -> bool:
    """Whether an option or a value is extreme, other than a NaN."""
    if any(np.isnan(tensor.parts.numbers()).any() for tensor in case.tensors.values()):
        return False
    options = (value for args in case.calls for value in args.values())
    return has_extreme_values(case) or any(map(is_extreme_option, options))


def by_values(tensor: Tensor) -> Iterator[Priority]:
    """The limits that come of an input's values."""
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


def has_least_integer(tensor: Tensor) -> bool:
    """It has no negation, so dividing it by -1 traps. As a quantized code it is ordinary."""
    numpy = DTYPES[tensor.dtype].numpy
    return numpy.kind == "i" and bool((tensor.flat == np.iinfo(numpy).min).any())


def is_extreme_option(value: object) -> bool:
    if isinstance(value, tuple):
        return any(map(is_extreme_option, value))
    if isinstance(value, float) and 0 < abs(value) < float_limits("float32").smallest_normal:
        return True
    return isinstance(value, int | float) and not abs(value) < _ORDINARY_OPTIONS


def by_result(problem: Problem) -> Iterator[Priority]:
    """The limits that come of a right answer that is itself extreme."""
    if (wrong := problem.furthest) is None:
        return
    size = abs(wrong.expected)
    if not is_float(wrong.dtype):
        if size > _ORDINARY_INTEGERS and math.isclose(wrong.got, wrong.expected):
            yield Priority("normal", "only in the last digits of an extreme integer")
    elif not (math.isfinite(size) or math.isfinite(wrong.got)):
        yield Priority("normal", "only in telling a NaN from an infinity")
    elif math.isinf(wrong.got) and size > float_limits(wrong.dtype).largest / _BELOW_OVERFLOW:
        yield Priority("normal", "only with a result that is near overflow")
