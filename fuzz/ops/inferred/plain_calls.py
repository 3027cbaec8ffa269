"""A few small, ordinary calls to an op, to start a new project with."""

import itertools
import random
from typing import NamedTuple

from opwitness.errors import OpwitnessError
from opwitness.fuzz.generation.draw import RandomDraw
from opwitness.fuzz.generation.features import count_unusual, features_of
from opwitness.fuzz.generation.generate import draw_batch, draw_legal_call
from opwitness.fuzz.generation.op import Op
from opwitness.model.case import Case, content_digest, has_alias, tensors_in
from opwitness.model.dtypes import DTYPES, is_float
from opwitness.model.search_space import SearchSpace
from opwitness.model.supported import SupportedInputs
from opwitness.model.tensor import Spec
from opwitness.oracles.runner import Runner

_DRAWS, _WANTED = 400, 3
_MOST_TRIED = 12


class PlainCall(NamedTuple):
    case: Case
    outputs: tuple[Spec, ...]


def passing_calls(runner: Runner, op: Op) -> list[Case]:
    """A few small, legal calls that the target passes. It may pass none."""
    source, space = random.Random(0), runner.target.space
    drawn = (
        draw_legal_call(RandomDraw(source, 1), op, space, runner.results_of) for _ in range(_DRAWS)
    )
    cases = {content_digest(case): case for case in drawn if case and not case.is_vast}

    def oddness(case: Case) -> tuple[int, int]:
        return count_unusual(features_of(op, case)), abs(case.elements - 8)

    def passes(case: Case) -> bool:
        (verdict,) = runner.run(op.spec, [case])
        return verdict.compared and not verdict.problems

    plainest = sorted(cases.values(), key=oddness)[:_MOST_TRIED]
    return list(itertools.islice(filter(passes, plainest), _WANTED))


def plain_calls(runner: Runner, op: Op) -> list[PlainCall]:
    """A few calls that eager accepts, the plainest first. They all have the same dtypes."""
    supported = SupportedInputs(layouts=("contiguous",), is_static=True, is_trusting=True)
    space, source = SearchSpace(supported_by_op={op.name: supported}), random.Random(0)
    drawn = [
        draw_batch(RandomDraw(source, 1), op, space, runner.results_of)[0] for _ in range(_DRAWS)
    ]

    def dtypes(case: Case) -> list[tuple[str, str]]:
        args = case.first_call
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
        if is_alike and not (op.spec.all_broken(case) or has_alias(case.first_call)):
            outputs = runner.results_of(op.spec, case.first_call)
            if outputs:
                calls.append(PlainCall(case, outputs))
        if len(calls) == _WANTED:
            break
    if not calls:
        raise OpwitnessError(f"eager accepted no call to {op.name} that was drawn from its schema")
    return calls
