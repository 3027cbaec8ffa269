"""Loads the user's code that the generators need, which must be in the run's own process.

Settings that the code changes are restored here, and applied again only where its kernels run.
"""

import atexit
import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol

import torch

from opwitness.model.paths import PATHS
from opwitness.oracles.loading import process_settings, user_code
from opwitness.oracles.loading.import_log import digest_or_none
from opwitness.oracles.pytorch import internals, registrations
from opwitness.system.child import end_openmp_threads, flush_streams, thread_ids

# Returns the op records by name, to find those that a user's code declares. It must be picklable.
Records = Callable[[], Mapping[str, object]]
# Declares what a module describes only by the names that it defines. It must be picklable too.
Declare = Callable[[ModuleType], None]

_OUR_HOME = Path(__file__).parents[2]
_SECONDS_FOR_THREADS_TO_END = 0.1


@dataclass(frozen=True)
class Effects:
    """What loading some code did."""

    kernels: frozenset[tuple[str, str]]  # Each op and path that it registered a kernel for.
    declared: frozenset[str]
    modules: Mapping[str, Path]  # The file of each module that it loaded.
    scripts: frozenset[Path]  # Files that it ran, as with `runpy`.
    libraries: frozenset[Path]  # Shared libraries that it loaded, other than torch's.
    left_threads: bool  # It started threads, which a fork would lack.
    patched_torch: bool


class Watch:
    """Notes the state of this process before code is loaded, to report its `Effects` afterwards."""

    def __init__(self, records: Records, *, custom_ops_only: bool = False) -> None:
        self._records, self._before = records, dict(records())
        self._torch = registrations.Snapshot(custom_ops_only=custom_ops_only)
        self._modules, self._threads = dict(sys.modules), thread_ids()
        self._libraries = _libraries()
        _scripts().clear()

    def effects(self) -> Effects:
        registrations.forget_ops()
        declared = (op for op, each in self._records().items() if self._before.get(op) is not each)
        modules = {
            name: file
            for name, module in sys.modules.copy().items()
            if module is not self._modules.get(name)
            and (file := user_code.file_of(module))
            and name.partition(".")[0] != "opwitness"
        }
        scripts = {file for file in map(Path, _scripts()) if not file.is_relative_to(_OUR_HOME)}
        return Effects(
            self._torch.new_kernels(),
            frozenset(declared),
            modules,
            frozenset(map(Path.absolute, scripts - set(modules.values()))),
            frozenset(_libraries() - self._libraries - set(map(Path.resolve, modules.values()))),
            self._has_left_threads(),
            self._torch.is_patched(),
        )

    def _has_left_threads(self) -> bool:
        end_torch_threads()
        if thread_ids() - self._threads:
            time.sleep(_SECONDS_FOR_THREADS_TO_END)
        return bool(thread_ids() - self._threads)


def end_torch_threads() -> None:
    torch.set_num_threads(1)
    end_openmp_threads()


@cache
def _scripts() -> set[str]:
    """Collects the file of all code that runs. Cached, since an audit hook cannot be removed."""
    files: set[str] = set()

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "exec":
            files.add(getattr(arguments[0], "co_filename", ""))

    sys.addaudithook(note)
    return files


def _libraries() -> set[Path]:
    rows = [line.split(maxsplit=5) for line in Path("/proc/self/maps").read_text().splitlines()]
    files = {Path(row[5]) for row in rows if "x" in row[1] and row[5:] and row[5].startswith("/")}
    return {each for each in files if not each.is_relative_to(Path(torch.__file__).parent)}


def declare_nothing(module: ModuleType) -> None:
    pass


class Prelude(Protocol):
    """Picklable code of a target's that is loaded before the imports, which refer to it."""

    @property
    def kernels(self) -> frozenset[tuple[str, str]]: ...

    @property
    def starts_threads(self) -> bool: ...

    def enter(self) -> object:
        """Load it into this process, unless that has been done."""


@dataclass(frozen=True)
class Imports:
    """The user's code that this process has loaded, and what loading it did."""

    places: tuple[str, ...] = ()  # Absolute paths, and the names of modules.
    folder: Path | None = None  # Where those modules are looked for first.
    records: Records = dict
    declare: Declare = declare_nothing
    ops: frozenset[str] = frozenset()  # The custom ops that `--import` registers.
    kernels: frozenset[tuple[str, str]] = frozenset()  # Ops and paths that are the user's own.
    declared: frozenset[str] = frozenset()
    modules: Mapping[str, Path] = field(default_factory=dict)
    scripts: frozenset[Path] = frozenset()
    libraries: frozenset[Path] = frozenset()
    left_threads: bool = False
    spawns: bool = False  # This process has done something else that its forks would suffer from.
    target: str | None = None  # Which of `places` is also the target, if any.
    load_plugin: Callable[[], object] | None = None  # Loads that place, if it is a plug-in's name.
    target_changed_torch: bool = False  # If so, no fork of this process can be a reference.
    prelude: Prelude | None = None

    def with_target(self, place: str, load_plugin: Callable[[], object] | None = None) -> "Imports":
        """Load a target that is already one of the places, or must be one since it adds ops."""
        places = tuple(dict.fromkeys((*self.places, place)))
        imports = _load(replace(self, places=places, target=place, load_plugin=load_plugin))
        return replace(imports, ops=self.ops)

    def with_files_of(self, effects: Effects) -> "Imports":
        return replace(
            self,
            modules={**self.modules, **effects.modules},
            scripts=self.scripts | effects.scripts,
            libraries=self.libraries | effects.libraries,
        )

    def without_target(self) -> "Imports":
        return replace(self, places=tuple(each for each in self.places if each != self.target))

    def enter(self, *, is_reference: bool) -> None:
        """In a process that will run the code, load it if need be and apply its settings."""
        before = process_settings.current()
        if self.prelude:
            self.prelude.enter()
        for place in self.places:
            process_settings.apply((_loaded.get(self._key(place)) or self._import(place)).settings)
        if is_reference:
            process_settings.apply(process_settings.numerics_of(before))

    def load_ahead(self) -> None:
        """Load the code without its settings, so that each fork of this process need not."""
        _load(self)

    def _key(self, place: str) -> tuple[str, Path | None]:
        return place, None if Path(place).is_absolute() else self.folder

    def _import(self, place: str) -> "_Loaded":
        watch, before = Watch(self.records), process_settings.current()
        if self.load_plugin and place == self.target:
            with user_code.stdout_to_stderr():
                self.load_plugin()
        else:
            module = user_code.import_user_code(place, self.folder)
            with user_code.stdout_to_stderr():
                self.declare(module)
        settings, effects = process_settings.changed_since(before), watch.effects()
        own = {name: f for name, f in effects.modules.items() if not user_code.is_installed(f)}
        loaded = _loaded[self._key(place)] = _Loaded(
            effects,
            settings,
            {name: sys.modules[name] for name in own},
            {file: digest_or_none(file) for file in own.values()},
            {op: self.records()[op] for op in effects.declared},
        )
        return loaded


NO_IMPORTS = Imports()


@dataclass(frozen=True)
class _Loaded:
    effects: Effects
    settings: process_settings.Settings
    modules: Mapping[str, ModuleType]  # Those that are not installed.
    sources: Mapping[Path, str | None]
    records: Mapping[str, object]

    def is_current(self, records: Records) -> bool:
        is_declared = all(records().get(op) is each for op, each in self.records.items())
        return is_declared and self.sources == {f: digest_or_none(f) for f in self.sources}


# Registering an op twice is an error, so code is loaded again only after it has changed.
_loaded: dict[tuple[str, Path | None], _Loaded] = {}


def load_imports(
    places: Sequence[str],
    records: Records = dict,
    declare: Declare = declare_nothing,
    prelude: Prelude | None = None,
) -> Imports:
    """Load what `--import` names, and forget the modules that an earlier command loaded."""
    for earlier in _loaded.values():
        for name, module in earlier.modules.items():
            if sys.modules.get(name) is module:
                del sys.modules[name]
    distinct = tuple(dict.fromkeys(map(user_code.resolved, places)))
    return _load(Imports(distinct, Path.cwd(), records, declare, prelude=prelude))


def _load(imports: Imports) -> Imports:
    effects, prelude = {}, imports.prelude
    if prelude:
        prelude.enter()
    with _settings_kept(keeps_environment=imports.target is None):
        for place in imports.places:
            loaded = _loaded.get(imports._key(place))
            if not (loaded and loaded.is_current(imports.records)):
                with _without_exit_hooks() if place == imports.target else contextlib.nullcontext():
                    loaded = imports._import(place)
                atexit.register(_silence_stdout)
            sys.modules.update(loaded.modules)
            process_settings.apply(loaded.settings)
            effects[place] = loaded.effects
            imports = imports.with_files_of(loaded.effects)
    kernels = frozenset().union(*(each.kernels for each in effects.values()))
    kernels |= prelude.kernels if prelude else frozenset()
    left_threads = any(each.left_threads for each in effects.values())
    changed_torch = False
    if imports.target:
        # The target's kernel for one of torch's own ops must not become its reference.
        own = effects[imports.target]
        replaced = {(op, path) for op, path in own.kernels if internals.is_built_in(op)}
        kernels -= {(op, path) for op, path in replaced if PATHS[path].is_baseline}
        changed_torch = own.patched_torch or bool(replaced)
    return replace(
        imports,
        ops=frozenset(op for op, _ in kernels if not internals.is_built_in(op)),
        kernels=kernels,
        declared=frozenset().union(*(each.declared for each in effects.values())),
        left_threads=left_threads or bool(prelude and prelude.starts_threads),
        target_changed_torch=changed_torch,
    )


@contextlib.contextmanager
def _settings_kept(*, keeps_environment: bool) -> Iterator[None]:
    """Restore the settings afterwards. Folders that were added to `sys.path` move to its end.

    `keeps_environment` leaves new variables in place, since `--import` may set some for a compiler.
    """
    before, streams = process_settings.current(), (sys.stdin, sys.stdout, sys.stderr)
    try:
        yield
    finally:
        before["path"] = list(dict.fromkeys([*before["path"], *sys.path]))
        if keeps_environment:
            del before["environment"]
        process_settings.apply(before)
        sys.stdin, sys.stdout, sys.stderr = streams


@contextlib.contextmanager
def _without_exit_hooks() -> Iterator[None]:
    """Ignore exit hooks from a target's own files. Installed libraries keep theirs, to clean up."""
    register = atexit.register

    def register_if_installed(hook: Any, /, *args: Any, **keywords: Any) -> Any:
        is_from_library = user_code.is_installed(Path(sys._getframe(1).f_code.co_filename))
        return register(hook, *args, **keywords) if is_from_library else hook

    atexit.register = register_if_installed
    try:
        yield
    finally:
        atexit.register = register


def _silence_stdout() -> None:
    """Send stdout to stderr at exit, or the user's hooks would print after our results."""
    flush_streams()
    os.dup2(2, 1)
