"""Everything that a worker needs to set up a bench like the run's own."""

import dataclasses
import secrets
from pathlib import Path

import msgspec

from opwitness.errors import OpwitnessError
from opwitness.fuzz.corpus import KnownDefects
from opwitness.fuzz.jobs import Bench
from opwitness.fuzz.ops import all_ops
from opwitness.fuzz.setup import Setup
from opwitness.kernels_c.build import HEADER_SUFFIXES, SOURCE_SUFFIXES
from opwitness.model.scope import Scope
from opwitness.oracles.user_code import names_a_file

_MOST_BYTES = 64 << 20
_SUFFIXES = {"python": (".py",), "c": (*SOURCE_SUFFIXES, *HEADER_SUFFIXES)}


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
            each
            for each in folder.iterdir()
            if (each.suffix in _SUFFIXES[scheme] or each == path) and each.is_file()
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
    setup: Setup
    source: Source
    imports: tuple[Source, ...]
    ops: tuple[str, ...]
    known: KnownDefects
    scope: Scope | None
    versions: dict[str, str]

    @classmethod
    def of(cls, bench: Bench, setup: Setup) -> "Shipment":
        target = bench.examiner.target
        scheme, _, place = target.name.partition(":")
        return cls(
            secrets.token_hex(8),
            setup,
            Source.of(place, scheme),
            tuple(Source.of(each, "python") for each in setup.imports),
            tuple(bench.ops),
            bench.known,
            bench.scope,
            target.environment.versions,
        )

    def set_up(self, root: Path) -> Bench:
        scheme, colon, _ = self.setup.target.partition(":")
        imports = tuple(each.unpack(root) for each in self.imports)
        target = scheme + colon + self.source.unpack(root)
        examiner = dataclasses.replace(self.setup, target=target, imports=imports).open()
        # Findings are recorded against the target as the user named it.
        examiner.target = dataclasses.replace(examiner.target, name=self.setup.target)
        if (theirs := examiner.target.environment.versions) != self.versions:
            raise OpwitnessError(f"a worker has {theirs}, and this run {self.versions}")
        ops = {name: self.setup.with_examples(all_ops()[name]) for name in self.ops}
        return Bench(examiner, ops, self.known, self.scope)
