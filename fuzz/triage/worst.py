"""Searches around a witness for the worst error with the same trigger.

Shrinking leaves the least error that can be seen. Here the witness gets other values, and its
dimensions grow one group at a time. As in shrinking, the op's rules reject the wrong guesses.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from opwitness.fuzz.generation.features import features_of
from opwitness.fuzz.generation.generate import within_contract
from opwitness.fuzz.generation.strategies.layouts import restride
from opwitness.fuzz.shrink.feature_passes import edit_tensors, subsets
from opwitness.fuzz.triage.extremes import has_extreme_values
from opwitness.fuzz.triage.priority import rate_failure
from opwitness.fuzz.triage.reproducer import Reproducer
from opwitness.model.case import Args, Case, map_tensors
from opwitness.model.dtypes import DTYPES, Array, is_float
from opwitness.model.error_size import FAR
from opwitness.model.extent import Occurrence
from opwitness.model.finding import Worst
from opwitness.model.priority import LEVELS, Priority
from opwitness.model.problem import Problem
from opwitness.model.routes import VALUE_ASPECTS, Features, aspect_of
from opwitness.model.tensor import Tensor
from opwitness.system import deadline

Filler = Callable[[Generator, int], Array]

# Past the 2,048 ones that a sum in float16 can count, with room for the error to show.
_LONG = 4096
_MOST_ELEMENTS, _MOST_GROWTHS = 16 * _LONG, 4
# Values that models have. Most are of one sign, so that a sum's errors pile up.
_FILLERS: tuple[Filler, ...] = (
    lambda rng, count: np.ones(count),
    lambda rng, count: rng.uniform(0.5, 4, count),
    lambda rng, count: rng.standard_normal(count),
    lambda rng, count: rng.uniform(0.5, 4, count) + 1000,
)
_FILLERS_FOR_SIGNS: tuple[Filler, ...] = (
    lambda rng, count: rng.uniform(0.01, 1, count),
    lambda rng, count: -rng.uniform(0.5, 16, count),
    lambda rng, count: rng.integers(1, 4000, count),
    lambda rng, count: rng.integers(1 << 24, 1 << 30, count),
)


class Failure(NamedTuple):
    case: Case
    problem: Problem
    features: Features
    priority: Priority

    @property
    def badness(self) -> tuple[int, float]:
        error = self.problem.error
        return -LEVELS.index(self.priority.level), error.share if error else 0

    def as_worse_than(self, witness: "Failure") -> Worst | None:
        """What a finding keeps of it, if it says more than the witness does."""
        is_graver = self.priority.level != witness.priority.level
        is_far_larger = self.badness[1] > FAR * witness.badness[1]
        return Worst(self.case, self.problem) if is_graver or is_far_larger else None


def as_failure(reproducer: Reproducer, case: Case, problem: Problem) -> Failure:
    features = features_of(reproducer.op, case)
    priority = rate_failure(reproducer.runner.target, reproducer.op, case, problem)
    return Failure(case, problem, features, priority)


def _with_other_values(reproducer: Reproducer, witness: Failure) -> list[Failure]:
    """The failures of the witness's structure with ordinary values, or with none negative."""
    is_settled = _is_at_its_worst(witness) and not _has_special_values(witness)
    if is_settled or not reproducer.kind.depends_on_payload:
        return []
    case = witness.case
    positive = edit_tensors(case, case.tensors, _without_signs)
    cases = [positive, *_refilled(witness, case, (*_FILLERS, *_FILLERS_FOR_SIGNS) * 2)]
    return _failures(reproducer, [each for each in cases if each != case])


def _without_signs(tensor: Tensor) -> Tensor:
    values = tensor.parts.numbers()
    if tensor.flat.dtype.kind == "i":  # The least integer has no negation.
        values = np.maximum(values, -np.iinfo(tensor.flat.dtype).max)
    return tensor.with_parts(np.abs(values))


def without_extreme_values(reproducer: Reproducer, witness: Failure) -> Failure | None:
    """A failure that has the witness's structure, and none of the extreme values that it has.

    Shrinking keeps only the top bits of a large number, and so may be left with an overflow
    where the defect is in the low bits.
    """
    alike = _with_other_values(reproducer, witness) if has_extreme_values(witness.case) else []
    return next((each for each in alike if not has_extreme_values(each.case)), None)


def find_worst(reproducer: Reproducer, witness: Failure) -> tuple[Failure, list[Failure]]:
    """The worst failure, which may be the witness, and the others that have its structure."""
    alike = _with_other_values(reproducer, witness)
    worst = max([witness, *alike], key=lambda each: each.badness)
    if _may_worsen_with_size(witness):
        reproducer.budget.renew(0.2)
        affordable = filter(partial(_is_affordable, reproducer), _grown(witness.case))
        for case in itertools.islice(affordable, _MOST_GROWTHS):
            if _is_at_its_worst(worst):
                break
            grown = _failures(reproducer, [case, *_refilled(witness, case, _FILLERS)])
            worst = max([worst, *grown], key=lambda each: each.badness)
    return worst, alike


def _may_worsen_with_size(witness: Failure) -> bool:
    """A gross error can only turn out to need less: size may do what special values did."""
    case, error = witness.case, witness.problem.error
    if error is None or len(case.calls) > 1 or case.is_dynamic:
        return False
    return not error.is_gross or _has_special_values(witness)


def _has_special_values(failure: Failure) -> bool:
    return any(aspect_of(name) in VALUE_ASPECTS for name in failure.features)


def _is_affordable(reproducer: Reproducer, case: Case) -> bool:
    """Two long inputs may broadcast, or multiply, to a result that is the square of their size."""
    if not reproducer.is_comparable(case):
        return False
    results = reproducer.runner.results_of(reproducer.op.spec, case.first_call)
    return bool(results) and all(spec.numel <= _MOST_ELEMENTS for spec in results)


def _is_at_its_worst(failure: Failure) -> bool:
    error = failure.problem.error
    return failure.priority.level == "high" and (error is None or error.is_gross)


def _failures(reproducer: Reproducer, cases: Sequence[Case]) -> list[Failure]:
    failures, space = [], reproducer.runner.target.space
    for given in cases:
        deadline.check()
        (case,) = within_contract(reproducer.op, space, [given])
        if problem := reproducer.problem_in(case):
            failure = as_failure(reproducer, case, problem)
            if reproducer.admits(case, Occurrence.of(problem, failure.features)):
                failures.append(failure)
    return failures


def _refilled(witness: Failure, case: Case, fillers: Sequence[Filler]) -> Iterator[Case]:
    """The case with other values. Integers stay unless theirs matter, as they may be indices."""
    labels = [
        label
        for label, tensor in case.tensors.items()
        if is_float(tensor.parts.dtype)
        or any(f"{label}.{aspect}" in witness.features for aspect in VALUE_ASPECTS)
    ]
    rng = np.random.default_rng(0)
    for filler in fillers if labels else ():
        yield edit_tensors(case, labels, partial(_refill, filler, rng))


def _refill(filler: Filler, rng: Generator, tensor: Tensor) -> Tensor:
    values = filler(rng, tensor.parts.numel)
    return tensor.with_parts(np.rint(values) if DTYPES[tensor.dtype].kind == "int" else values)


def _grown(case: Case) -> Iterator[Case]:
    """The case with dimensions of one size made long. The longest, which shrinking needed, lead."""
    by_size: dict[int, list[tuple[str, int]]] = {}
    for label, tensor in case.tensors.items():
        for dim, size in enumerate(() if tensor.spec.is_far else tensor.shape):
            by_size.setdefault(size, []).append((label, dim))
    for size in sorted((size for size in by_size if 0 < size < _LONG), reverse=True):
        # Each of the dimensions of size 1 can grow alone, where longer ones may go together.
        for axes in reversed(list(subsets(by_size[size])) if size > 1 else [*zip(by_size[size])]):
            labels = [label for label, _ in axes]
            counts = (case.tensors[label].numel // size * _LONG for label in labels)
            if len(set(labels)) == len(labels) and max(counts) <= _MOST_ELEMENTS:
                args = map_tensors(case.first_call, partial(_lengthened, dict(axes)))
                # An option that equals the size may be a window or a shape that spans it.
                if size > 1 and (spanning := _with_long_options(args, size)) != args:
                    yield case.with_calls(spanning)
                yield case.with_calls(args)


def _lengthened(dims: dict[str, int], label: str, tensor: Tensor) -> Tensor:
    if label not in dims:
        return tensor
    values = np.take(tensor.array, np.arange(_LONG), dims[label], mode="wrap")
    return Tensor.laid_out(restride(tensor.spec, values.shape), values)


def _with_long_options(args: Args, size: int) -> Args:
    return {
        name: tuple(_LONG if item == size else item for item in value)
        if isinstance(value, tuple)
        else value
        for name, value in args.items()
    }
