"""Imports a user's Python file or module."""

import contextlib
import importlib
import importlib.util
import logging
import os
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from opwitness.errors import OpwitnessError


def names_a_file(place: str) -> bool:
    return place.endswith(".py") or os.sep in place


def import_user_code(place: str) -> ModuleType:
    path = Path(place).expanduser()
    if names_a_file(place) and not path.is_file():
        raise OpwitnessError(f"{place}: no such file")
    try:
        with stdout_to_stderr():
            return _import_file(path.resolve()) if names_a_file(place) else _import_module(place)
    except (Exception, SystemExit) as error:
        cause = f"{type(error).__name__}: {error}{_where(error)}"
        raise OpwitnessError(f"cannot import {place}: {cause}") from None


def import_quietly(module: str) -> ModuleType:
    """For a target's package, which warns of GPU libraries that it cannot load."""
    logging.disable(logging.WARNING)
    try:
        return import_user_code(module)
    finally:
        logging.disable(logging.NOTSET)


def _import_module(name: str) -> ModuleType:
    sys.path.append(str(Path.cwd()))
    return importlib.import_module(name)


def _import_file(path: Path) -> ModuleType:
    for module in list(sys.modules.values()):
        # A file that registers ops cannot run twice, as `--import` and as the target.
        if isinstance(module, ModuleType) and vars(module).get("__file__") == str(path):
            return module
    name = path.stem
    while name in sys.modules:
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None:
        raise ImportError("not a Python file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent))
    # Not through the loader, whose bytecode cache misses an edit made within the same second.
    exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
    return module


def _where(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [f for f in frames if f.filename != __file__ and "importlib" not in f.filename]
    return f" ({theirs[0].filename}, line {theirs[0].lineno})" if theirs else ""


@contextlib.contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """What a module prints as it loads must not land in our results."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)
