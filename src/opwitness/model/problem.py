"""What the checks found wrong with one case."""

import re
from typing import Any

import msgspec

from opwitness.model.case import Case, PlanSource
from opwitness.model.derivative import Derivative
from opwitness.model.devices import DeviceNote
from opwitness.model.error_size import ErrorSize
from opwitness.model.launches import Launches
from opwitness.model.outcome import SKIPPED, Outcome, SourceLine
from opwitness.model.paths import path_of
from opwitness.model.tensor import Spec

SymptomKey = tuple[str, str, str]  # An op, a path and a kind.
NULL = "null"


class Symptom(msgspec.Struct, frozen=True):
    """The part of a signature that one case shows. Shrinking holds it fixed."""

    op: str
    path: str
    kind: str
    output: int | None = None
    site: str | None = None
    rule: str | None = None
    # The one that holds `site`, where that is a file and a line. For a `.h` file, it is the caller.
    function: str | None = None
    pointer: str | None = None  # Of a memory error: `NULL`, or where the code allocated it.

    @property
    def key(self) -> "SymptomKey":
        return self.op, self.path, self.kind

    @property
    def is_in_kernel(self) -> bool:
        """Whether it is on the target's own path, and not on one of PyTorch's."""
        return not path_of(self).is_pytorch

    @property
    def stable_site(self) -> str | None:
        """Where it is, in terms that stay the same when lines move."""
        return self.function or (self.site and re.sub(r"(?<=\w):\d+\b", "", self.site))


class Assertion(msgspec.Struct, frozen=True):
    """What a repro asserts: that `aspect` of the call's result is as expected."""

    # A kind, or "alias"; for a `stateful` problem, the kind that the later call shows.
    aspect: str
    got: Any = None
    expected: Any = None  # For dtype, shape and stride: every answer that would pass.
    element: tuple[int, ...] = ()
    position: int = 0  # The element's, in logical row-major order.
    tolerance: float = 0.0
    output: int | None = None
    is_stated: bool = False  # Running the op on widened tensors would not give `expected`.
    is_traced: bool = False  # It is about fake inference with symbols.
    of_parts: bool = False  # `element` indexes a complex output's real and imaginary parts.
    derivative: Derivative | None = None  # Set if it is about a derivative of the call.
    input: int = 0  # Among the derivative's inputs: the one that `element` then indexes.


class WrongElement(msgspec.Struct, frozen=True):
    name: str  # As in "output 0 at [3]".
    dtype: str
    got: float | int
    expected: float | int


class Problem(msgspec.Struct, frozen=True):
    symptom: Symptom
    detail: str
    assertion: Assertion
    call: int = 0
    plan: PlanSource | None = None  # Set if only this source's plan shows the problem.
    planned: tuple[Spec, ...] = ()  # The outputs that the kernel was handed.
    # In a case of separate instances: the outputs of each earlier call.
    planned_before: tuple[tuple[Spec, ...], ...] = ()
    log: str = ""
    lines: tuple[SourceLine, ...] = ()  # Those of the site and the log that a report may quote.
    instead: Case | None = None  # Set if it was a variant of the case that failed.
    scale: int = 0  # For a derived call: by how much it had grown the case's tensors.
    error: ErrorSize | None = None  # For a wrong value that a reference predicts.
    result_dtype: str | None = None  # Of eager's first output.
    is_result_empty: bool = False  # By eager's first output, or by fake's where eager gave none.
    furthest: WrongElement | None = None  # The element that errs most.
    is_deliberate: bool = False  # The code aborted on a check of its own.
    is_pytorchs: bool = False  # It shows on the code under test, but the fault is in PyTorch.
    launches: Launches | None = None  # As in an `Outcome`.


class Verdict(msgspec.Struct, gc=False):
    """The result of checking one case."""

    rule: str | None = None  # The rule that it breaks, if it is illegal.
    compared: bool = False  # It is legal, and its outputs were judged.
    unjudged: str | None = None  # Why no wrong value could have been caught all the same.
    rule_checked: bool = False  # It is illegal, and the code under test had to refuse it.
    is_outside_contract: bool = False  # It breaks a rule that need not be enforced.
    unsupported: bool = False
    is_spared: bool = False  # Not judged, since another payload of its structure was wrong.
    fake_accepts_invalid: bool = False
    problems: tuple[Problem, ...] = ()
    trace: bytes = b""
    planned: tuple[Spec, ...] = ()  # The outputs that a kernel was first handed.
    answer: Outcome = SKIPPED  # Eager's, to the first call.
    excluded: str | None = None  # Why the kernel's contract leaves it out. It was not run.
    # For each key of the contract that it needed: the largest share of the allowance it took.
    excused: dict[str, float] | None = None
    derivative: str | None = None  # If one was asked for: why it was not judged, or else empty.
    launches: Launches | None = None  # Of the code under test, as in an `Outcome`.
    device: DeviceNote | None = None  # Likewise.

    @property
    def was_run(self) -> bool:
        """Whether the code under test gave an answer, or a refusal, that could be checked."""
        return self.compared or self.rule_checked

    @property
    def has_kernel_problem(self) -> bool:
        return any(each.symptom.is_in_kernel for each in self.problems)

    def conclusion(self) -> tuple[str, str]:
        """For a case that did not fail: passed, unsupported or not-judged, with the reason."""
        if self.unsupported:
            return "unsupported", self.why_unjudged
        if not self.was_run:
            return "not-judged", self.why_unjudged
        if self.is_outside_contract:
            return "not-judged", f"it breaks `{self.rule}`, and so may be refused or answered"
        if self.rule:
            return "passed", f"it breaks `{self.rule}`, and was refused"
        if self.unjudged:
            return "not-judged", f"no wrong value could have been caught: {self.unjudged}"
        if self.derivative:
            return "not-judged", f"its outputs are right, but {self.derivative}"
        if self.derivative is not None:
            return "passed", "its outputs and its derivatives are right"
        right = f"its outputs are {'within its contract' if self.excused else 'right'}"
        if self.device and self.device.fallbacks:
            return "passed", f"{right}, but by a fallback: {'; '.join(self.device.fallbacks)}"
        return "passed", right

    @property
    def why_unjudged(self) -> str:
        if self.excluded:
            return f"it is outside the kernel's contract: {self.excluded}"
        if self.launches and self.launches.obstacle:
            return f"Triton's interpreter cannot run {self.launches.obstacle}"
        if self.answer.status in ("unsupported", "rejected") and self.answer.message:
            return f"eager gives no answer ({self.answer.message})"
        if self.device and self.device.why_unsupported:
            return self.device.why_unsupported
        return "the target does not support it" if self.unsupported else "eager gives no answer"
