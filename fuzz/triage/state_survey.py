"""Measures how far a `stateful` defect reaches, by running its sequence in other dtypes.

Which calls leave the state behind is chance, so the extent is about the failing call alone.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from opwitness.fuzz.generation.features import features_of
from opwitness.fuzz.shrink.feature_passes import edit_tensors, retype
from opwitness.fuzz.triage.reproducer import Reproducer
from opwitness.model.case import Case
from opwitness.model.dtypes import DTYPES
from opwitness.model.error_size import FAR, ErrorSize, rounded
from opwitness.model.extent import Extent, Occurrence
from opwitness.model.tensor import Tensor
from opwitness.system import deadline

Retyping = tuple[Sequence[str], str]  # Some dtype slots, and the dtype that they are given.


def survey_state(
    reproducer: Reproducer, witness: Occurrence, retypings: Iterable[Retyping]
) -> Extent:
    extent, errors = Extent.of({}, witness), [witness.error]
    for group, dtype in retypings:
        for case in _sequences(reproducer, group, dtype):
            deadline.check()
            if problem := reproducer.problem_in(case):
                extent = extent.widened(Occurrence.of(problem, features_of(reproducer.op, case)))
                errors.append(problem.error)
                break
    slight = [each.relative for each in errors if each and not each.is_gross]
    is_slight = len(slight) == len(errors)
    return replace(extent, limit=ErrorSize(rounded(FAR * max(slight))) if is_slight else None)


def _sequences(reproducer: Reproducer, group: Sequence[str], dtype: str) -> Iterator[Case]:
    """The witness with its last call in `dtype`, after calls in that dtype and in every other."""
    witness, alike = reproducer.case, retype(reproducer.case, group, dtype)
    labels = [slot.removesuffix(".dtype") for slot in group]
    last = edit_tensors(alike, labels, _with_many_digits).calls[-1]
    for other in DTYPES if witness.plan.separate else [dtype]:
        yield alike.with_calls(*retype(witness, group, other).calls[:-1], last)
    yield alike
    yield alike.with_calls(*witness.calls[:-1], alike.calls[-1])


def _with_many_digits(tensor: Tensor) -> Tensor:
    """Values that a stale buffer of a narrower dtype would spoil, unlike 0 and 1."""
    return Tensor.laid_out(tensor.spec, (np.arange(tensor.numel) % 7 + 1) * 1001.001)
