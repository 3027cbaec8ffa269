"""Imports a user's Python file or module, as `python FILE` or `python -m MODULE` would find it."""

import contextlib
import importlib
import importlib.util
import logging
import os
import pkgutil
import site
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

from opwitness.errors import OpwitnessError
from opwitness.model.target_names import names_a_file
from opwitness.oracles.triton import activation
from opwitness.system.child import flush_streams

_NEVER_SHADOWED = ("__main__", "opwitness", "torch", "numpy")


def resolved(place: str) -> str:
    """Make a file's path absolute, so that it holds in any folder. A module's name is unchanged."""
    if not names_a_file(place):
        return place
    path = Path(place).expanduser()
    if not path.is_file():
        raise OpwitnessError(f"{place}: no such file")
    return str(path.resolve())


def import_user_code(place: str, folder: Path | None = None) -> ModuleType:
    """Import a file or a module. A module is sought first in `folder`, or in the current one."""
    place = resolved(place)
    if names_a_file(place):
        return _explained(place, lambda: _import_file(Path(place)))
    _search_first(folder or Path.cwd())
    return _explained(place, lambda: importlib.import_module(place))


def import_quietly(module: str) -> ModuleType:
    """Import a target's installed package without its warnings about missing GPU libraries."""
    logging.disable(logging.WARNING)
    try:
        return _explained(module, lambda: importlib.import_module(module))
    finally:
        logging.disable(logging.NOTSET)


def file_of(module: object) -> Path | None:
    file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
    return Path(file) if isinstance(file, str) and Path(file).is_absolute() else None


def is_installed(file: Path) -> bool:
    return any(file.is_relative_to(folder) for folder in _installation_folders())


@cache
def _installation_folders() -> list[str]:
    return [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]


def _explained(place: str, load: Callable[[], ModuleType]) -> ModuleType:
    try:
        with stdout_to_stderr(), activation.loading():
            return load()
    except (Exception, SystemExit) as error:
        cause = f"{type(error).__name__}: {error}{_where(error)}"
        if activation.is_tritons_doing(error):
            cause += f"\n{activation.why_unusable()}"
        first, *others = cause.splitlines()
        raise OpwitnessError(f"cannot import {place}: {first}", *others) from None


def _import_file(path: Path) -> ModuleType:
    for module in list(sys.modules.values()):
        # A file that registers ops cannot run twice, as `--import` and as the target.
        if isinstance(module, ModuleType) and vars(module).get("__file__") == str(path):
            return module
    _search_first(path.parent)
    name = path.stem
    while name in sys.modules:
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None:
        raise ImportError("not a Python file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        exec(_compiled(str(path)), vars(module))
    except BaseException:
        sys.modules.pop(name, None)
        raise
    return module


def _search_first(folder: Path) -> None:
    """Give the folder's modules priority, even over loaded modules that have the same names."""
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    if _SourceFinder not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _SourceFinder)
    for found in pkgutil.iter_modules([str(folder)]):
        file = file_of(sys.modules.get(found.name))
        if not file or found.name in _NEVER_SHADOWED or found.name in sys.stdlib_module_names:
            continue
        if file.resolve().parents[found.ispkg] != folder.resolve():
            for name in [name for name in sys.modules if name.split(".")[0] == found.name]:
                del sys.modules[name]


def _compiled(file: str) -> CodeType:
    return compile(Path(file).read_bytes(), file, "exec", dont_inherit=True)


class _SourceLoader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        return _compiled(self.path)


class _SourceFinder:
    """Loads a user's modules without the bytecode cache, which misses an edit within a second."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] in _NEVER_SHADOWED:
            return None
        spec = PathFinder.find_spec(name, path, target)
        loader = spec.loader if spec else None
        if spec and type(loader) is SourceFileLoader and not is_installed(Path(loader.path)):
            spec.loader = _SourceLoader(name, loader.path)
        return spec


def _where(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [
        f
        for f in frames
        if f.filename not in (__file__, activation.__file__) and "importlib" not in f.filename
    ]
    return f" ({theirs[0].filename}, line {theirs[0].lineno})" if theirs else ""


@contextlib.contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Redirect Python's and C's stdout, so that what a module prints stays out of our results."""
    flush_streams()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        flush_streams()
        os.dup2(saved, 1)
        os.close(saved)
