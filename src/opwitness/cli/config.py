"""Defaults from `opwitness.toml`, or from `[tool.opwitness]` in `pyproject.toml`."""

import os
import shlex
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import click

from opwitness.cli import options
from opwitness.errors import FieldError, OpwitnessError
from opwitness.kernels_c.options import BuildOptions
from opwitness.model.fields import as_integer, as_object, as_text, parse_nested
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
    "examples": "example_places",
    "model": "model_file",
    "c": "build",
}
_VULKAN = "executorch-pte:vulkan:"
_BUILD_LISTS = ("sources", "include", "defines", "flags", "link")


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
        document = cast("dict[str, Any]", parse_nested(tomllib.loads, text))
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
    except (ValueError, FieldError) as error:
        raise OpwitnessError(f"{path}: {error}") from None


def _convert(key: str, value: object, home: Path) -> object:
    if key in ("time", "timeout"):
        try:
            return options.Duration().convert(value, None, None)
        except click.BadParameter as error:
            raise FieldError(key, error.message) from None
    if key in ("cases", "jobs", "seed"):
        return as_integer(value, key, 0 if key == "seed" else 1)
    if key == "c":
        return _build_options(value, home)
    if key in ("ops", "import", "examples"):
        rebase_item = _rebase_code if key == "import" else _rebase
        return [item if key == "ops" else rebase_item(item, home) for item in _texts(value, key)]
    if not (text := as_text(value, key)).strip():
        raise FieldError(key, "is empty; leave it out for the default")
    if key != "target":
        return _rebase(text, home)
    if (library := text.removeprefix(_VULKAN)) != text:
        return _VULKAN + _rebase(library, home)
    scheme, colon, place = text.partition(":")
    rebase = {"c": _rebase, "executorch": _rebase, "python": _rebase_code}.get(scheme)
    return f"{scheme}{colon}{rebase(place, home)}" if rebase and place else text


def _texts(value: object, field: str) -> list[str]:
    return [as_text(item, field) for item in (value if isinstance(value, list) else [value])]


def _build_options(raw: object, home: Path) -> BuildOptions:
    given = as_object(raw, "c", optional=("compiler", *_BUILD_LISTS))

    def placed(path: str) -> str:
        return str(home / Path(path).expanduser())

    def listed(key: str) -> list[str]:
        value = given.get(key, [])
        if key == "defines" and isinstance(value, dict):
            return [f"{name}={int(v) if isinstance(v, bool) else v}" for name, v in value.items()]
        if key in ("flags", "link") and isinstance(value, str):
            try:
                return shlex.split(value)
            except ValueError as error:
                raise FieldError(f"c.{key}", str(error).lower()) from None
        return _texts(value, f"c.{key}")

    return BuildOptions(
        as_text(given.get("compiler", ""), "c.compiler"),
        tuple(map(placed, listed("sources"))),
        tuple(map(placed, listed("include"))),
        tuple(define.removeprefix("-D") for define in listed("defines")),
        tuple(_placed_flag(flag, placed) for flag in listed("flags")),
        tuple(_placed_flag(f, placed) if f.startswith("-") else placed(f) for f in listed("link")),
    )


def _placed_flag(flag: str, placed: Callable[[str], str]) -> str:
    """The compiler runs in each source's own folder."""
    return flag[:2] + placed(flag[2:]) if flag[:2] in ("-I", "-L") and flag[2:] else flag


def _rebase(path: str, home: Path) -> str:
    """Paths in the file are relative to it, not to where the command is run."""
    if home == Path.cwd() or path.startswith(("/", "~")):
        return path
    return os.path.relpath(home / path)


def _rebase_code(place: str, home: Path) -> str:
    return _rebase(place, home) if place.endswith(".py") or os.sep in place else place
