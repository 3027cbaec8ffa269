"""A defect that a stored case is known to show."""

import datetime
import platform
from pathlib import Path
from typing import TypeVar

import msgspec
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from opwitness.errors import FieldError
from opwitness.model.error_size import NEAR, ErrorSize
from opwitness.model.extent import Extent
from opwitness.model.fields import as_list, as_object, as_text
from opwitness.model.kinds import KINDS, kind_of
from opwitness.model.paths import PATHS, path_of
from opwitness.model.problem import Problem, Symptom
from opwitness.model.target_names import holds_for, on_device

T = TypeVar("T")


class Platform(msgspec.Struct, frozen=True):
    """What a run's results may depend on, besides the case."""

    target: str
    versions: dict[str, str]
    cpu: str
    checker: str = "none"  # What checks the kernels' use of memory.
    arch: str = ""  # The one that the kernels are built for, if that is not the host's.
    device: str = ""  # Where the kernel path runs, if not on the CPU.
    device_model: str = ""

    @property
    def subject(self) -> str:
        """The target with its device, against which its kernels' defects are recorded."""
        return on_device(self.target, self.device)

    @property
    def hardware(self) -> str:
        return describe_hardware(self.arch or self.cpu, self.device, self.device_model)

    @property
    def machine(self) -> str:
        return self.arch or platform.machine()


def describe_hardware(cpu: str, device: str, model: str) -> str:
    if not device:
        return cpu
    return f"the device {device}{model and f' ({model})'}, against {cpu or 'the CPU'}"


class Showing(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """How the case itself fails."""

    site: str | None = None
    rule: str | None = None
    output: int | None = None
    got: str | None = None  # The wrong dtype, shape or strides.
    error: ErrorSize | None = None
    flaky: bool = False

    @classmethod
    def of(cls, problem: Problem, *, is_steady: bool = True, flaky: bool = False) -> "Showing":
        """How a problem shows. Unless it `is_steady`, the wrong result varies and is left out."""
        symptom = problem.symptom
        kind = kind_of(symptom)
        return cls(
            symptom.stable_site,
            symptom.rule,
            symptom.output,
            str(problem.assertion.got) if is_steady and kind.is_metadata else None,
            problem.error if is_steady and kind.has_error_size else None,
            flaky,
        )

    @property
    def place(self) -> tuple[object, ...]:
        return self.site, self.rule, self.output

    def change_in(self, problem: Problem) -> str | None:
        """How a problem of the recorded path and kind is not the recorded one, if it is not."""
        now = Showing.of(problem)
        if now.site != self.site:
            return f"was in {self.site or 'no known place'}"
        if now.rule != self.rule:
            return f"was about the rule `{self.rule}`"
        if now.output != self.output:
            return "was in another output"
        if self.got is not None and now.got != self.got:
            return f"gave {self.got}"
        if self.error and now.error and now.error.exceeds(self.error, NEAR):
            return f"was less wrong: {self.error}, and now {now.error}"
        return None


class Expectation(msgspec.Struct, frozen=True, omit_defaults=True):
    target: str
    path: str
    kind: str
    versions: dict[str, str] = {}  # A package's name to a specifier, such as "<2.14".
    cpu: tuple[str, ...] = ()
    reason: str = ""
    link: str = ""
    expires: datetime.date | None = None  # The last day on which it excuses the defect.
    shows: Showing | None = None  # Without it, any problem of this path and kind will do.
    trigger: Extent | None = None  # Without it, a search works it out from the case.
    arch: tuple[str, ...] = ()  # The architectures on which it holds, if not all.

    def has_expired(self, today: datetime.date) -> bool:
        return self.expires is not None and self.expires < today

    def applies(self, environment: Platform, stored_in: Path) -> bool:
        # PyTorch's own paths run, and are as wrong, under every target.
        is_torchs = self.target == "torch" and path_of(self).is_pytorch
        running = environment.target if path_of(self).is_pytorch else environment.subject
        return (
            (is_torchs or holds_for(self.target, running, stored_in))
            and (not self.cpu or environment.cpu.upper() in map(str.upper, self.cpu))
            and (not self.arch or environment.machine in self.arch)
            and all(
                package in environment.versions
                and SpecifierSet(wanted).contains(environment.versions[package], prereleases=True)
                for package, wanted in self.versions.items()
            )
        )

    def matches(self, symptom: Symptom) -> bool:
        return (self.path, self.kind) == (symptom.path, symptom.kind)

    @property
    def is_flaky(self) -> bool:
        return self.shows is not None and self.shows.flaky


def decode_expectation(raw: object, field: str) -> Expectation:
    required, optional = Expectation.__struct_fields__[:3], Expectation.__struct_fields__[3:]
    given = as_object(raw, field, required=required, optional=optional)
    versions = given.get("versions", {})
    if not isinstance(versions, dict):
        raise FieldError(f"{field}.versions", 'expected an object such as {"torch": "<2.14"}')
    for package, wanted in versions.items():
        try:
            SpecifierSet(as_text(wanted, f"{field}.versions.{package}"))
        except InvalidSpecifier:
            cause = f'{wanted!r} is not a version specifier, such as "==2.13.*" or "<2.14"'
            raise FieldError(f"{field}.versions.{package}", cause) from None
    scheme, colon, place = as_text(given["target"], f"{field}.target").strip().partition(":")
    return Expectation(
        scheme.lower() + colon + place,
        as_text(given["path"], f"{field}.path", PATHS),
        as_text(given["kind"], f"{field}.kind", KINDS.by_name),
        versions,
        tuple(
            as_text(cpu, f"{field}.cpu") for cpu in as_list(given.get("cpu", []), f"{field}.cpu")
        ),
        as_text(given.get("reason") or "", f"{field}.reason"),
        as_text(given.get("link") or "", f"{field}.link"),
        _decode_date(given.get("expires"), f"{field}.expires"),
        _decode_part(given.get("shows"), Showing, f"{field}.shows"),
        _decode_part(given.get("trigger"), Extent, f"{field}.trigger"),
        _decode_arch(given.get("arch", []), f"{field}.arch"),
    )


def _decode_arch(raw: object, field: str) -> tuple[str, ...]:
    names = [raw] if isinstance(raw, str) else as_list(raw, field)
    return tuple(as_text(each, field, ("aarch64", "arm", "x86_64")) for each in names)


def _decode_part(raw: object, kind: type[T], field: str) -> T | None:
    try:
        part = None if raw is None else msgspec.convert(raw, kind)
    except (msgspec.ValidationError, UnicodeEncodeError) as error:
        raise FieldError(field, str(error)) from None
    if isinstance(part, Extent) and not part.routes:
        raise FieldError(f"{field}.routes", "needs a route; one with no conditions is {}")
    return part


def _decode_date(raw: object, field: str) -> datetime.date | None:
    try:
        return None if raw is None else datetime.date.fromisoformat(as_text(raw, field).strip())
    except ValueError:
        raise FieldError(field, f'{raw!r:.40} is not a date, such as "2027-03-31"') from None
