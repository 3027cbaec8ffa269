"""Everything that a worker needs to set up a bench like the run's own."""

import dataclasses
import secrets
from collections.abc import Sequence
from pathlib import Path

import msgspec

from opwitness.errors import OpwitnessError
from opwitness.fuzz.corpus import KnownDefects
from opwitness.fuzz.jobs import Bench
from opwitness.fuzz.ops import all_ops
from opwitness.model.scope import Scope
from opwitness.oracles.startup import open_examiner
from opwitness.oracles.user_code import names_a_file

_MOST_BYTES = 64 << 20
_SUFFIXES = {"python": (".py",), "c": (".c", ".h")}


class Source(msgspec.Struct, frozen=True):
    """A user's file or folder, with its neighbours. Without any, `place` is used as it is."""

    place: str
    files: dict[str, bytes] = {}

    @classmethod
    def of(cls, place: str, scheme: str) -> "Source":
        if scheme not in _SUFFIXES or (scheme == "python" and not names_a_file(place)):
            return cls(place)
        path = Path(place).expanduser().resolve()
        folder = path if path.is_dir() else path.parent
        chosen = [
            each for each in folder.iterdir() if each.suffix in _SUFFIXES[scheme] and each.is_file()
        ]
        if sum(each.stat().st_size for each in chosen) > _MOST_BYTES:
            raise OpwitnessError(
                f"{folder} has more source than the {_MOST_BYTES >> 20} MiB that a cluster is sent"
            )
        return cls(
            "" if path.is_dir() else path.name, {each.name: each.read_bytes() for each in chosen}
        )

    def unpack(self, root: Path) -> str:
        if not self.files:
            return self.place
        # Equal neighbourhoods share a folder, so that a file which is named twice is loaded once.
        folder = root / f"{hash(tuple(sorted(self.files.items()))):x}"
        folder.mkdir(exist_ok=True)
        for name, content in self.files.items():
            (folder / name).write_bytes(content)
        return str(folder / self.place)


class Shipment(msgspec.Struct, frozen=True):
    token: str  # Tells this run's job processes from another's.
    target: str
    source: Source
    imports: tuple[Source, ...]
    time_limit: float
    ops: tuple[str, ...]
    known: KnownDefects
    scope: Scope | None
    versions: dict[str, str]

    @classmethod
    def of(cls, bench: Bench, imports: Sequence[str]) -> "Shipment":
        target = bench.examiner.target
        scheme, _, place = target.name.partition(":")
        return cls(
            secrets.token_hex(8),
            target.name,
            Source.of(place, scheme),
            tuple(Source.of(each, "python") for each in imports),
            bench.examiner.time_limit,
            tuple(bench.ops),
            bench.known,
            bench.scope,
            target.environment.versions,
        )

    def set_up(self, root: Path) -> Bench:
        scheme, colon, _ = self.target.partition(":")
        imports = [each.unpack(root) for each in self.imports]
        examiner = open_examiner(
            scheme + colon + self.source.unpack(root), imports, self.time_limit
        )
        # Findings are recorded against the target as the user named it.
        examiner.target = dataclasses.replace(examiner.target, name=self.target)
        if (theirs := examiner.target.environment.versions) != self.versions:
            raise OpwitnessError(f"a worker has {theirs}, and this run {self.versions}")
        return Bench(examiner, {name: all_ops()[name] for name in self.ops}, self.known, self.scope)
