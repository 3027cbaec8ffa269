"""Judges the outcomes of one call: legality, then dtype, shape and strides, then values."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce

import numpy as np
from msgspec.structs import replace

from opwitness.model.case import Args, Case, tensors_in, without_aliases
from opwitness.model.dtypes import Array
from opwitness.model.error_size import ErrorSize
from opwitness.model.limits import MAX_ELEMENTS
from opwitness.model.outcome import FILL, OTHER_FILL, OUT_OF_MEMORY, PAST_LIMITS, SKIPPED, Outcome
from opwitness.model.problem import Assertion, Problem, Symptom
from opwitness.model.tensor import Tensor, dense_strides
from opwitness.oracles.checks import layouts, metadata
from opwitness.oracles.checks.unwritten import holds_only, may_hold_fill
from opwitness.oracles.numerics.reference import Reference
from opwitness.oracles.numerics.reference_calls import contiguous, widened
from opwitness.oracles.numerics.tolerances import Mismatch, Unspecified, Within
from opwitness.oracles.op_spec import OpSpec, Rule

Rerun = Callable[[], Outcome]

_EAGER_ACCEPTS = Rule("eager-accepts-it", lambda _: True, enforced=False)


class Judge:
    """One call of a case, with what eager and fake made of it."""

    def __init__(
        self,
        op_spec: OpSpec,
        call: int,
        args: Args,
        rule: Rule | None,
        run_eager: Callable[[Args], Outcome],
        run_itself: Callable[[int, Args], Outcome],
    ) -> None:
        """`run_eager` runs the op's authority, and `run_itself` the op, given a fill byte."""
        self._op_spec = op_spec
        self._run_eager, self._run_itself = run_eager, run_itself
        self._call = call
        self._arbiter: Reference | None = None
        self.args = args
        self.rule = rule
        self.eager = self.fake = SKIPPED
        self._misshapen: list[Problem] = []
        self.delivered = SKIPPED  # For a variant: what its destinations should be afterwards.
        # For a kernel that flushes subnormals: the elements of each output that this can change.
        self.flushed: Sequence[Array] = ()

    @property
    def arbiter(self) -> Reference:
        if self._arbiter is None:
            self._arbiter = Reference(
                self._op_spec.reference_rules, self.args, self.eager, self._run_eager
            )
        return self._arbiter

    @property
    def has_consulted_float64(self) -> bool:
        return self._arbiter is not None and self._arbiter.consulted

    def hear_eager(self, outcome: Outcome) -> None:
        """A result of the wrong shape is eager's defect, and no reference for the other paths."""
        self.eager = PAST_LIMITS if outcome.died and self._is_too_large(outcome) else outcome
        if self._op_spec.eager_decides and outcome.status == "rejected":
            self.rule = self.rule or _EAGER_ACCEPTS
        if self._op_spec.shape and outcome.ok and not self.rule:
            got, right = outcome.outputs[0].shape, self._op_spec.shape(self.args)
            if got != right:
                check = Assertion("shape", list(got), [list(right)], is_stated=True)
                detail = f"output 0 has shape {check.got}; expected {check.expected[0]}"
                self._misshapen, self.eager = [self._problem("eager", check, detail, 0)], SKIPPED

    def _is_too_large(self, death: Outcome) -> bool:
        shapes = self.fake.least or [spec.shape for spec in self.fake.specs]
        is_large = any(math.prod(shape) > MAX_ELEMENTS for shape in shapes)
        return death.site == OUT_OF_MEMORY.site or (death.status == "hang" and is_large)

    def _conduct(self, path: str, outcome: Outcome) -> Iterator[Problem]:
        """What is wrong whatever the reference says."""
        if outcome.died:
            yield self._located(path, Assertion(outcome.status), outcome.message, outcome)
        elif outcome.mutated:
            check = Assertion("mutates-input", outcome.mutated)
            yield self._problem(path, check, f"changed its input `{outcome.mutated}`")

    def _legality(self, path: str, outcome: Outcome) -> Iterator[Problem]:
        if self.rule:
            if outcome.ok and self.rule.enforced:
                detail = f"accepted a call that breaks the rule `{self.rule.name}`"
                yield self._problem(path, Assertion("accepts-invalid"), detail, rule=self.rule.name)
        elif outcome.status == "rejected" and self._is_answered_elsewhere(path):
            detail = f"refused a legal call: {outcome.message}"
            yield self._located(path, Assertion("rejects-valid"), detail, outcome)

    def _located(self, path: str, check: Assertion, detail: str, outcome: Outcome) -> Problem:
        problem = self._problem(path, check, detail)
        symptom = replace(problem.symptom, site=outcome.site, function=outcome.function)
        return replace(problem, symptom=symptom, log=outcome.log)

    def _is_answered_elsewhere(self, path: str) -> bool:
        if path == "eager":
            return self.arbiter.wide.ok
        return self.eager.ok or (path == "kernel" and self.eager.died)

    def fake_problems(self) -> Iterator[Problem]:
        for problem in self._fake_problems():
            is_traced = self.fake.least is not None
            yield replace(problem, assertion=replace(problem.assertion, is_traced=is_traced))

    def _fake_problems(self) -> Iterator[Problem]:
        yield from self._conduct("fake", self.fake)
        if self.rule:
            yield from self._fake_outside_rules(self.rule)
            return
        yield from self._legality("fake", self.fake)
        if self.fake.ok and self.eager.ok:
            fake = metadata.within_bounds(self.fake, self.eager)
            problems = list(self._metadata("fake", fake.outputs, self._references(), False))
            if problems and self._against_authority():
                return  # It is eager that has the metadata wrong.
            yield from problems
            if not problems and (found := metadata.other_view(fake, self.eager)):
                yield self._problem("fake", *found, found[0].output, site="aliasing")

    def _fake_outside_rules(self, rule: Rule) -> Iterator[Problem]:
        """A program that runs must export, whatever we think of its calls."""
        if not self.eager.ok or rule.is_declared:
            return
        if self.fake.status == "rejected":
            detail = f"refused a call that eager answers: {self.fake.message}"
            yield _breaking(rule, self._problem("fake", Assertion("rejects-valid"), detail))
        elif self.fake.ok:
            fake = metadata.within_bounds(self.fake, self.eager)
            for problem in self._metadata("fake", fake.outputs, [self.eager], False):
                if problem.symptom.kind == "shape":
                    yield _breaking(rule, problem)
                elif problem.symptom.kind == "dtype":
                    yield problem  # Most often as on legal calls, and then one defect with those.

    def fake_cannot_hold_result(self) -> bool:
        """Whether fake has the first output's shape wrong, so that no kernel could use its plan."""
        if not (self.eager.outputs and self.fake.outputs) or self.rule:
            return False
        return (
            metadata.within_bounds(self.fake, self.eager).outputs[0].shape
            != self.eager.outputs[0].shape
        )

    def is_eager_plainly_sound(self) -> bool:
        """A quick test that spares most calls `eager_problems`."""
        eager = self.eager
        is_usual = eager.ok and not (self.rule or eager.mutated or self.delivered.ok)
        return is_usual and not any(map(may_hold_fill, eager.outputs))

    def is_plainly_right(self, outcome: Outcome) -> bool:
        """Likewise for `kernel_problems`."""
        is_usual = outcome.ok and self.eager.ok and not (self.rule or outcome.mutated)
        return is_usual and outcome.outputs == self.eager.outputs

    def eager_problems(self, rerun: Rerun) -> Iterator[Problem]:
        yield from self._misshapen
        yield from self._conduct("eager", self.eager)
        yield from self._legality("eager", self.eager)
        if self.eager.ok and not self.rule:
            yield from self._unwritten("eager", self.eager.outputs, rerun)
            if self.delivered.ok:
                yield from self._metadata("eager", self.eager.outputs, [self.delivered], False)

    def arbiter_problems(self, *, insist: bool, repack: bool) -> Iterator[Problem]:
        """What float64 shows about eager. Unless we `insist`, only if it was run anyway.

        With `repack`, the same values are tried in contiguous tensors too.
        """
        if not self.eager.ok or not (insist or self.has_consulted_float64):
            return
        if self.rule:
            if repack and not self.rule.is_declared:
                forms = layouts.strided_forms(self._op_spec, self.args)
                found = (each for form in forms for each in self._against_contiguous(form))
                yield from (_breaking(self.rule, each) for each in itertools.islice(found, 1))
            return
        if self._op_spec.reference_op is not self._op_spec:
            yield from filter(None, [self._against_authority() or self._eager_value()])
            return
        if self.arbiter.wide.died:
            yield from self._about(
                self.arbiter.wide_args, self._conduct("eager", self.arbiter.wide)
            )
        if problem := self._against_authority() or self._eager_value():
            yield problem
        elif repack and (plain := contiguous(self.args)) != self.args:
            # Eager may be right on these strides only because they keep it off its fast path.
            other = Judge(self._op_spec, 0, plain, None, self.arbiter.run, self._run_itself)
            eager = other.eager = self.arbiter.run(plain)
            if eager.ok and eager.outputs != self.eager.outputs and (wrong := other._eager_value()):
                yield from self._about(plain, [wrong])

    def _against_contiguous(self, args: Args) -> Iterator[Problem]:
        run, op_spec = partial(self._run_itself, FILL), layouts.against_itself(self._op_spec)
        other = Judge(op_spec, self._call, args, None, run, self._run_itself)
        other.eager = self.eager if args is self.args else run(args)
        if not (other.eager.ok and (problem := other._eager_value())):
            return
        # Such a call may read memory that is not its own, which is no answer of either layout's.
        answers = (args, other.eager), (other.arbiter.wide_args, other.arbiter.wide)
        if all(self._run_itself(OTHER_FILL, call) == answer for call, answer in answers):
            yield from [problem] if args is self.args else self._about(args, [problem])

    def _against_authority(self) -> Problem | None:
        """Outside ATen, eager's shapes and dtypes are judged too. A stand-in may use float64."""
        if not (self._op_spec.judged_by or self._op_spec.eager_decides) or not self.arbiter.wide.ok:
            return None
        pairs = zip(self.eager.outputs, self.arbiter.wide.outputs, strict=False)
        for output, (got, right) in enumerate(pairs):
            if got.shape != right.shape:
                check = Assertion("shape", list(got.shape), [list(right.shape)], is_stated=True)
            elif right.dtype not in (got.dtype, "float64"):
                check = Assertion("dtype", got.dtype, [right.dtype], is_stated=True)
            else:
                continue
            name = self._op_spec.schema.output_name(output)
            detail = f"{name} has {check.aspect} {check.got}; expected {check.expected[0]}"
            return self._problem("eager", check, detail, output)
        return None

    def _eager_value(self) -> Problem | None:
        problems = []
        for output, tensor in enumerate(self.eager.outputs):
            if mismatch := self.arbiter.check_eager(output):
                source = "expected" if self._is_stated(output) else "contiguous float64 gives"
                problems.append(self._value("eager", output, tensor, mismatch, source))
        return _first_with_worst_error(problems)

    def _about(self, variant: Args, problems: Iterable[Problem]) -> Iterator[Problem]:
        case = Case(self._op_spec.schema.op, (variant,))
        return (replace(problem, call=0, instead=case) for problem in problems)

    def is_in_doubt(self, outcome: Outcome) -> bool:
        """Whether judging the outcome will take the float64 run."""
        return not self.rule and any(
            not self.arbiter.is_settled(outcome.outputs[output], output)
            for output in self._differing(outcome)
        )

    def _differing(self, outcome: Outcome) -> list[int]:
        """The outputs whose values can be compared with eager's, and are not the same bytes."""
        mine, eager, fake = outcome.outputs, self.eager.outputs, self.fake.outputs
        if len(mine) != len(eager):
            return []
        fake = fake if len(fake) == len(eager) else eager
        return [
            output
            for output, got in enumerate(mine)
            if got != eager[output] and got.dtype in (eager[output].dtype, fake[output].dtype)
        ]

    def decomposition_problems(self, outcome: Outcome, rerun: Rerun) -> Iterator[Problem]:
        path = "decomposition"
        yield from self._conduct(path, outcome)
        if not (self.rule and self.eager.ok):  # What eager lets through is eager's defect.
            yield from self._legality(path, outcome)
        if outcome.ok and self.eager.ok and not self.rule:
            # Fake is often the decomposition itself, so it is no second opinion.
            yield from self._metadata(path, outcome.outputs, self._references(), False)
            dtypes = [[each.dtype for each in side.outputs] for side in (outcome, self.eager)]
            if dtypes[0] == dtypes[1]:
                yield from self._contents(path, outcome, rerun)

    def kernel_problems(
        self, outcome: Outcome, rerun: Rerun, *, resized: bool
    ) -> Iterator[Problem]:
        if self.rule and outcome.failed_a_check:
            return
        yield from self._conduct("kernel", outcome)
        yield from self._legality("kernel", outcome)
        if not outcome.ok or self.rule or (self.eager.ok and outcome.outputs == self.eager.outputs):
            return
        if self.eager.ok:  # Fake alone may be the one that is wrong.
            fakes = [metadata.within_bounds(self.fake, self.eager)] if self.fake.ok else []
            references = [*self._references(), *fakes]
            yield from self._metadata("kernel", outcome.outputs, references, resized)
        yield from self._contents("kernel", outcome, rerun)

    def content_problems(self, path: str, outcome: Outcome, rerun: Rerun) -> Iterator[Problem]:
        """For a legal call whose metadata has been judged elsewhere."""
        yield from self._conduct(path, outcome)
        yield from self._contents(path, outcome, rerun)

    def _references(self) -> list[Outcome]:
        return [self.eager, self.delivered] if self.delivered.ok else [self.eager]

    def _contents(self, path: str, outcome: Outcome, rerun: Rerun) -> Iterator[Problem]:
        outputs = outcome.outputs
        unwritten = next(self._unwritten(path, outputs, rerun), None)
        if unwritten:
            yield unwritten
        problems = []
        for output in self._differing(outcome):
            if unwritten and output >= (unwritten.assertion.output or 0):
                break
            flushed = self.flushed[output] if self.flushed and path == "kernel" else None
            if mismatch := self.arbiter.check(outputs, output, flushed):
                problems.append(self._value(path, output, outputs[output], mismatch, "expected"))
        yield from filter(None, [_first_with_worst_error(problems)])

    def _metadata(
        self, path: str, outputs: Sequence[Tensor], references: Sequence[Outcome], resized: bool
    ) -> Iterator[Problem]:
        """At most one problem of each kind. An output may follow any one of the references."""
        count = len(references[0].outputs)
        if len(outputs) != count:
            detail = f"returned {len(outputs)} tensors; eager returns {count}"
            yield self._problem(path, Assertion("shape", len(outputs), count), detail)
            return
        references = [reference for reference in references if len(reference.outputs) == count]
        source = "expected" if path == "eager" else "eager gives"
        seen = set()
        for output, tensor in enumerate(outputs):
            allowed = [ref.outputs[output].spec for ref in references]
            if tensor.spec in allowed:
                continue
            for check in metadata.differences(tensor.spec, allowed):
                if check.aspect not in seen and not self._may_vary(path, check, output, resized):
                    seen.add(check.aspect)
                    name = self._op_spec.schema.output_name(output)
                    aspect = "strides" if check.aspect == "stride" else check.aspect
                    detail = f"{name} has {aspect} {check.got}; {source} {check.expected[0]}"
                    yield self._problem(path, check, detail, output)

    def _may_vary(self, path: str, check: Assertion, output: int, resized: bool) -> bool:
        if check.aspect == "shape":  # An output planned for other sizes may be kept.
            return resized and [0] in check.expected and self.arbiter.tolerance(output).omissible
        if check.aspect != "stride":
            return False
        if self._was_resized(output):
            return True
        is_asked_for = self.args.get("memory_format") not in (None, "preserve_format")
        if path == "fake" or self.delivered.ok or (is_asked_for and not resized):
            return False
        # Compilers trust fake's strides. Others need not pass an input's layout on as eager does.
        is_contiguous = tuple(check.got) == dense_strides(self.eager.outputs[output].shape)
        inherits = any(not tensor.spec.is_plain for _, tensor in tensors_in(self.args))
        return path == "decomposition" or resized or is_contiguous or inherits

    def _was_resized(self, output: int) -> bool:
        """Nothing says which strides an `out` gets then."""
        schema = self._op_spec.schema
        if output >= len(schema.outs):
            return False
        given = without_aliases(self.args)[schema.outs[output]]
        return bool(given.shape != self.eager.outputs[output].shape)

    def _unwritten(self, path: str, outputs: Sequence[Tensor], rerun: Rerun) -> Iterator[Problem]:
        schema = self._op_spec.schema
        for output, whole in enumerate(outputs):
            if not may_hold_fill(whole):
                continue
            if not (schema.is_returned(output) or output < len(schema.outs)):
                return
            tensor, tolerance = whole.parts, self.arbiter.tolerance(output)
            if isinstance(tolerance, Unspecified) and not tolerance.must_be_written:
                continue
            untouched = holds_only(tensor, FILL)
            if not untouched.any():
                continue
            again = rerun().outputs
            if output >= len(again) or again[output].spec != whole.spec:
                continue
            untouched &= holds_only(again[output].parts, OTHER_FILL)
            if untouched.any():
                position = int(untouched.argmax())
                element = _element(position, tensor)
                detail = f"never wrote {self._name(output, element)}"
                if (more := int(untouched.sum()) - 1) > 0:
                    detail += f" and {more} more"
                check = Assertion(
                    "unwritten", FILL, None, element, position, of_parts=tensor is not whole
                )
                yield self._problem(path, check, detail, output)
                return

    def _value(self, path: str, output: int, got: Tensor, wrong: Mismatch, source: str) -> Problem:
        element = _element(wrong.position, got.parts)
        detail = f"{self._name(output, element)} is {wrong.got}; {source} {wrong.expected}"
        if isinstance(self.arbiter.tolerance(output), Within) and wrong.tolerance:
            detail += f" give or take {wrong.tolerance}"
        check = Assertion(
            "value", wrong.got, wrong.expected, element, wrong.position, wrong.tolerance
        )
        check = replace(check, is_stated=self._is_stated(output), of_parts=got.parts is not got)
        return replace(self._problem(path, check, detail, output), error=wrong.error)

    def _is_stated(self, output: int) -> bool:
        if self._op_spec.eager_decides:
            return True
        if self._op_spec.reference_op is not self._op_spec or isinstance(
            self.arbiter.tolerance(output), Within
        ):
            return True
        wide = self.arbiter.wide_args
        has_same_options = all(wide[k] == v for k, v in self.args.items() if isinstance(v, str))
        return wide != widened(self.args) or not has_same_options or not self.arbiter.wide.ok

    def _name(self, output: int, element: tuple[int, ...]) -> str:
        name = self._op_spec.schema.output_name(output)
        return f"{name} at {list(element)}" if element else name

    def _problem(
        self,
        path: str,
        check: Assertion,
        detail: str,
        output: int | None = None,
        site: str | None = None,
        rule: str | None = None,
    ) -> Problem:
        schema = self._op_spec.schema
        kind = "stride" if check.aspect == "alias" else check.aspect
        # A tensor in a list counts the same wherever it stands.
        place = output and output * (schema.returned != "list")
        symptom = Symptom(schema.op, path, kind, place, site, rule)
        dtype = self.eager.outputs[0].dtype if self.eager.outputs else None
        check = replace(check, output=output)
        return Problem(symptom, detail, check, self._call, result_dtype=dtype)


def _breaking(rule: Rule, problem: Problem) -> Problem:
    """The rule is part of the symptom, so that this never stands for a defect on a legal call."""
    detail = f"{problem.detail} (the call breaks the rule `{rule.name}`)"
    return replace(problem, symptom=replace(problem.symptom, rule=rule.name), detail=detail)


def _first_with_worst_error(problems: Sequence[Problem]) -> Problem | None:
    """One problem for a call, so that a slight error in one output hides no garbage in another."""
    errors = [each.error for each in problems if each.error]
    if not errors:
        return next(iter(problems), None)
    return replace(problems[0], error=reduce(ErrorSize.joined, errors))


def _element(position: int, tensor: Tensor) -> tuple[int, ...]:
    return tuple(int(index) for index in np.unravel_index(position, tensor.shape))
