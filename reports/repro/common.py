"""What the Python and C repros share."""

import re
import textwrap
from collections.abc import Collection
from dataclasses import dataclass

from msgspec.structs import replace

from opwitness.model.expectation import Platform
from opwitness.model.finding import Finding
from opwitness.model.huge import padded
from opwitness.model.limits import HUGE_TIME_FACTOR
from opwitness.model.origin import Origin
from opwitness.model.outcome import DEATHS
from opwitness.reports.words import printable

WIDTH = 96
HANG_SECONDS = 5


@dataclass(frozen=True)
class ReproContext:
    """What a repro must know besides the finding."""

    environment: Platform
    origin: Origin | None = None
    imports: tuple[str, ...] = ()  # Modules and absolute paths that the user had us load.
    target_imports: tuple[str, ...] = ()  # Modules that register the ops which torch lacks.


def header(finding: Finding, setting: ReproContext) -> list[str]:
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
    args = case.plan.huge and times and padded(case.first_call, case.plan.huge, times)
    return replace(finding, case=case.with_calls(args).with_plan(huge=None)) if args else finding


def variable(label: str, reserved: Collection[str]) -> str:
    """A name for an argument, or for an item of one, that no other argument gets."""
    name = label.replace("[", "_").removesuffix("]")
    looks_like_an_item = name == label and re.search(r"_\d+_*$", name)
    is_taken = name in reserved or name.rstrip("_") in reserved or looks_like_an_item
    return f"{name}_" if is_taken else name


def hang_seconds(finding: Finding) -> int:
    """How long a repro waits. A call past 2^31 elements is slow even when it is right."""
    return HANG_SECONDS * HUGE_TIME_FACTOR if finding.problem.times else HANG_SECONDS


def calls_to_make(finding: Finding) -> range:
    """A death is not pinned to one call, so its repro makes them all."""
    is_death = finding.problem.assertion.aspect in DEATHS
    return range(len(finding.case.calls) if is_death else finding.problem.call + 1)
