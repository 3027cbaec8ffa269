"""A defect that a stored case is known to show."""

import datetime
from pathlib import Path

import msgspec
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from opwitness.errors import FieldError
from opwitness.model.fields import as_list, as_object, as_text
from opwitness.model.problem import KINDS, PATHS, Symptom


class Environment(msgspec.Struct, frozen=True):
    """What a run's results may depend on, besides the case."""

    target: str
    versions: dict[str, str]
    cpu: str
    checker: str = "none"  # What checks the kernels' use of memory.


class Expectation(msgspec.Struct, frozen=True, omit_defaults=True):
    target: str
    path: str
    kind: str
    versions: dict[str, str] = {}  # A package's name to a specifier, such as "<2.14".
    cpu: tuple[str, ...] = ()
    reason: str = ""
    link: str = ""
    expires: datetime.date | None = None  # The last day on which it excuses the defect.

    def has_expired(self, today: datetime.date) -> bool:
        return self.expires is not None and self.expires < today

    def without_remarks(self) -> "Expectation":
        return Expectation(self.target, self.path, self.kind, self.versions, self.cpu)

    def applies(self, environment: Environment) -> bool:
        # PyTorch's own paths run, and are as wrong, under every target.
        is_torchs = self.target == "torch" and self.path != "kernel"
        return (
            (is_torchs or _same_target(self.target, environment.target))
            and (not self.cpu or environment.cpu.upper() in map(str.upper, self.cpu))
            and all(
                package in environment.versions
                and SpecifierSet(wanted).contains(environment.versions[package], prereleases=True)
                for package, wanted in self.versions.items()
            )
        )

    def matches(self, symptom: Symptom) -> bool:
        return (self.path, self.kind) == (symptom.path, symptom.kind)


def _same_target(recorded: str, running: str) -> bool:
    scheme, _, place = recorded.partition(":")
    running_scheme, _, running_place = running.partition(":")
    # What is recorded against a library holds for one's own build of it too.
    is_same_place = not place or Path(place).absolute() == Path(running_place).absolute()
    return scheme.lower() == running_scheme.lower() and is_same_place


def decode_expectation(raw: object, field: str) -> Expectation:
    given = as_object(
        raw,
        field,
        required=("target", "path", "kind"),
        optional=("versions", "cpu", "reason", "link", "expires"),
    )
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
        as_text(given["kind"], f"{field}.kind", KINDS),
        versions,
        tuple(
            as_text(cpu, f"{field}.cpu") for cpu in as_list(given.get("cpu", []), f"{field}.cpu")
        ),
        as_text(given.get("reason") or "", f"{field}.reason"),
        as_text(given.get("link") or "", f"{field}.link"),
        _decode_date(given.get("expires"), f"{field}.expires"),
    )


def _decode_date(raw: object, field: str) -> datetime.date | None:
    try:
        return None if raw is None else datetime.date.fromisoformat(as_text(raw, field).strip())
    except ValueError:
        raise FieldError(field, f'{raw!r:.40} is not a date, such as "2027-03-31"') from None
