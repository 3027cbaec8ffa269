"""Targets that other packages add, through the entry point group `opwitness.targets`."""

import dataclasses
import functools
import importlib
import os
from collections.abc import Mapping
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any

from opwitness.errors import OpwitnessError
from opwitness.kernels_c.options import BuildOptions
from opwitness.model.origin import PythonOrigin
from opwitness.oracles.loading.fork_server import Loaded
from opwitness.oracles.loading.imports import Imports
from opwitness.oracles.targets.c import CExecutor
from opwitness.oracles.targets.python import Launcher, brings_ops, python_target, serve_kernels
from opwitness.oracles.targets.target import Target


def installed() -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group="opwitness.targets")}


def load(
    entry: EntryPoint, place: str, build: BuildOptions, imports: Imports, launcher: Launcher
) -> Target:
    """Load a plug-in, whose entry takes the text after the colon and returns its kernels."""
    name = f"{entry.name}:{place}".removesuffix(":")
    call = functools.partial(_call_entry, name, entry.module, entry.attr or "", place)
    given, effects = launcher.describe(name, call, imports)
    if isinstance(given, Path):
        target = Target(name, CExecutor(given, build), user_code=imports.with_files_of(effects))
    elif brings_ops(given, effects):
        target = python_target(
            name, call, imports.with_target(name, call), given, effects, launcher
        )
        target = dataclasses.replace(target, imports=(entry.module,))
    else:
        target = python_target(name, call, imports, given, effects, launcher)
    versions = {entry.dist.name: entry.dist.version} if entry.dist else {}
    return dataclasses.replace(target, versions=versions)


@functools.cache  # A function that registers ops may not run twice.
def _call_entry(name: str, module_name: str, attribute: str, place: str) -> Loaded:
    folder = Path.cwd()
    try:
        module = importlib.import_module(module_name)
        function: Any = functools.reduce(getattr, attribute.split("."), module)
        given = function(place)
    except (Exception, SystemExit) as error:
        cause = f"{type(error).__name__}: {error}"
        raise OpwitnessError(f"the target {name} did not load: {cause}") from None
    if isinstance(given, os.PathLike):
        return Loaded(lambda *_: None, Path(given).absolute())
    if not isinstance(given, Mapping):
        raise OpwitnessError(
            f"{module_name}:{attribute} must return a mapping of kernels, or a path"
        )
    origin = PythonOrigin(module_name, str(folder), None, {}, f"{attribute}({place!r})")
    return serve_kernels(given, getattr(module, "SUPPORTS", {}), origin)
