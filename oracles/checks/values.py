"""Checks on the values of outputs."""

from collections.abc import Iterator
from functools import reduce

from msgspec.structs import replace

from opwitness.model import kinds
from opwitness.model.error_size import ErrorSize
from opwitness.model.outcome import Outcome
from opwitness.model.problem import Assertion, Problem, WrongElement
from opwitness.oracles.checks import conduct, metadata
from opwitness.oracles.checks.unjudged import ROUNDING_DECIDES
from opwitness.oracles.numerics.reference_calls import contiguous
from opwitness.oracles.numerics.tolerances import Mismatch, Reconstructs, Within
from opwitness.oracles.observation import Call, Observation, Skip, shown_by


def matches_eager(seen: Observation) -> Iterator[Problem]:
    """Check that a path's values are eager's, or else within tolerance of the reference."""
    if not seen.has_contents:
        return
    call, problems = seen.call, []
    unwritten = [p for p in seen.problems if kinds.kind_of(p.symptom) is kinds.UNWRITTEN]
    for output in _differing(call, seen.outcome):
        if any(output >= (each.assertion.output or 0) for each in unwritten):
            break
        flushed = call.flushed[output] if call.flushed else None
        if mismatch := call.reference.check(seen.outcome.outputs, output, flushed, seen.allowance):
            problems.append(_problem(seen, output, mismatch, "expected"))
    yield from _first_with_worst_error(problems)


def needs_reference(call: Call, outcome: Outcome) -> bool:
    """Whether `matches_eager` will run the reference, so that it can be run in a batch."""
    return not call.rule and any(
        not call.reference.is_settled(outcome.outputs[output], output)
        for output in _differing(call, outcome)
    )


def matches_reference(seen: Observation) -> Iterator[Problem | Skip]:
    """Check eager's own values, against float64 or the op that defines them."""
    if not seen.is_answer:
        return
    call, reference = seen.call, seen.call.reference
    is_own_reference = not reference.rules.is_another_op
    if is_own_reference and reference.wide.died:
        wide = Observation(call, seen.path, reference.wide, seen.rerun)
        yield from (shown_by(reference.wide_args, each) for each in conduct.survives(wide))
    misfit = metadata.against_reference(seen)
    is_misfit = misfit and seen.judges(misfit.assertion.output or 0)
    if problems := [misfit] if misfit and is_misfit else eager_values(seen):
        is_a_tie = reference.is_decided_by_rounding(problems[0].assertion.output or 0)
        yield from [Skip(ROUNDING_DECIDES)] if is_a_tie else problems
    elif is_own_reference and seen.tries_layouts and (plain := contiguous(call.args)) != call.args:
        # Eager may be right on these strides only because they keep it off its fast path.
        other = Call(call.op, 0, plain, None, lambda _, args, __: reference.runs.run(args))
        other.contract_path, other.allowance = call.contract_path, call.allowance
        other.eager = reference.runs.run(plain)
        if other.eager.ok and other.eager.outputs != call.eager.outputs:
            yield from (shown_by(plain, each) for each in eager_values(other.on_eager()))


def eager_values(seen: Observation) -> list[Problem]:
    reference, problems = seen.call.reference, []
    for output in filter(seen.judges, range(len(seen.outcome.outputs))):
        if mismatch := reference.check_eager(output, seen.allowance):
            source = "expected" if reference.must_be_stated(output) else "contiguous float64 gives"
            problems.append(_problem(seen, output, mismatch, source))
    return _first_with_worst_error(problems)


def _differing(call: Call, outcome: Outcome) -> list[int]:
    """The outputs whose values can be compared with eager's, and are not the same bytes."""
    mine, eager, fake = outcome.outputs, call.eager.outputs, call.fake.outputs
    if len(mine) != len(eager):
        return []
    fake = fake if len(fake) == len(eager) else eager
    return [
        output
        for output, got in enumerate(mine)
        if got != eager[output] and got.dtype in (eager[output].dtype, fake[output].dtype)
    ]


def _problem(seen: Observation, output: int, wrong: Mismatch, source: str) -> Problem:
    got, reference = seen.outcome.outputs[output], seen.call.reference
    if isinstance(tolerance := reference.tolerance(output), Reconstructs):
        detail = f"the factors miss the matrix by {wrong.got:.3g} of its largest element"
        residual = [tolerance.name, *tolerance.options]
        assertion = Assertion("reconstruction", wrong.got, residual, tolerance=wrong.tolerance)
        return seen.problem(kinds.VALUE, detail, replace(assertion, output=output, is_stated=True))
    element = got.parts.element_at(wrong.position)
    detail = f"{seen.name_element(output, element)} is {wrong.got}; {source} {wrong.expected}"
    if isinstance(reference.tolerance(output), Within) and wrong.tolerance:
        detail += f" give or take {wrong.tolerance}"
    found = wrong.got, wrong.expected, element, wrong.position, wrong.tolerance, output
    is_stated, of_parts = reference.must_be_stated(output), got.parts is not got
    assertion = Assertion(kinds.VALUE.name, *found, is_stated=is_stated, of_parts=of_parts)
    position, *values = wrong.furthest or (wrong.position, wrong.got, wrong.expected)
    name = seen.name_element(output, got.parts.element_at(position))
    furthest = WrongElement(name, got.parts.dtype, *values)
    problem = seen.problem(kinds.VALUE, detail, assertion)
    return replace(problem, error=wrong.error, furthest=furthest)


def _first_with_worst_error(problems: list[Problem]) -> list[Problem]:
    """One problem for a call, so that a slight error in one output hides no garbage in another."""
    errors = [each.error for each in problems if each.error]
    if not errors:
        return problems[:1]
    worst = max(problems, key=lambda each: each.error.share if each.error else 0)
    return [replace(problems[0], error=reduce(ErrorSize.joined, errors), furthest=worst.furthest)]
