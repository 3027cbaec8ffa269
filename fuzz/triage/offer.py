"""Finds the narrowest contract that would settle a finding, if what it shows may be by design.

Each guess is checked by running the witness, its worst case and a sample of similar cases under it.
"""

import bisect
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from opwitness.fuzz.generation.features import features_of
from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.triage.survey import nearby
from opwitness.model import kinds
from opwitness.model.case import Case
from opwitness.model.contract import EVERY_FLOAT, Contract, Range, joined, merged
from opwitness.model.contract_inputs import confined, why_outside
from opwitness.model.dtypes import FLOAT8S, float_limits, is_float
from opwitness.model.error_size import FAR
from opwitness.model.extent import Occurrence
from opwitness.model.finding import Finding
from opwitness.model.outcome import FILL
from opwitness.model.paths import path_of
from opwitness.model.problem import Problem, Verdict
from opwitness.model.tensor import Tensor
from opwitness.oracles.checks.partial_outputs import by_place
from opwitness.oracles.numerics.sensitivity import map_floats
from opwitness.oracles.pytorch import internals
from opwitness.oracles.runner import Runner
from opwitness.system import deadline

_SAMPLE, _LARGEST_SAMPLED = 24, 500
_SCALED, _FACTORS = 4, (1e-3, 1e-6, 1e-9, 555.5)
# The sizes of error that are tried: 1e-15, 2e-15, 5e-15 and so on, up to 2%.
*_ERRORS, _PAST_THE_ERRORS = (float(f"{n}e{power}") for power in range(-15, -1) for n in (1, 2, 5))
_CODES = ("int8", "uint8", "int16")  # A wider integer that is off by one is more likely an index.
_ACCUMULATORS = ("float32", "float16", "bfloat16")
_GROWN = 16  # A worst case with so many times the witness's elements shows that errors pile up.

_Failure = tuple[Case, Problem]

_ANYTHING, _FINITE = Contract(), Contract(finite=True)


def _up_to(most: float) -> Contract:
    return Contract(ranges=(Range(EVERY_FLOAT, -most, most),))


# The widest first. Models have values up to the last, so a kernel is wrong to need less.
_LIMITS = (_ANYTHING, _FINITE, _up_to(1e15), _up_to(1e4))
_MODERATE = _up_to(16.0)


def with_offer(runner: Runner, op: Op, finding: Finding) -> Finding:
    symptom, target = finding.problem.symptom, runner.target
    is_pytorchs = not target.executor and internals.is_built_in(op.name)
    can_try = (
        finding.under_test
        and path_of(symptom) is runner.contract_path(op.spec)
        and not (is_pytorchs or finding.is_illegal or finding.reads_stray_memory)
        and not kinds.kind_of(symptom).kills_process
        and finding.rate == 1
        and runner.effort_for(finding.case, symptom.path).explains
    )
    with np.errstate(all="ignore"):
        return replace(finding, offer=_Search(runner, op, finding).offer() if can_try else None)


class _Search:
    def __init__(self, runner: Runner, op: Op, finding: Finding) -> None:
        self._runner, self._op, self._finding = runner, op, finding
        self._symptom = finding.problem.symptom
        self._cases = [finding.case, *([finding.worst.case] if finding.worst else [])]

    def offer(self) -> Contract | None:
        for guess in self._guesses_from_outcome():
            if not any(map(self._problems, self._run(guess, self._cases))):
                return guess
        for limits in _LIMITS:
            leaves_out = any(why_outside(limits, self._op.schema, case) for case in self._cases)
            if (leaves_out or limits is _ANYTHING) and (found := self._within(limits)):
                return found
        return None

    def _guesses_from_outcome(self) -> Iterator[Contract]:
        """What the kernel's outcome shows that it does by design, if it is by design."""
        outcomes, schema = self._finding.outcomes, self._op.schema
        if not ((own := outcomes.get(self._symptom.path)) and own.ok):
            return
        if own.mutated:
            labels = (own.mutated, *own.also_mutated)
            yield Contract(overwrites=tuple(dict.fromkeys(k.partition("[")[0] for k in labels)))
        count = schema.returns + len(schema.written)
        if count > 1 and schema.returned != "list":
            given = by_place(schema, own, count)
            produced = tuple(at for at, tensor in given.items() if _is_written(tensor))
            if 0 in produced and len(produced) < count and self._symptom.output not in produced:
                yield Contract(outputs=produced)

    def _within(self, limits: Contract) -> Contract | None:
        """The least that must be allowed besides, for inputs within these limits."""
        cases = self._inside(limits, self._cases)
        problems = [p for each in self._run(limits, cases) for p in self._problems(each)]
        if not problems:
            if limits is _ANYTHING:
                return None
            if not (failure := next(self._failures_in_sample(limits, limits), None)):
                return limits
            cases, problems = [failure[0]], [failure[1]]
        if not all(each.error for each in problems):
            return None
        for guess in self._guesses_at_error(limits, cases, problems):
            offer = merged([limits, guess])
            if self._settles(offer, cases) and not any(self._failures_in_sample(offer, _MODERATE)):
                return self._without_blinding_atol(offer, cases, problems[0])
        return None

    def _without_blinding_atol(
        self, offer: Contract, cases: Sequence[Case], problem: Problem
    ) -> Contract:
        """Drop an `atol` that only the sample needs, if it would pass garbage for the witness."""
        if not (problem.furthest and offer.atol > abs(problem.furthest.expected) / 2):
            return offer
        relative = replace(offer, rtol=offer.rtol or offer.atol, atol=0.0)
        return relative if self._settles(relative, cases) else offer

    def _guesses_at_error(
        self, limits: Contract, cases: Sequence[Case], problems: Sequence[Problem]
    ) -> Iterator[Contract]:
        dtype = problems[0].furthest.dtype if problems[0].furthest else ""
        if dtype in _CODES or dtype in FLOAT8S:
            yield Contract(ulps=1)  # An `atol` of 1 would blind the op's float outputs.
            return
        error = problems[0].error
        if not is_float(dtype) or (error and error.is_gross):
            return
        witness = cases[0], problems[0]
        if cases[-1].elements >= _GROWN * cases[0].elements:
            yield from _accumulators(witness, [(cases[-1], problems[-1])])
        yield from self._measured(limits, cases)
        yield from _accumulators(witness, self._failures_in_sample(limits, _MODERATE))

    def _measured(self, limits: Contract, cases: Sequence[Case]) -> Iterator[Contract]:
        """A small `rtol`, `atol` or both, with room for the errors in a sample."""

        def allowing(rtol: float, atol: float) -> Contract:
            return replace(limits, rtol=rtol, atol=atol)

        if not self._settles(most := allowing(_ERRORS[-1], _ERRORS[-1]), cases):
            return
        sample = self._inside(merged([limits, _MODERATE]), self._sample)
        # Only other magnitudes tell a relative error from an absolute one.
        sample += [_scaled(case, factor) for case in sample[:_SCALED] for factor in _FACTORS]
        verdicts = zip(sample, self._run(most, sample), strict=True)
        needy = [*cases, *(case for case, verdict in verdicts if verdict.excused)]

        def passes(rtol: float, atol: float) -> bool:
            return self._settles(allowing(rtol, atol), needy)

        size = _with_headroom(lambda each: passes(each, each))
        if passes(size, 0):
            yield Contract(rtol=size)
            return
        atol = _with_headroom(lambda each: passes(size, each))
        is_offset = FAR * atol > size and passes(0, size)
        yield Contract(atol=size) if is_offset else Contract(rtol=size, atol=atol)

    def _settles(self, offer: Contract, cases: Sequence[Case]) -> bool:
        """Whether the cases pass, and the witness not for want of a bound that could fail it."""
        for at, case in enumerate(cases):
            (verdict,) = self._run(offer, [case])
            if self._problems(verdict) or (not at and (verdict.unjudged or not verdict.compared)):
                return False
        return True

    def _failures_in_sample(self, offer: Contract, values: Contract) -> Iterator[_Failure]:
        """The similar cases, with these values, that show the defect in spite of the offer."""
        for case in self._inside(merged([offer, values]), self._sample):
            for problem in self._problems(self._run(offer, [case])[0]):
                seen = Occurrence.of(problem, features_of(self._op, case))
                if self._finding.signature.explains(seen):
                    yield case, problem

    @cached_property
    def _sample(self) -> list[Case]:
        cases = nearby(
            self._runner, self._op, self._finding.case, self._finding.signature.routes[0]
        )
        small = (case for case in cases if case.elements <= _LARGEST_SAMPLED)
        # A case that the kernel declines would show nothing.
        executor = self._runner.target.executor_of(self._op.name)
        taken = filter(executor.can_express, small) if executor else small
        return list(itertools.islice(taken, _SAMPLE))

    def _inside(self, limits: Contract, cases: Sequence[Case]) -> list[Case]:
        return [confined(limits, self._op.schema, [case])[0] for case in cases]

    def _run(self, offer: Contract, cases: Sequence[Case]) -> list[Verdict]:
        deadline.check()
        spec = self._op.spec
        spec = dataclasses.replace(spec, contract=joined(spec.contract, offer))
        verdicts = self._runner.run_all(spec, [[case] for case in cases], only=self._symptom.path)
        return [verdict for (verdict,) in verdicts]

    def _problems(self, verdict: Verdict) -> list[Problem]:
        return [each for each in verdict.problems if each.symptom.key == self._symptom.key]


def _accumulators(witness: _Failure, others: Iterable[_Failure]) -> list[Contract]:
    """Those in which a larger case errs more than the witness, and than one rounding would."""
    case, problem = witness
    errors = (p.error.share for other, p in others if p.error and other.elements > case.elements)
    most = max(errors, default=0.0)
    if not problem.error or most < 2 * problem.error.share:
        return []
    narrow = (each for each in _ACCUMULATORS if most > float_limits(each).eps / 2)
    return [Contract(accumulate=each) for each in narrow]


def _is_written(tensor: Tensor) -> bool:
    return bool(tensor.data.strip(bytes([FILL])))


def _scaled(case: Case, factor: float) -> Case:
    return case.with_calls(*(map_floats(args, lambda x, _: x * factor) for args in case.calls))


def _with_headroom(is_enough: Callable[[float], bool]) -> float:
    """The size of error after the least that is enough, which is at least twice that."""
    least = bisect.bisect(_ERRORS[:-1], False, key=is_enough)
    return (*_ERRORS, _PAST_THE_ERRORS)[least + 1]
