"""Where `check` runs a kernel and its reference, if a plain fork of this process will not do."""

import contextlib
import dataclasses
from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple

import torch

from opwitness.errors import OpwitnessError
from opwitness.fuzz.ops.declared.kernels import Declaration
from opwitness.fuzz.ops.declared.records import REFERENCES
from opwitness.oracles.executor import Executor
from opwitness.oracles.loading.fork_server import Loaded
from opwitness.oracles.loading.imports import Imports
from opwitness.oracles.op_spec import Function
from opwitness.oracles.pytorch import internals
from opwitness.oracles.pytorch.devices.runtime import is_registered_backend, start_device
from opwitness.oracles.targets.devices.executor import DeviceLauncher
from opwitness.oracles.targets.python import serve_function, shipped


class _Reference(NamedTuple):
    """A prelude that gives a new interpreter the reference, which a fork would have had."""

    op: str
    load: Callable[[], Function]
    kernels: frozenset[tuple[str, str]] = frozenset()
    starts_threads: bool = False

    def enter(self) -> None:
        REFERENCES[self.op] = self.load()
        internals.import_dynamo()  # Or each sandbox would, for its first derivative.


def without_forks(imports: Imports, op: str) -> Imports:
    """The imports, such that the op's reference and kernel run in new interpreters."""
    prelude = _Reference(op, shipped(REFERENCES[op], "the reference"))
    return dataclasses.replace(imports, spawns=True, prelude=prelude)


def executor_on(device: str, declared: Declaration, imports: Imports) -> Executor:
    """The executor for a kernel on a device.

    One that is written in Python gets a fork if it can use one, since only that has all the kernels
    that this process has registered for it.
    """
    op = declared.record.name
    loaded = serve_function(op, declared.kernel, declared.supports)

    def started(load: Callable[[], Loaded], imports: Imports, *, spawns: bool) -> Executor:
        launcher = DeviceLauncher(device, spawns=spawns)
        return launcher.executor(op, load, imports, *launcher.describe(op, load, imports))

    modules = start_device(device).modules if is_registered_backend(device) else ()
    if modules and not imports.spawns:
        with contextlib.suppress(OpwitnessError):
            return started(lambda: loaded, imports, spawns=False)
    if "__main__" in modules:
        raise OpwitnessError(
            f"the device {device} must be registered by a module that can be imported, "
            "since a fork of this process cannot use it"
        )
    elsewhere = dataclasses.replace(imports, places=modules or _package_of(device))
    return started(shipped(loaded, "the kernel"), elsewhere, spawns=True)


def _package_of(device: str) -> tuple[str, ...]:
    """The package that registers a native backend, if it is not torch itself."""
    module = getattr(torch, device.partition(":")[0], None)
    package = module.__name__.partition(".")[0] if isinstance(module, ModuleType) else "torch"
    return () if package == "torch" else (package,)
