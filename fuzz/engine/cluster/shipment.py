"""Everything that a Dask worker needs to set up a worker context like the run's own.

Files are unpacked under one folder at their absolute paths, so relative imports and includes hold.
"""

import contextlib
import dataclasses
import glob
import os
import re
import secrets
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path

import msgspec

from opwitness.errors import OpwitnessError
from opwitness.fuzz.corpus.known import KnownDefects
from opwitness.fuzz.engine.cluster import sources
from opwitness.fuzz.engine.jobs import WorkerContext
from opwitness.fuzz.engine.target_options import TargetOptions
from opwitness.fuzz.ops.registry import known_op
from opwitness.kernels_c.build import Library
from opwitness.kernels_c.options import BuildOptions, FileFlags
from opwitness.kernels_c.toolchain import in_real_folder
from opwitness.model.search_space import SearchSpace
from opwitness.model.target_names import names_a_file
from opwitness.oracles.loading.import_log import digest_or_none
from opwitness.oracles.loading.user_code import resolved
from opwitness.oracles.targets.target import Target
from opwitness.system.files import naming

_MOST_BYTES = 256 << 20
_ABSOLUTE_PATH = re.compile(r"(^|^-[A-Za-z]+|[,=])(/[^,]*)")


class Shipment(msgspec.Struct, frozen=True):
    token: str  # Tells this shipment's job processes from another's.
    name: str  # The target's, as the user gave it.
    setup: TargetOptions  # With absolute paths.
    files: dict[str, bytes]
    folder: str | None  # The run's current folder, if modules are looked for there.
    search_path: tuple[str, ...]
    packages: tuple[str, ...]  # The top-level packages of the modules that the user named.
    native_digests: dict[str, str | None]
    ops: tuple[str, ...]
    known: KnownDefects
    space: SearchSpace | None
    versions: dict[str, str]

    @classmethod
    def of(cls, context: WorkerContext, setup: TargetOptions) -> "Shipment":
        target = context.runner.target
        modules = sources.named_modules(target)
        bare = cls(
            "",
            target.name,
            _with_absolute_paths(setup, target),
            {},
            str(Path.cwd()) if modules else None,
            tuple(map(str, sources.search_path(target))),
            tuple(each.partition(".")[0] for each in modules),
            {str(file): digest_or_none(file) for file in sources.native_files(target)},
            tuple(context.ops),
            context.known,
            context.space,
            target.environment.versions,
        )
        return bare.with_files(sources.files_to_send(target))

    def has(self, file: Path) -> bool:
        return os.path.normpath(file) in self.files

    def with_files(self, more: Iterable[Path]) -> "Shipment":
        files = self.files | {os.path.normpath(file): file.read_bytes() for file in more}
        if sum(map(len, files.values())) > _MOST_BYTES:
            largest = max(files, key=lambda name: len(files[name]))
            raise OpwitnessError(
                f"the target's files are past the {_MOST_BYTES >> 20} MiB that a cluster is sent; "
                f"install {largest} on every machine"
            )
        return msgspec.structs.replace(self, token=secrets.token_hex(8), files=files)

    def set_up(self, root: Path) -> WorkerContext:
        """Build a job's context under `root`. Raises `OpwitnessError` if its code differs."""
        self._unpack(root)
        scheme, colon, place = self.setup.target.partition(":")
        setup = dataclasses.replace(
            self.setup,
            target=scheme + colon + self._moved(place, root),
            imports=tuple(self._moved(each, root) for each in self.setup.imports),
            build=self._moved_build(root),
        )
        with contextlib.chdir(f"{root}{self.folder}" if self.folder else "."):
            runner = setup.open()
        # Findings are recorded against the target as the user named it.
        runner.target = dataclasses.replace(runner.target, name=self.name)
        self._require_same(runner.target)
        ops = {name: self.setup.with_examples(known_op(name)) for name in self.ops}
        return WorkerContext(runner, ops, self.known, self.space)

    def _unpack(self, root: Path) -> None:
        for name, content in self.files.items():
            path = Path(f"{root}{name}")
            path.parent.mkdir(parents=True, exist_ok=True)
            with naming(path):
                path.write_bytes(content)
        if self.folder:
            Path(f"{root}{self.folder}").mkdir(parents=True, exist_ok=True)
        sys.path[:0] = [f"{root}{each}" for each in self.search_path]
        # A library may name its dependencies by the folders that they have on the run's machine.
        folders = [f"{root}{Path(name).parent}" for name in self.files if ".so" in name]
        if folders:
            given = os.environ.get("LD_LIBRARY_PATH")
            os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, [*folders, given]))

    def _moved(self, path: str, root: Path) -> str:
        """Move a path under `root`, if it names a file that was sent or a folder above one."""
        is_sent = path in self.files or any(name.startswith(f"{path}/") for name in self.files)
        return f"{root}{path}" if path and is_sent else path

    def _moved_build(self, root: Path) -> BuildOptions:
        def moved(words: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(
                _ABSOLUTE_PATH.sub(lambda found: found[1] + self._moved(found[2], root), word)
                for word in words
            )

        build = self.setup.build
        return dataclasses.replace(
            build,
            sources=tuple(self._moved(each, root) for each in build.sources),
            include=tuple(self._moved(each, root) for each in build.include),
            flags=moved(build.flags),
            link=moved(build.link),
            file_flags=tuple(
                FileFlags(self._moved(each.folder, root), each.pattern, moved(each.flags))
                for each in build.file_flags
            ),
        )

    def _require_same(self, target: Target) -> None:
        if (theirs := target.environment.versions) != self.versions:
            raise OpwitnessError(f"a worker has {theirs}, and this run {self.versions}")
        here = set(map(digest_or_none, sources.native_files(target)))
        for file, digest in self.native_digests.items():
            if digest not in here:
                raise OpwitnessError(differs(Path(file).name))


def differs(name: str) -> str:
    return f"a worker's {name} is not the same as this run's; install the same one on every machine"


def _with_absolute_paths(setup: TargetOptions, target: Target) -> TargetOptions:
    scheme, colon, place = setup.target.partition(":")
    build, library = setup.build, sources.built_library(target)
    if scheme == "python" and names_a_file(place):
        place = resolved(place)
    elif library and place:
        build = _listing_each_source(build, library)
        # An extension's place names its module, and so stays.
        is_kept = target.host or not library.sources
        place = str(Path(place).expanduser().resolve() if is_kept else library.sources[0])
    imports = tuple(map(resolved, setup.imports))
    return dataclasses.replace(setup, target=scheme + colon + place, imports=imports, build=build)


def _listing_each_source(build: BuildOptions, library: Library) -> BuildOptions:
    """List the sources one by one, since a folder may hold links to files elsewhere."""
    own = build.own_flags(library.sources)
    # The database is not sent. The configured flags follow its own again, since they override them.
    configured = (*(f"-D{each}" for each in build.defines), *build.flags)
    for source, flags in library.database_flags.items():
        own[source] = (*flags, *configured, *own[source]) if flags else own[source]
    has_database = any(library.database_flags.values())
    return dataclasses.replace(
        build,
        compiler=shlex.join(library.program) if has_database else build.compiler,
        compile_commands="",
        sources=tuple(map(str, library.sources)),
        include=tuple(os.path.realpath(each) for each in build.include),
        flags=tuple(map(_with_real_folders, build.flags)),
        link=tuple(map(_with_real_folders, build.link)),
        file_flags=tuple(
            FileFlags(
                str(file.parent), glob.escape(file.name), tuple(map(_with_real_folders, flags))
            )
            for file, flags in own.items()
            if flags
        ),
    )


def _with_real_folders(flag: str) -> str:
    def real(found: re.Match[str]) -> str:
        path = Path(found[2])
        return f"{found[1]}{path.resolve() if path.is_dir() else in_real_folder(path)}"

    return _ABSOLUTE_PATH.sub(real, flag)
