"""Defaults from `opwitness.toml`, or from `[tool.opwitness]` in `pyproject.toml`."""

import os
import tomllib
from pathlib import Path
from typing import Any

import click

from opwitness.cli import options
from opwitness.errors import FieldError, OpwitnessError
from opwitness.model.fields import as_integer, as_object, as_text
from opwitness.system.files import read_text

_MAX_BYTES = 4 << 20
# Each key, with the name of the parameter that it sets.
_KEYS = {
    "ops": "patterns",
    "target": "target",
    "time": "seconds",
    "cases": "cases",
    "seed": "seed",
    "jobs": "jobs",
    "out": "run_folder",
    "corpus": "corpus_folder",
    "import": "imports",
    "timeout": "timeout",
    "history": "history_file",
}


def configured_defaults(group: click.Group) -> dict[str, Any]:
    """The nearest configuration, as click's `default_map` for every command of `group`."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        for path in (folder / "opwitness.toml", folder / "pyproject.toml"):
            if path.is_file() and (settings := _read(path)) is not None:
                return _for_each_command(group, settings)
        if (folder / "pyproject.toml").is_file() or (folder / ".git").exists():
            break
    return {}


def _for_each_command(command: click.Command, settings: dict[str, Any]) -> dict[str, Any]:
    if isinstance(command, click.Group):
        return {name: _for_each_command(each, settings) for name, each in command.commands.items()}
    return settings


def _read(path: Path) -> dict[str, Any] | None:
    text = read_text(path, max_bytes=_MAX_BYTES)
    is_ours = path.name == "opwitness.toml"
    if not is_ours and "opwitness" not in text:
        return None
    try:
        document = tomllib.loads(text)
        tool = document.get("tool")
        table = tool.get("opwitness") if isinstance(tool, dict) else None
        if is_ours and table is None:
            table = document
        elif is_ours and len(document) > 1:
            raise FieldError("", "has settings both in and outside [tool.opwitness]")
        if table is None:
            return None
        given = as_object(table, "" if table is document else "tool.opwitness", optional=_KEYS)
        return {_KEYS[key]: _convert(key, value, path.parent) for key, value in given.items()}
    except (tomllib.TOMLDecodeError, FieldError) as error:
        raise OpwitnessError(f"{path}: {error}") from None


def _convert(key: str, value: object, home: Path) -> object:
    if key in ("time", "timeout"):
        try:
            return options.Duration().convert(value, None, None)
        except click.BadParameter as error:
            raise FieldError(key, error.message) from None
    if key in ("cases", "jobs", "seed"):
        return as_integer(value, key, 0 if key == "seed" else 1)
    if key in ("ops", "import"):
        items = [as_text(item, key) for item in (value if isinstance(value, list) else [value])]
        return items if key == "ops" else [_rebase_code(item, home) for item in items]
    text = as_text(value, key)
    if key != "target":
        return _rebase(text, home)
    scheme, colon, place = text.partition(":")
    rebase = {"c": _rebase, "executorch": _rebase, "python": _rebase_code}.get(scheme)
    return f"{scheme}{colon}{rebase(place, home)}" if rebase and place else text


def _rebase(path: str, home: Path) -> str:
    """Paths in the file are relative to it, not to where the command is run."""
    if home == Path.cwd() or path.startswith(("/", "~")):
        return path
    return os.path.relpath(home / path)


def _rebase_code(place: str, home: Path) -> str:
    return _rebase(place, home) if place.endswith(".py") or os.sep in place else place
