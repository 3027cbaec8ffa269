"""Passes that take a feature away from a case and leave its size alone."""

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TypeVar

import numpy as np
from msgspec.structs import replace

from opwitness.fuzz.generation.derived import derived_calls
from opwitness.fuzz.generation.features import choices_for
from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.generation.signedness import recoded
from opwitness.fuzz.generation.strategies.illegal import with_shape
from opwitness.fuzz.generation.strategies.layouts import restride
from opwitness.model.case import (
    Case,
    map_tensors,
    name_in,
    tensors_in,
    tidy_bounds,
    without_aliases,
)
from opwitness.model.dtypes import DTYPES, is_float
from opwitness.model.limits import VECTOR_BITS
from opwitness.model.routes import PLANNED_DTYPE
from opwitness.model.tensor import Spec, Tensor, dense_strides

T = TypeVar("T")

_MOST_SUBSETS_OF_A_SIZE = 40


def subsets(items: Sequence[T]) -> Iterator[tuple[T, ...]]:
    """Subsets, largest first. Of many items, only those that take or leave just a few."""
    for size in range(len(items), 0, -1):
        if math.comb(len(items), size) <= _MOST_SUBSETS_OF_A_SIZE or size == 1:
            yield from itertools.combinations(items, size)


def edit_tensors(case: Case, labels: Collection[str], edit: Callable[[Tensor], Tensor]) -> Case:
    """Apply `edit` to the labelled tensors of every call."""
    return case.with_calls(
        *(map_tensors(args, lambda at, t: edit(t) if at in labels else t) for args in case.calls)
    )


def set_option(case: Case, name: str, value: object) -> Case:
    return tidy_bounds(case.with_calls(*({**args, name: value} for args in case.calls)))


def plain_plans(op: Op, case: Case) -> Iterator[Case]:
    if case.plan.lowering:
        yield case.with_plan(lowering=None)
    if bits := case.plan.vector_bits:
        narrower = [each for each in VECTOR_BITS[1:] if each < bits]
        yield from (case.with_plan(vector_bits=each) for each in (0, *narrower))
    if case.plan.dtypes or case.plan.shapes:
        yield case.with_plan(dtypes=(), shapes=())
    for derived in reversed(list(derived_calls())):
        yield from derived.simplify(case)


def plain_destinations(op: Op, case: Case) -> Iterator[Case]:
    """Remove aliases, and make `out` empty so that its size need not follow the inputs'."""
    if not op.schema.writes_result:
        return
    copied = case.with_calls(*map(without_aliases, case.calls))
    empty = lambda tensor: Tensor(Spec.contiguous(tensor.dtype, (0,)), b"")  # noqa: E731
    outs = [label for label in copied.tensors if name_in(label) in op.schema.outs]
    yield edit_tensors(copied, outs, empty)
    yield copied


def default_options(op: Op, case: Case) -> Iterator[Case]:
    optional = [
        p.name for p in op.schema.parameters if p.optional and case.first_call[p.name] is not None
    ]
    for parameter in op.schema.parameters:
        if not parameter.required or parameter.optional:
            yield set_option(case, parameter.name, parameter.default)
        elif choices := choices_for(op, parameter):
            yield set_option(case, parameter.name, choices[0])
    # Some arguments come only together, like a mean and a variance.
    for first, second in itertools.combinations(optional, 2):
        yield set_option(set_option(case, first, None), second, None)


def plain_layouts(op: Op, case: Case) -> Iterator[Case]:
    labels = list(case.tensors)
    yield edit_tensors(case, labels, Tensor.contiguous)
    for label in labels:
        for simplify in _LAYOUT_EDITS:
            yield edit_tensors(case, [label], lambda t: Tensor(simplify(t.spec), t.data))  # noqa: B023


_LAYOUT_EDITS: tuple[Callable[[Spec], Spec], ...] = (
    lambda spec: Spec.contiguous(spec.dtype, spec.shape),
    lambda spec: replace(spec, offset=0),
    lambda spec: replace(spec, offset=min(spec.offset, 1)),
    lambda spec: replace(spec, strides=dense_strides(spec.shape)),
    lambda spec: replace(spec, strides=dense_strides(spec.shape, spec.dim_order)),
    lambda spec: restride(spec, spec.shape),
    lambda spec: Tensor(spec, b"").sliced().spec if spec.is_far else spec,
)


def dtype_slots(op: Op, case: Case) -> dict[str, str]:
    """Everything in the case that has a dtype, by the name of its feature."""
    args = case.first_call
    slots = {f"{label}.dtype": tensor.dtype for label, tensor in tensors_in(args)}
    for parameter in op.schema.parameters:
        if parameter.type == "ScalarType" and args[parameter.name]:
            slots[parameter.name] = args[parameter.name]
    if planned := next(filter(None, case.plan.dtypes), None):
        slots[PLANNED_DTYPE] = planned
    return slots


def retype(case: Case, slots: Collection[str], dtype: str) -> Case:
    labels = [slot.removesuffix(".dtype") for slot in slots]
    case = edit_tensors(recoded(case, labels, dtype), labels, lambda tensor: tensor.astype(dtype))
    for name in case.first_call.keys() & set(slots):
        case = set_option(case, name, dtype)
    if PLANNED_DTYPE in slots:
        case = case.with_plan(dtypes=tuple(old and dtype for old in case.plan.dtypes))
    return case


def _class_of(dtype: str) -> str:
    return DTYPES[dtype].kind.replace("bool", "int")


def simpler_dtypes(op: Op, case: Case) -> Iterator[Case]:
    slots = dtype_slots(op, case)
    names = list(DTYPES)
    yield retype(case, [slot for slot, dtype in slots.items() if is_float(dtype)], "float32")
    for dtype in dict.fromkeys(slots.values()):
        earlier = names[: names.index(dtype)]
        simpler = [
            name for name in earlier if name == "float32" or _class_of(name) == _class_of(dtype)
        ]
        for group in subsets([slot for slot in slots if slots[slot] == dtype]):
            for name in simpler:
                yield retype(case, group, name)


def filled_tensors(op: Op, case: Case) -> Iterator[Case]:
    """Give elements to empty tensors, and a dimension to 0-d ones."""
    for at, args in enumerate(case.calls):
        labels = [label for label, t in tensors_in(args) if not t.data or not t.ndim]
        for group in subsets(labels):
            filled = map_tensors(args, lambda label, t: _fill(t) if label in group else t)  # noqa: B023
            yield case.with_calls(*case.calls[:at], filled, *case.calls[at + 1 :])


def _fill(tensor: Tensor) -> Tensor:
    filled = with_shape(tensor, [max(size, 1) for size in tensor.shape] or [1])
    return Tensor.laid_out(filled.spec, np.ones(filled.numel)) if is_float(tensor.dtype) else filled


def with_distinct_values(case: Case) -> Case:
    """Give the floats distinct values, since shrunk ones are mostly 0 and 1 and hide defects."""
    labels = [label for label, tensor in case.tensors.items() if is_float(tensor.dtype)]
    return edit_tensors(
        case, labels, lambda t: Tensor.laid_out(t.spec, np.arange(t.numel) % 61 + 2)
    )


FEATURE_PASSES = (
    plain_plans,
    plain_destinations,
    plain_layouts,
    default_options,
    simpler_dtypes,
    filled_tensors,
)
