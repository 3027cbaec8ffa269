"""Builds mutants of a C target, in a folder that goes away with each."""

import contextlib
import dataclasses
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

from opwitness.errors import OpwitnessError
from opwitness.fuzz.mutation_testing.mutants import Mutant
from opwitness.kernels_c.build import headers_beside
from opwitness.kernels_c.options import Scratch
from opwitness.oracles.runner import Runner
from opwitness.oracles.targets.c import CExecutor
from opwitness.oracles.targets.target import Target
from opwitness.system.files import naming

_INCLUDED = re.compile(rb'^\s*#\s*include\s*["<](?:.*/)?([^">]+)', re.MULTILINE)


class MutantBuilder:
    def __init__(self, target: Target, ops: Collection[str]) -> None:
        if not isinstance(target.executor, CExecutor) or not target.executor.library.sources:
            raise OpwitnessError(
                "only C or C++ source can be mutated: bundled, or c:FILE_OR_FOLDER"
            )
        self._target, self._executor = target, target.executor
        place = self._executor.place
        self._home = place if place.is_dir() else place.parent
        self._used = {op: self._with_headers(self._executor.files_of([op])) for op in ops}

    def _with_headers(self, files: list[Path]) -> list[Path]:
        headers = {header.name.encode(): header for header in headers_beside(files)}
        for file in files:  # Headers are appended, and so searched in turn.
            included = _INCLUDED.findall(file.read_bytes())
            files += [headers.pop(name) for name in included if name in headers]
        return files

    @property
    def files(self) -> set[Path]:
        """The ops' sources and headers that lie in the target's own folder."""
        return {file for used in self._used.values() for file in used if file.parent == self._home}

    def ops_of(self, mutant: Mutant) -> list[str]:
        return [op for op, used in self._used.items() if mutant.file in used]

    @contextlib.contextmanager
    def swapped_in(self, runner: Runner, mutant: Mutant) -> Iterator[bool]:
        """Yield whether the mutant builds. If so, the runner runs it in place of the kernels."""
        with tempfile.TemporaryDirectory(prefix="opwitness-") as folder:
            try:
                executor = self._build(mutant, Path(folder))
            except OpwitnessError:
                yield False
                return
            runner.target = dataclasses.replace(self._target, executor=executor)
            try:
                yield True
            finally:
                executor.close()
                runner.target = self._target

    def _build(self, mutant: Mutant, folder: Path) -> CExecutor:
        needed = {file for op in self.ops_of(mutant) for file in self._used[op]}
        copies = folder / "source"
        copies.mkdir()
        for file in needed & self.files:
            shutil.copyfile(file, copies / file.name)
        with naming(copies / mutant.file.name):
            (copies / mutant.file.name).write_bytes(mutant.source())
        given = self._executor.options
        outside = [each for each in self._executor.library.sources if each.parent != self._home]
        options = dataclasses.replace(
            given, sources=tuple(map(str, outside)), scratch=Scratch(folder, self._home)
        )
        return CExecutor(copies, options)
