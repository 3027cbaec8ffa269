"""Measures which cases show a defect, on a fixed sample of cases around its witness.

The sample depends on nothing but the witness and its trigger. So a later run can draw it again,
and a case that passed then and fails now proves a regression that the trigger cannot tell apart.
"""

import hashlib
import itertools
import random
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from opwitness.fuzz.generation.derived import derived_calls
from opwitness.fuzz.generation.draw import RandomDraw
from opwitness.fuzz.generation.features import features_of
from opwitness.fuzz.generation.generate import draw_batch, within_contract
from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.shrink.edit_filter import EditFilter
from opwitness.fuzz.shrink.feature_passes import (
    default_options,
    dtype_slots,
    plain_layouts,
    retype,
    subsets,
    with_distinct_values,
)
from opwitness.fuzz.shrink.value_passes import with_other_payloads
from opwitness.fuzz.triage.reproducer import Reproducer
from opwitness.fuzz.triage.state_survey import Retyping, survey_state
from opwitness.model.case import Case, content_digest
from opwitness.model.dtypes import DTYPES, HALVES
from opwitness.model.error_size import FAR, ErrorSize, limit_for
from opwitness.model.extent import Extent, Occurrence
from opwitness.model.kinds import kind_of
from opwitness.model.problem import Problem, SymptomKey, Verdict
from opwitness.model.routes import (
    PAYLOAD_ASPECTS,
    Route,
    follows,
    needs_certain_values,
    without_aspects,
)
from opwitness.model.signature import Signature
from opwitness.model.supported import SupportedInputs
from opwitness.oracles.runner import Runner
from opwitness.system import deadline

_MOST_CASES, _ROUND = 256, 16
# A failure costs many times what a pass does, and a crash most.
_ENOUGH_FAILURES, _ENOUGH_DEATHS = 48, 16
_ENOUGH_WORK = 15_000  # In Triton's interpreter, where a call's cost is known without a clock.
_RUNS_FOR_A_DERIVATIVE = 10
_TRIES_TO_FOLLOW = 6
_OTHER_PAYLOADS = 8
_EXAMPLES_TO_RETYPE, _LARGEST_EXAMPLE = 4, 2000


class _Failure(NamedTuple):
    case: Case
    problem: Problem
    occurrence: Occurrence


def survey(
    reproducer: Reproducer, signature: Signature, others: Sequence[Signature]
) -> tuple[Extent, list[tuple[Case, Problem]]]:
    """The extent of the defect that `reproducer` has shrunk, and the failures that it causes.

    `others` are the defects that were found before it.
    """
    op, case, problem = reproducer.op, reproducer.case, reproducer.problem
    witness = Occurrence.of(problem, features_of(op, case))
    extent = Extent.of(signature.routes[0], witness)
    if reproducer.kind.needs_earlier_calls:
        slots = dtype_slots(op, case.with_calls(case.calls[-1]))
        reproducer.budget.renew(1)
        retypings = [*_alike_slots(slots), *_retypings(reproducer, slots)]
        return survey_state(reproducer, witness, retypings), []
    own: list[_Failure] = []
    if not _is_too_slow_to_sample(reproducer):
        failures, passed = _sample(
            reproducer.runner, op, case, extent.routes[0], problem.symptom.key
        )
        if needs_certain_values(signature.routes[0]):
            failures += _with_plain_values(reproducer, failures)
        own = [each for each in failures if _is_own(each.occurrence, signature, extent, others)]
        extent = replace(extent, passed=passed)
    if witness.error:
        extent = replace(extent, limit=_limit(witness, witness.error, extent, own))
    own = [each for each in own if extent.allows_error_of(each.occurrence)]
    for each in own:
        if signature.has_one_cause or extent.has_dtypes_of(each.occurrence):
            extent = extent.widened(each.occurrence)
    covered = [(each.case, each.problem) for each in own if extent.covers(each.occurrence)]
    if reproducer.effort.explains:
        extent = _with_other_dtypes(reproducer, extent, witness, [case for case, _ in covered])
    return extent, covered


def regressions(
    runner: Runner, op: Op, witness: Case, key: SymptomKey, extent: Extent
) -> list[tuple[Case, Problem]]:
    """The sample's cases that passed when the defect was surveyed, and now fail as it does."""
    digest, _, bits = extent.passed.partition(":")
    try:
        passed = bin(int(bits, 16))[3:]
    except ValueError:
        return []
    cases = list(itertools.islice(nearby(runner, op, witness, extent.routes[0]), len(passed)))
    if _digest(runner, cases) != digest:  # The generators or the processor have changed.
        return []
    cases = [case for case, bit in zip(cases, passed, strict=False) if bit == "1"]
    return [(each.case, each.problem) for each in _failures_among(runner, op, iter(cases), key)]


def _failures_in(op: Op, case: Case, verdict: Verdict, key: SymptomKey) -> list[_Failure]:
    problems = (p for p in verdict.problems if p.symptom.key == key and not p.instead)
    return [_Failure(case, p, Occurrence.of(p, features_of(op, case))) for p in problems]


def _failures_among(
    runner: Runner, op: Op, cases: Iterator[Case], key: SymptomKey
) -> list[_Failure]:
    judged = _judged(runner, op, cases, key[1])
    return [each for case, verdict in judged for each in _failures_in(op, case, verdict, key)]


def _is_too_slow_to_sample(reproducer: Reproducer) -> bool:
    return reproducer.kind.is_timeout or not reproducer.effort.samples


def _sample(
    runner: Runner, op: Op, witness: Case, route: Route, key: SymptomKey
) -> tuple[list[_Failure], str]:
    """The failures of this path and kind, and which cases passed, for `Extent.passed`."""
    failures, cases, bits, cost = [], [], "1", 0.0
    for case, verdict in _judged(runner, op, nearby(runner, op, witness, route), key[1]):
        problems = [each for each in verdict.problems if each.symptom.path == key[1]]
        cases.append(case)
        bits += "1" if verdict.was_run and not problems else "0"
        if verdict.launches:
            runs = 1 if verdict.derivative is None else _RUNS_FOR_A_DERIVATIVE
            cost += runs * verdict.launches.work / _ENOUGH_WORK
        for problem in problems:
            cost += 1 / (
                _ENOUGH_DEATHS if kind_of(problem.symptom).kills_process else _ENOUGH_FAILURES
            )
        failures += _failures_in(op, case, verdict, key)
        if cost >= 1:
            break
    runner.restart(key[1])
    return failures, f"{_digest(runner, cases)}:{int(bits, 2):x}"


def _with_plain_values(reproducer: Reproducer, failures: Sequence[_Failure]) -> list[_Failure]:
    """Those of the largest failures that remain with plain values.

    A later search tries that too, and would take them for another defect.
    """
    op, key = reproducer.op, reproducer.symptom.key
    largest = sorted((each.case for each in failures), key=lambda case: -case.elements)[:_ROUND]
    plain = (edit for case in largest for edit in _admitted(op, case, [with_distinct_values(case)]))
    return _failures_among(reproducer.runner, op, plain, key)


def _admitted(op: Op, original: Case, edits: list[Case]) -> list[Case]:
    """An op without rules may still need certain values, such as a table's."""
    return list(filter(EditFilter(op, original).allows, edits)) if op.edit_filter else edits


def _judged(
    runner: Runner, op: Op, cases: Iterator[Case], path: str
) -> Iterator[tuple[Case, Verdict]]:
    while batch := list(itertools.islice(cases, _ROUND)):
        deadline.check()
        verdicts = runner.run_all(op.spec, [[case] for case in batch], only=path)
        yield from ((case, each[0]) for case, each in zip(batch, verdicts, strict=True))


def nearby(runner: Runner, op: Op, witness: Case, route: Route) -> Iterator[Case]:
    """The witness with other values, then fresh calls. Every second one is made to be like it."""
    is_legal, executor = not op.spec.all_broken(witness), runner.target.executor
    refilled = with_other_payloads(witness.with_plan(source=None))[:_OTHER_PAYLOADS]
    refilled = _admitted(op, witness, refilled)
    for case in within_contract(op, runner.target.space, refilled) if refilled else ():
        if case.calls != witness.calls and not (is_legal and op.spec.all_broken(case)):
            yield case
    limits = executor.supported(op.name).limits if executor else ()
    anything = SupportedInputs(
        is_static=not witness.is_dynamic, is_trusting=is_legal, limits=limits
    )
    alike = replace(anything, dtypes=tuple(dict.fromkeys(dtype_slots(op, witness).values())))
    # Far tensors only where the defect needs one, so that the sample is the same on every host.
    is_far = any(tensor.spec.is_far for tensor in witness.tensors.values())
    space = replace(runner.target.space, far="often" if is_far else "never")
    for derived in derived_calls():
        space = derived.space_around(witness, space)
    structure, source = without_aspects(route, PAYLOAD_ASPECTS), random.Random(0)

    def draw(supported: SupportedInputs) -> Case:
        narrowed = replace(space, supported_by_op={op.name: supported})
        return draw_batch(RandomDraw(source, 1), op, narrowed, runner.results_of)[0]

    for _ in range((_MOST_CASES - _OTHER_PAYLOADS) // 2):
        attempts = (draw(alike) for _ in range(_TRIES_TO_FOLLOW))
        yield from itertools.islice(
            (case for case in attempts if follows(structure, features_of(op, case))), 1
        )
        yield draw(anything)


def _digest(runner: Runner, cases: Sequence[Case]) -> str:
    parts = [runner.target.environment.cpu, *map(content_digest, cases)]
    return hashlib.sha256("".join(parts).encode()).hexdigest()[:8]


def _is_own(
    occurrence: Occurrence, signature: Signature, extent: Extent, others: Sequence[Signature]
) -> bool:
    if not signature.explains(occurrence):
        return False
    return extent.covers(occurrence) or not any(each.explains(occurrence) for each in others)


def _limit(
    witness: Occurrence, error: ErrorSize, extent: Extent, own: Sequence[_Failure]
) -> ErrorSize:
    alike = (each.occurrence for each in own if extent.has_dtypes_of(each.occurrence))
    errors = [each.error for each in alike if each.error]
    is_half = any(dtype in HALVES for dtypes in witness.dtypes.values() for dtype in dtypes)
    return limit_for(error, errors, may_overflow=is_half)


def _with_other_dtypes(
    reproducer: Reproducer, extent: Extent, witness: Occurrence, examples: Sequence[Case]
) -> Extent:
    """Add each dtype in which the witness, or another failure, shows an error of like size."""
    op, cases = reproducer.op, [reproducer.case]
    if not _is_too_slow_to_sample(reproducer):
        small = [case for case in examples if case.elements <= _LARGEST_EXAMPLE]
        cases += [with_distinct_values(reproducer.case), *small[-_EXAMPLES_TO_RETYPE:]]
    slots = dtype_slots(op, reproducer.case)
    reproducer.budget.renew(1)
    for group, dtype in _retypings(reproducer, slots):
        deadline.check()
        for case in (retype(each, group, dtype) for each in cases):
            if problem := reproducer.problem_in(case):
                seen = Occurrence.of(problem, features_of(op, case))
                if (
                    extent.allows_error_of(seen)
                    and not _is_far_smaller(seen.error, witness.error)
                    and not _fails_without_trigger(reproducer, case, extent)
                ):
                    extent = replace(extent, dtypes=extent.widened(seen).dtypes)
                    break
    return extent


def _fails_without_trigger(reproducer: Reproducer, case: Case, extent: Extent) -> bool:
    """Whether the case fails without its trigger too, and so shows another defect."""
    if _is_too_slow_to_sample(reproducer):
        return False
    op = reproducer.op
    edits = itertools.chain(plain_layouts(op, case), default_options(op, case))
    routes = [without_aspects(route, ("dtype",)) for route in extent.routes]
    for edit in filter(reproducer.is_comparable, edits):
        if not any(follows(route, features_of(op, edit)) for route in routes):
            return reproducer.problem_in(edit) is not None
    return False


def _alike_slots(slots: dict[str, str]) -> Iterator[Retyping]:
    for own in dict.fromkeys(slots.values()):
        yield [slot for slot, dtype in slots.items() if dtype == own], own


def _retypings(reproducer: Reproducer, slots: dict[str, str]) -> Iterator[Retyping]:
    """The dtype changes to try: of all tensors that share a dtype, and of the fewest that can."""
    for alike, own in _alike_slots(slots):
        for dtype in (each for each in DTYPES if each != own):
            retyped = partial(retype, reproducer.case, dtype=dtype)
            groups = [each for each in subsets(alike) if reproducer.is_comparable(retyped(each))]
            fewest = [group for group in groups if len(group) == len(groups[-1])]
            chosen = dict.fromkeys(groups[:1] + fewest) if reproducer.effort.samples else groups[:1]
            yield from ((group, dtype) for group in chosen)


def _is_far_smaller(error: ErrorSize | None, witness: ErrorSize | None) -> bool:
    if error is None or witness is None or error.non_finite:
        return False
    is_same_offset = FAR * (error.absolute or 0) >= (witness.absolute or 0)
    return not is_same_offset and FAR * error.relative < witness.relative
