"""Targets that other packages add, through the entry point group `opwitness.targets`."""

import functools
import os
from collections.abc import Mapping
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from opwitness.errors import OpwitnessError
from opwitness.kernels_c.options import BuildOptions
from opwitness.model.origin import PythonOrigin
from opwitness.oracles.targets.base import Kernels, Target
from opwitness.oracles.targets.c import CKernels
from opwitness.oracles.targets.python import PythonKernels
from opwitness.oracles.user_code import import_user_code, stdout_to_stderr


def installed() -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group="opwitness.targets")}


def load(entry: EntryPoint, place: str, build: BuildOptions) -> Target:
    """The entry is a function of the text after the colon, which returns its kernels."""
    name, module = f"{entry.name}:{place}".removesuffix(":"), import_user_code(entry.module)
    try:
        with stdout_to_stderr():
            function = functools.reduce(getattr, (entry.attr or "").split("."), module)
            given = function(place)  # type: ignore[operator]
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise OpwitnessError(f"the target {name} did not load: {cause}") from None
    kernels: Kernels
    if isinstance(given, Mapping):
        origin = PythonOrigin(entry.module, str(Path.cwd()), None, {}, f"{entry.attr}({place!r})")
        kernels = PythonKernels(given, getattr(module, "SUPPORTS", {}), origin)
    elif isinstance(given, os.PathLike):
        kernels = CKernels(Path(given), build)
    else:
        raise OpwitnessError(f"{entry.value} must return a mapping of kernels, or a path")
    return Target(
        name, kernels, versions={entry.dist.name: entry.dist.version} if entry.dist else {}
    )
