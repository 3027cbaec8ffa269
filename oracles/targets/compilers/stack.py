"""What differs from one lowering stack to the next, and how to read their failures."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from opwitness.model.case import Case, Lowering
from opwitness.model.outcome import Outcome, Status
from opwitness.oracles.numerics.default_tolerances import PYTORCH, DefaultTolerance

_PARTICULARS = re.compile(
    r"\"[^\"]*\":\d+:\d+: |<[^ ]*>|%\w+|/[\w/.-]+/|\b(0x)?\d[\w.]*|[(\[].*?[)\]]"
    r"|\b([su]?i|b?f)\d+\b"  # MLIR's element types.
)
_OF_ONE_RUN = re.compile(
    r"^\S+: (?=\S+:\d+: .*Assertion)"  # The name that the interpreter was started by.
    r"|\b[EWIF]\d{4} [\d:.]+"  # A log line's date and time.
    r"|\S*(torchinductor_|/tmp\w{8}\b)[^\s:]*"  # Generated files.
    r"|\b(?=[a-z]*\d)[a-z\d]{16,}\b"  # Hashes.
    r"|\b(tmp|buf|arg|ks|[su]|(in|out)_ptr)\d\w*"  # Generated names.
)
_LONGEST_MESSAGE, _LONGEST_SITE = 400, 110


@dataclass(frozen=True)
class Failure:
    stage: str
    error: str  # The exception's type and text; empty if the process died.
    printed: str  # What the stack wrote to its standard streams in that stage.
    ir: str  # What that stage was given.


def _as_refusal(_: Failure) -> Status:
    return "rejected"


@dataclass(frozen=True)
class Stack:
    driver: str  # Its module, from this package down.
    stages: tuple[str, ...]
    # What went wrong, in a line. `None` if the stack only lacks the op or some feature of the call.
    explain: Callable[[Failure], str | None]
    options: Mapping[str, object] = field(default_factory=dict)  # For the driver's `lower`.
    lowerings: tuple[Lowering | None, ...] = ()
    status_of: Callable[[Failure], Status] = _as_refusal  # If the process lives on.
    layouts: tuple[str, ...] = ("contiguous",)  # None means any.
    refuses_quietly: bool = False  # Its kernels may refuse a dtype or layout without saying so.
    flushes_subnormals: bool = False
    first_unforkable: str = "execution"  # The stage from which a process may have threads.
    seconds: float = 60.0  # What one lowering may take.
    shrinking_budget: int = 40  # In lowerings.
    default_tolerance: DefaultTolerance = PYTORCH

    def options_for(self, case: Case) -> dict[str, object]:
        is_own = case.plan.lowering == "own-decompositions" and case.plan.lowering in self.lowerings
        return {**self.options, **({"own_decompositions": True} if is_own else {})}


def outcome_of(
    stack: Stack, failure: Failure, cause: str | None, death: Outcome | None = None
) -> Outcome:
    log = "\n".join(filter(None, (failure.ir.strip(), failure.printed.strip(), failure.error)))
    if death:  # Whatever its log says, a stack that dies has not declined the op.
        cause = cause or death.message
    if cause is None:
        return Outcome("unsupported", message=failure.error[:_LONGEST_MESSAGE])
    stable = _PARTICULARS.sub("", _OF_ONE_RUN.sub("", cause))
    site = f"{failure.stage}: {' '.join(stable.split())}"[:_LONGEST_SITE]
    message = f"in {failure.stage}: {cause}"[:_LONGEST_MESSAGE]
    status = death.status if death else stack.status_of(failure)
    return Outcome(status, message=message, site=site, log=log)


def first_line(text: str, pattern: str = r"\S") -> str:
    return next((line.strip() for line in text.splitlines() if re.search(pattern, line)), "")
