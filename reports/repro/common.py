"""What the repros of every language share."""

import dataclasses
import re
import textwrap
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from opwitness.model.expectation import Platform
from opwitness.model.finding import Finding
from opwitness.model.kinds import KINDS, kind_of
from opwitness.model.kinds.base import Kind
from opwitness.model.origin import ExtensionOrigin, Origin
from opwitness.model.paths import path_of
from opwitness.model.tensor import Tensor, tail_of
from opwitness.reports.repro.project import Project
from opwitness.reports.words import printable

_WIDTH = 96


@dataclass(frozen=True)
class ReproContext:
    """What a repro must know besides the finding."""

    environment: Platform
    origin: Origin | None = None
    imports: tuple[str, ...] = ()  # Modules and absolute paths that the user had us load.
    target_imports: tuple[str, ...] = ()  # Modules that register the ops which torch lacks.
    extension: ExtensionOrigin | None = None  # What every Python repro must first build and load.
    started_in: Path = field(default_factory=Path.cwd)

    @cached_property
    def project(self) -> Project:
        own = origin.places() if (origin := self.origin or self.extension) else ()
        return Project.holding([*own, *self.imports, *self.target_imports], self.started_in)

    def for_finding(self, finding: Finding) -> "ReproContext":
        """PyTorch's own defect shows without an extension, and the imports that rely on that."""
        is_pytorchs = finding.schema.is_aten and not self.origin_of(finding)
        if not (self.extension and is_pytorchs):
            return self
        return dataclasses.replace(self, imports=(), extension=None)

    def origin_of(self, finding: Finding) -> Origin | None:
        """The origin of the code at fault, or `None` if that is PyTorch itself."""
        return None if path_of(finding.signature.symptom).is_pytorch else self.origin

    def device_of(self, finding: Finding) -> str:
        """Where the code at fault ran. It is empty for the CPU."""
        return self.environment.device if self.origin_of(finding) else ""

    def hardware_of(self, finding: Finding) -> str:
        platform = self.environment
        return platform.hardware if self.device_of(finding) else platform.arch or platform.cpu


def header(finding: Finding, context: ReproContext, asserts: bool) -> list[str]:
    """The lines of the opening comment. The first two never hold a user's text."""
    symptom, environment = finding.signature.symptom, context.environment
    versions = ", ".join(f"{k} {v}" for k, v in environment.versions.items() if k != "opwitness")
    sentences = [finding.problem.detail, f"It {finding.trigger}" if finding.shrunk else ""]
    sentences += [f"It {diagnosis}" for diagnosis in finding.diagnosis]
    story = ". ".join(
        printable(each[0].upper() + each[1:]).rstrip(".") for each in sentences if each
    )
    return [
        f"{symptom.op}: {symptom.path} {symptom.kind}",
        "",
        *textwrap.wrap(f"{story}.", _WIDTH),
        f"Seen with {printable(versions)} on {printable(context.hardware_of(finding))}.",
        "It exits with 1 while the defect is there, 0 once it is gone, and 125 if it cannot run."
        if asserts
        else "It prints the output, and does not assert that the defect is there.",
    ]


def as_run(finding: Finding) -> Finding:
    """The finding with the calls that the code was given, which a derived call may have grown."""
    case = finding.case.with_plan(derived=())
    for derivation in finding.case.plan.derived:
        case = derivation.as_run(case, finding.problem.scale)
    return replace(finding, case=case.with_plan(derived=finding.case.plan.derived))


def stated_part(tensor: Tensor) -> Tensor:
    """The elements that a repro spells out. Any that come before them are zeros."""
    return tail_of(tensor) if tensor.spec.is_tail_only else tensor


def variable(label: str, reserved: Collection[str]) -> str:
    """A name for an argument, or for an item of one, that no other argument gets."""
    name = label.replace("[", "_").removesuffix("]")
    looks_like_an_item = name == label and re.search(r"_\d+_*$", name)
    is_taken = name in reserved or name.rstrip("_") in reserved or looks_like_an_item
    return f"{name}_" if is_taken else name


def kind_shown(finding: Finding) -> Kind:
    """How the call at fault fails. For a stateful defect, that is not the finding's own kind."""
    return KINDS.by_name.get(finding.problem.assertion.aspect) or kind_of(finding.signature.symptom)


def calls_to_make(finding: Finding) -> range:
    """A death is not pinned to one call, so its repro makes them all."""
    is_death = kind_shown(finding).kills_process
    return range(len(finding.case.calls) if is_death else finding.problem.call + 1)
