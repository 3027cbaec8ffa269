"""The executor for a device, and how its worker is started."""

import dataclasses
import os
import signal
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, NoReturn

from msgspec.structs import replace

from opwitness.model.case import Case
from opwitness.model.devices import DeviceInfo
from opwitness.model.effort import FULL, Effort
from opwitness.model.origin import DeviceOrigin
from opwitness.model.schema import Schema
from opwitness.model.search_space import SearchSpace
from opwitness.oracles.executor import Capabilities, Executor
from opwitness.oracles.loading.fork_server import Loaded, LoadingForkServer
from opwitness.oracles.loading.imports import Effects, Imports, Prelude
from opwitness.oracles.pytorch import internals
from opwitness.oracles.pytorch.devices.plain import use_full_precision
from opwitness.oracles.pytorch.devices.runtime import is_registered_backend, start_device
from opwitness.oracles.sandbox import fork_server
from opwitness.oracles.targets.devices.faults import DeviceSandbox
from opwitness.oracles.targets.devices.worker import DeviceWorker
from opwitness.oracles.targets.python import Kernels, Launcher, PythonExecutor, Table
from opwitness.oracles.targets.target import Target
from opwitness.oracles.triton.activation import leave_triton_alone

# Each fresh process must start the runtime and load the user's code, which takes seconds.
_WITH_A_RUNTIME = Effort(most_tries=3, flaky_tries=3, replays=(2, 6))
_SECONDS_TO_START = 10


class _WorkerPrelude(NamedTuple):
    """What a worker does before any of the user's code loads."""

    then: Prelude | None
    kernels: frozenset[tuple[str, str]] = frozenset()
    starts_threads: bool = False

    def enter(self) -> None:
        leave_triton_alone()
        use_full_precision()
        if self.then:
            self.then.enter()


class DeviceExecutor(PythonExecutor):
    """Python kernels, whose tensors are on a device."""

    def can_express(self, case: Case) -> bool:
        return not case.is_vast and super().can_express(case)


class DeviceOpsExecutor(DeviceExecutor):
    """Torch's ops, for which the dispatcher chooses the device's own kernels."""

    def implements(self, schema: Schema) -> bool:
        return internals.has_op(schema.op)

    @property
    def space(self) -> SearchSpace:
        return replace(super().space, is_pytorchs=True)


class DeviceLauncher(Launcher):
    """Starts kernels on a device. `describe` must come first, and fails if the device is absent.

    The fork server is a new interpreter, since the run may have started CUDA or autograd's threads.
    It never starts the device: each sandbox does. With `runs_ops`, the kernels are torch's ops.
    """

    _info: DeviceInfo
    _may_fork: bool  # The fork server can load the user's code, for all of its sandboxes.

    def __init__(self, device: str, *, runs_ops: bool = False, spawns: bool = True) -> None:
        self._device, self._runs_ops, self._spawns = device, runs_ops, spawns

    def describe(self, name: str, load: Callable[[], Loaded], imports: Imports) -> Any:
        server = self._server(name, partial(_load_to_describe, self._device, load), imports)
        (table, self._info, self._may_fork), effects = server.describe()
        return table, effects

    def executor(
        self,
        name: str,
        load: Callable[[], Loaded],
        imports: Imports,
        table: Table,
        effects: Effects,
    ) -> Executor:
        # Loading code may start a native runtime, as `torch.cuda.is_available()` does.
        is_late = effects.left_threads or imports.left_threads or not self._may_fork
        load = partial(_load_worker, self._device, load, is_late=is_late)
        server = self._server(name, load, imports, is_late=is_late)
        kind = DeviceOpsExecutor if self._runs_ops else DeviceExecutor
        # A runtime's libraries and caches grow by design, so no growth is called a leak.
        executor = kind(DeviceSandbox(server, leaks_as=None), table)
        executor.capabilities = Capabilities(
            takes_any_size=False,
            runs_on_torch=True,
            shares_eagers_checks=self._runs_ops,
            device=self._info,
            starts_slowly=True,
            effort=_WITH_A_RUNTIME if is_late else FULL,
        )
        return executor

    def _server(
        self, name: str, load: Callable[[], Loaded], imports: Imports, *, is_late: bool = False
    ) -> LoadingForkServer:
        return LoadingForkServer(
            name,
            load,
            dataclasses.replace(imports, prelude=_WorkerPrelude(imports.prelude)),
            is_reference=self._runs_ops,
            spawns=self._spawns,
            loads_late=is_late,
            warms_up=False,  # A fake call asks whether CUDA is there, and a fork then lacks it.
        )


def _load_to_describe(device: str, load: Callable[[], Loaded]) -> Loaded:
    kernels, table = load()
    may_fork = _starts_in_a_fork(device)
    return Loaded(kernels, (table, start_device(device), may_fork))


def _load_worker(device: str, load: Callable[[], Loaded], *, is_late: bool) -> Loaded:
    kernels = load().function
    kernel_of = kernels.by_op.__getitem__ if isinstance(kernels, Kernels) else internals.find_op
    if is_late:
        start_device(device)  # Now, since no call is being timed.
    else:
        internals.import_dynamo()  # Or each sandbox would, on its first call.
    return Loaded(DeviceWorker(device, kernel_of))


def _starts_in_a_fork(name: str) -> bool:
    """Whether the device is written in Python, and a fork of this process can use it."""
    if not is_registered_backend(name):
        return False

    def try_it() -> NoReturn:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_SECONDS_TO_START)
        os._exit(0 if start_device(name).modules else 1)

    return os.waitpid(fork_server.fork(try_it), 0)[1] == 0


def load_ops_on(device: str, imports: Imports) -> Target:
    """The target `torch`, with the device's kernels as its kernel path."""
    launcher, name = DeviceLauncher(device, runs_ops=True), f"the worker for {device}"
    load = partial(Loaded, _no_kernels, Table(DeviceOrigin(), {}, frozenset()))
    table, effects = launcher.describe(name, load, imports)
    return Target("torch", launcher.executor(name, load, imports, table, effects))


def _no_kernels(*_: object) -> None:
    """Stands where a module's kernels would, so that the worker looks each op up in torch."""
