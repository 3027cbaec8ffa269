"""What the Python and C repros share."""

import textwrap
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from opwitness.model.expectation import Environment
from opwitness.model.finding import Finding
from opwitness.model.huge import padded
from opwitness.model.origin import Origin
from opwitness.model.outcome import DEATHS
from opwitness.reports.words import printable

WIDTH = 96
HANG_SECONDS = 5


@dataclass(frozen=True)
class Setting:
    """What a repro must know besides the finding."""

    environment: Environment
    origin: Origin | None = None
    imports: tuple[str, ...] = ()  # Modules and absolute paths that the user had us load.
    target_imports: tuple[str, ...] = ()  # Modules that register the ops which torch lacks.


def header(finding: Finding, setting: Setting) -> list[str]:
    """The lines of the opening comment. The first two never hold a user's text."""
    symptom, environment = finding.signature.symptom, setting.environment
    versions = ", ".join(f"{k} {v}" for k, v in environment.versions.items() if k != "opwitness")
    sentences = [finding.problem.detail, f"It {finding.trigger}" if finding.shrunk else ""]
    sentences += [f"It {diagnosis}" for diagnosis in finding.diagnosis]
    story = ". ".join(
        printable(each[0].upper() + each[1:]).rstrip(".") for each in sentences if each
    )
    return [
        f"{symptom.op}: {symptom.path} {symptom.kind}",
        "",
        *textwrap.wrap(f"{story}.", WIDTH),
        f"Seen with {printable(versions)} on {environment.cpu}.",
        "It fails while the defect is there.",
    ]


def as_run(finding: Finding) -> Finding:
    """With the tensors that the code was given, which for a huge call are not the witness's."""
    case, times = finding.case, finding.problem.times
    args = case.plan.huge and times and padded(case.calls[0], case.plan.huge, times)
    return replace(finding, case=case.with_calls(args).with_plan(huge=None)) if args else finding


def variable(label: str, reserved: Collection[str]) -> str:
    name = label.replace("[", "_").removesuffix("]")
    return f"{name}_" if name in reserved else name


def calls_to_make(finding: Finding) -> range:
    """A death is not pinned to one call, so its repro makes them all."""
    is_death = finding.problem.check.aspect in DEATHS
    return range(len(finding.case.calls) if is_death else finding.problem.call + 1)


def call_blocks(finding: Finding, statements: Callable[[int], Iterable[str]]) -> Iterator[str]:
    """In C++, each call of a sequence gets a scope of its own."""
    for call in calls_to_make(finding):
        if len(finding.case.calls) == 1:
            yield from statements(call)
        else:
            yield from ("{", *(f"  {each}" for each in statements(call)), "}")
