"""Defaults from `opwitness.toml`, or from `[tool.opwitness]` in `pyproject.toml`."""

import dataclasses
import os
import shlex
import stat
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click
from msgspec.structs import replace

from opwitness.cli import options
from opwitness.cli.messages import warn
from opwitness.errors import FieldError, OpwitnessError
from opwitness.kernels_c.options import BuildOptions, FileFlags
from opwitness.model.fields import as_integer, as_object, as_text, parse_nested
from opwitness.model.priority import LEVELS
from opwitness.model.target_names import is_path, names_a_file
from opwitness.system.files import read_text

if TYPE_CHECKING:
    from opwitness.model.contract import Contract

_MAX_BYTES = 4 << 20
# Each key, with the name of the parameter that it sets.
_KEYS = {
    "ops": "patterns",
    "target": "target",
    "device": "device",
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
    "far": "far",
    "fail-on": "fail_on",
    "c": "build",
    "contract": "contracts",
}
_VULKAN = "executorch-pte:vulkan:"
_BUILD_LISTS = ("sources", "include", "defines", "flags", "link")
_BUILD_KEYS = ("compiler", "compile_commands", "file_flags", "runner", *_BUILD_LISTS)


def configured_defaults(group: click.Group) -> dict[str, Any]:
    """The project's nearest configuration, as click's `default_map` for each command of `group`."""
    for folder in _folders_to_search():
        for path in filter(Path.is_file, (folder / "opwitness.toml", folder / "pyproject.toml")):
            if not (reason := _why_foreign(path)):
                if (settings := _read(path)) is not None:
                    return _for_each_command(group, settings)
            elif _may_hold_settings(path):
                warn(f"ignored {str(path)!r}, since {reason}")
                return {}
    return {}


def _folders_to_search() -> Iterator[Path]:
    """The current folder and its parents, up to the project's top, home or a shared folder."""
    home = os.path.realpath(os.path.expanduser("~"))  # noqa: PTH111 (`Path.home` may raise)
    for folder in (Path.cwd(), *Path.cwd().parents):
        yield folder
        is_top = (folder / "pyproject.toml").is_file() or (folder / ".git").exists()
        if is_top or str(folder) == home or _is_shared(folder):
            return


def _is_shared(folder: Path) -> bool:
    """Whether the folder is meant for every user's files, as /tmp is."""
    mode = folder.stat().st_mode
    return bool(mode & stat.S_ISVTX and mode & (stat.S_IWGRP | stat.S_IWOTH))


def _why_foreign(path: Path) -> str | None:
    """Why a file is not trusted as the user's own, or `None`. Its settings could run any code."""
    here, folder = Path.cwd(), path.parent
    if folder != here and _is_shared(folder):
        return "it is in a folder that all users share"
    if folder == here and not (_is_shared(here) or here.stat().st_mode & stat.S_IWOTH):
        return None  # The user chose this folder, and no stranger can write to it.
    # Trust the current folder's owner too: in a container, another user often owns the checkout.
    trusted = {0, os.geteuid(), here.stat().st_uid}
    if strangers := {path.lstat().st_uid, path.stat().st_uid} - trusted:
        return f"it belongs to user {min(strangers)}, who does not own the current folder"
    return None


def _may_hold_settings(path: Path) -> bool:
    try:
        return path.name == "opwitness.toml" or "opwitness" in read_text(path, max_bytes=_MAX_BYTES)
    except OpwitnessError:
        return False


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
        return {_KEYS[key]: _convert(key, value, path) for key, value in given.items()}
    except (ValueError, FieldError) as error:
        raise OpwitnessError(f"{path}: {error}") from None


def _convert(key: str, value: object, path: Path) -> object:
    home = path.parent
    if key == "contract":
        return _contracts(value, path)
    if key in ("time", "timeout"):
        try:
            return options.seconds(value)
        except click.BadParameter as error:
            raise FieldError(key, error.message) from None
    if key in ("cases", "jobs", "seed"):
        return as_integer(value, key, 0 if key == "seed" else 1)
    if key == "far":
        if not isinstance(value, bool):
            raise FieldError(key, "expected true or false")
        return value
    if key == "fail-on":
        return as_text(value, key, LEVELS)
    if key == "c":
        return _build_options(value, home)
    if key in ("ops", "import", "examples"):
        rebase_item = _rebase_code if key == "import" else _rebase
        return [item if key == "ops" else rebase_item(item, home) for item in _texts(value, key)]
    if not (text := as_text(value, key)).strip():
        raise FieldError(key, "is empty; leave it out for the default")
    if key == "device":
        return text
    if key != "target":
        return _rebase(text, home)
    if (library := text.removeprefix(_VULKAN)) != text:
        return _VULKAN + _rebase(library, home)
    scheme, colon, place = text.partition(":")
    return f"{scheme}{colon}{_rebase(place, home)}" if is_path(scheme, place) else text


def _texts(value: object, field: str) -> list[str]:
    return [as_text(item, field) for item in (value if isinstance(value, list) else [value])]


def _contracts(raw: object, path: Path) -> tuple["Contract", ...]:
    """The tables under `[[contract]]`, or the one under `[contract]`."""
    from opwitness.model.contract import parse_contract  # It needs numpy, which is slow to import.

    contracts = []
    tables = raw if isinstance(raw, list) else [raw]
    for at, table in enumerate(tables):
        field = f"contract[{at}]" if len(tables) > 1 else "contract"
        if isinstance(table, dict) and (stray := [k for k in table if k in _KEYS and k != "ops"]):
            cause = "is not a key of a contract; move it above the first table in the file"
            raise FieldError(f"{field}.{stray[0]}", cause)
        contract = parse_contract(table, field, needs_ops=True)
        contracts.append(replace(contract, source=f"{path}: {field}"))
    return tuple(contracts)


def _build_options(raw: object, home: Path) -> BuildOptions:
    """The table `c`. An architecture's own table adds to its lists, and replaces the rest."""
    given = as_object(raw, "c", optional=(*_BUILD_KEYS, "arch", *options.ARCHES))
    common, by_arch = _build_table(given, "c", home), []
    for arch in filter(given.__contains__, options.ARCHES):
        table = as_object(given[arch], f"c.{arch}", optional=_BUILD_KEYS)
        own = _build_table(table, f"c.{arch}", home)
        changes = {key: getattr(own, key) for key in table}
        for key in changes.keys() & {"file_flags", *_BUILD_LISTS}:
            changes[key] = getattr(common, key) + changes[key]
        by_arch.append(dataclasses.replace(common, arch=_arch(arch), **changes))
    arch = _arch(as_text(given.get("arch", "native"), "c.arch", options.ARCHES))
    return dataclasses.replace(common, arch=arch, by_arch=tuple(by_arch))


def _arch(name: str) -> str:
    return "" if name == "native" else name


def _build_table(given: dict[str, Any], table: str, home: Path) -> BuildOptions:
    def placed(path: str) -> str:
        return str(home / Path(path).expanduser())

    def listed(key: str) -> list[str]:
        value = given.get(key, [])
        if key == "defines" and isinstance(value, dict):
            return [f"{name}={int(v) if isinstance(v, bool) else v}" for name, v in value.items()]
        return (_words if key in ("flags", "link") else _texts)(value, f"{table}.{key}")

    def file_flags(pattern: str, value: object) -> FileFlags:
        words = _words(value, f"{table}.file_flags.{pattern!r}")
        flags = (_placed_flag(flag, placed) for flag in words)
        return FileFlags(str(home), os.path.expanduser(pattern), tuple(flags))  # noqa: PTH111

    if not isinstance(by_glob := given.get("file_flags", {}), dict):
        example = '{"src/*_avx2.c" = ["-mavx2"]}'
        raise FieldError(f"{table}.file_flags", f"expected a table, such as {example}")
    database = given.get("compile_commands")
    if database is not None:
        field = f"{table}.compile_commands"
        database = "" if database is False else placed(as_text(database, field))
    runner = _words(given.get("runner", []), f"{table}.runner")
    if runner and "/" in runner[0]:
        runner[0] = placed(runner[0])

    return BuildOptions(
        as_text(given.get("compiler", ""), f"{table}.compiler"),
        tuple(map(placed, listed("sources"))),
        tuple(map(placed, listed("include"))),
        tuple(define.removeprefix("-D") for define in listed("defines")),
        tuple(_placed_flag(flag, placed) for flag in listed("flags")),
        tuple(_placed_flag(f, placed) if f.startswith("-") else placed(f) for f in listed("link")),
        file_flags=tuple(file_flags(*each) for each in by_glob.items()),
        compile_commands=database,
        home=str(home),
        runner=tuple(runner),
    )


def _words(value: object, field: str) -> list[str]:
    """A list of flags, or one string of them as a shell would split it."""
    if isinstance(value, dict):
        raise FieldError(field, "expected a list of flags; a key with a dot in it needs quotes")
    try:
        return shlex.split(value) if isinstance(value, str) else _texts(value, field)
    except ValueError as error:
        raise FieldError(field, str(error).lower()) from None


def _placed_flag(flag: str, placed: Callable[[str], str]) -> str:
    """Make the path in `-I` or `-L` absolute, since the compiler runs in the target's folder."""
    return flag[:2] + placed(flag[2:]) if flag[:2] in ("-I", "-L") and flag[2:] else flag


def _rebase(path: str, home: Path) -> str:
    """Turn a path that is relative to the file into one relative to the current folder."""
    if home == Path.cwd() or path.startswith(("/", "~")):
        return path
    return os.path.relpath(home / path)


def _rebase_code(place: str, home: Path) -> str:
    return _rebase(place, home) if names_a_file(place) else place
