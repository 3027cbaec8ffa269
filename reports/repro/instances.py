"""Which kernel instances a C or C++ repro makes, and the calls that each of them gets."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from opwitness.model.finding import Finding
from opwitness.model.tensor import Spec, dense_strides
from opwitness.reports.repro.common import calls_to_make


class Instance(NamedTuple):
    outputs: tuple[Spec, ...]
    calls: range


def instances(finding: Finding) -> list[Instance]:
    problem, calls = finding.problem, calls_to_make(finding)
    if not finding.case.plan.separate:
        return [Instance(problem.planned, calls)]
    earlier = [
        Instance(tuple(map(_dense, outputs)), range(call, call + 1))
        for call, outputs in enumerate(problem.planned_before)
        if outputs or not problem.planned  # A call whose outputs are not known cannot be made.
    ]
    return [*earlier, Instance(problem.planned, calls[-1:])]


def _dense(spec: Spec) -> Spec:
    return Spec(spec.dtype, spec.shape, dense_strides(spec.shape, spec.dim_order))


def scoped(parts: Iterable[Iterable[str]]) -> Iterator[str]:
    """The statements of each part, in a scope of its own if there are several."""
    blocks = list(map(list, parts))
    for block in blocks:
        yield from ("{", *(f"  {line}" for line in block), "}") if len(blocks) > 1 else block
