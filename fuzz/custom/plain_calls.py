"""A few small, ordinary calls to an op, to start a new project with."""

import random
from typing import NamedTuple

from opwitness.errors import OpwitnessError
from opwitness.fuzz.draw import RandomDraw
from opwitness.fuzz.features import count_unusual, features_of
from opwitness.fuzz.generate import draw_batch
from opwitness.fuzz.op import Op
from opwitness.model.case import Case, has_alias, tensors_in
from opwitness.model.domain import Domain
from opwitness.model.dtypes import DTYPES, is_float
from opwitness.model.scope import Scope
from opwitness.model.tensor import Spec
from opwitness.oracles.examiner import Examiner

_DRAWS, _WANTED = 400, 3


class PlainCall(NamedTuple):
    case: Case
    outputs: tuple[Spec, ...]


def plain_calls(examiner: Examiner, op: Op) -> list[PlainCall]:
    """The plainest first. They all have the same dtypes."""
    domain = Domain(layouts=("contiguous",), is_static=True, is_trusting=True)
    scope, source = Scope(domains={op.name: domain}), random.Random(0)
    drawn = [
        draw_batch(RandomDraw(source, 1), op, scope, examiner.results_of)[0] for _ in range(_DRAWS)
    ]

    def dtypes(case: Case) -> list[tuple[str, str]]:
        args = case.calls[0]
        named = [(k, value) for k, value in args.items() if type(value) is str and value in DTYPES]
        return [*((label, tensor.dtype) for label, tensor in tensors_in(args)), *named]

    def oddness(case: Case) -> tuple[object, ...]:
        features = features_of(op, case)
        has_floats = any(is_float(dtype) for _, dtype in dtypes(case))
        rare = sum(dtype not in ("float32", "int64", "bool") for _, dtype in dtypes(case))
        mixed = len({dtype for _, dtype in dtypes(case)})
        return rare, not has_floats, mixed, count_unusual(features), abs(case.elements - 8)

    calls: list[PlainCall] = []
    for case in sorted(drawn, key=oddness):
        is_alike = not calls or (case != calls[-1].case and dtypes(case) == dtypes(calls[0].case))
        if is_alike and not (op.semantics.all_broken(case) or has_alias(case.calls[0])):
            outputs = examiner.results_of(op.semantics, case.calls[0])
            calls += [PlainCall(case, outputs)] * bool(outputs)
        if len(calls) == _WANTED:
            break
    if not calls:
        raise OpwitnessError(f"eager accepted no call to {op.name} that was drawn from its schema")
    return calls
