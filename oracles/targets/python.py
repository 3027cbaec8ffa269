"""Kernels written in Python: a module's `KERNELS = {"aten.add.Tensor": function}`."""

import dataclasses
import pickle
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import cloudpickle  # type: ignore[import-untyped]
from msgspec.structs import replace

from opwitness.errors import OpwitnessError
from opwitness.model.case import Args, Plan
from opwitness.model.effort import Effort
from opwitness.model.names import overload_name
from opwitness.model.origin import Origin, PythonOrigin
from opwitness.model.outcome import Outcome
from opwitness.model.schema import Schema
from opwitness.model.supported import parse_supported
from opwitness.model.target_names import names_a_file
from opwitness.oracles.executor import (
    Capabilities,
    Executor,
    Request,
    Results,
    as_batch,
    as_results,
)
from opwitness.oracles.loading.fork_server import Loaded, LoadingForkServer
from opwitness.oracles.loading.imports import Declare, Effects, Imports
from opwitness.oracles.loading.user_code import import_user_code, resolved
from opwitness.oracles.op_spec import Function, OpSpec
from opwitness.oracles.sandbox.fork_server import WarmForkServer
from opwitness.oracles.sandbox.process import Sandbox
from opwitness.oracles.targets import declared
from opwitness.oracles.targets.target import Target
from opwitness.oracles.triton import activation
from opwitness.oracles.triton.calls import call_python

T = TypeVar("T")

# An interpreted call costs as much as a hundred others, so shrinking could fill a whole run.
_WITH_TRITON = Capabilities(
    checker=activation.CHECKER, runs_on_torch=True, effort=Effort(shrinking_ratio=1.5)
)


class Table(NamedTuple):
    """What the run knows of the kernels, which only their own process holds."""

    origin: Origin
    supports: dict[str, str]
    ops: frozenset[str]
    has_triton: bool = False  # Whether they came with Triton kernels, which are then interpreted.


@dataclasses.dataclass(frozen=True)
class Kernels:
    """The function that a sandbox runs on the CPU."""

    by_op: Mapping[str, Function]

    def __call__(
        self, request: tuple[Schema, int, Plan], calls: Sequence[Args]
    ) -> tuple[Outcome, ...]:
        schema, fill, plan = request
        function = self.by_op[schema.op]
        return tuple([call_python(function, schema, args, fill, plan) for args in calls])


class PythonExecutor(Executor):
    capabilities = Capabilities(runs_on_torch=True)

    def __init__(self, sandbox: Sandbox, table: Table) -> None:
        self._sandbox = sandbox
        self.sandboxes = [self._sandbox]
        self.origin, self.ops = table.origin, table.ops
        if table.has_triton:
            self.capabilities = _WITH_TRITON
        self.supported_by_op = {
            overload_name(k): parse_supported(v, k) for k, v in table.supports.items()
        }

    @classmethod
    def of_function(
        cls, op: str, function: Function, imports: Imports, supports: str = ""
    ) -> "PythonExecutor":
        loaded = serve_function(op, function, supports)
        if not (imports.left_threads or imports.spawns):
            return cls(Sandbox(WarmForkServer(loaded.function)), loaded.description)
        # Unpickling imports the function's module, which must wait until after the last fork.
        server = LoadingForkServer(op, shipped(loaded, "the kernel"), imports)
        executor = cls(Sandbox(server), loaded.description)
        executor.capabilities = dataclasses.replace(
            executor.capabilities, starts_slowly=imports.spawns
        )
        return executor

    def prepare(self) -> None:
        self._sandbox.prepare()

    def run(self, op: OpSpec, requests: Sequence[Request]) -> Results:
        batches = [as_batch(each, (op.schema, each.fill, each.cases[0].plan)) for each in requests]
        return as_results(requests, self._sandbox.run(batches))


class Launcher:
    """Starts the kernels that `load` gives, on the CPU. A device has a subclass."""

    def describe(
        self, name: str, load: Callable[[], Loaded], imports: Imports
    ) -> tuple[Any, Effects]:
        """Load them in a temporary process, and return their description and side effects."""
        return LoadingForkServer(name, load, imports).describe()

    def executor(
        self,
        name: str,
        load: Callable[[], Loaded],
        imports: Imports,
        table: Table,
        effects: Effects,
    ) -> Executor:
        server = LoadingForkServer(name, load, imports, loads_late=effects.left_threads)
        return PythonExecutor(Sandbox(server), table)


ON_THE_CPU = Launcher()


def shipped(value: T, what: str) -> Callable[[], T]:
    """A picklable function that gives the value in a new interpreter. Lambdas may be in it."""
    try:
        return partial(pickle.loads, cloudpickle.dumps(value))
    except Exception as error:
        raise OpwitnessError(
            f"{what} must run in a new process, and cannot be pickled ({error}); "
            "define it at the top of a module that can be imported"
        ) from None


def load_python(place: str, imports: Imports, launcher: Launcher = ON_THE_CPU) -> Target:
    name, absolute = f"python:{place}", resolved(place)
    load = partial(_load_module, place, absolute, Path.cwd(), imports.declare)
    table, effects = launcher.describe(name, load, imports)
    if not brings_ops(table, effects):
        imports = imports.with_target(absolute) if absolute in imports.places else imports
        return python_target(name, load, imports, table, effects, launcher)
    target = python_target(name, load, imports.with_target(absolute), table, effects, launcher)
    return dataclasses.replace(target, imports=(absolute,))


def brings_ops(table: Table, effects: Effects) -> bool:
    """Whether it registers or declares an op that it implements, which the generators then need."""
    return not table.ops.isdisjoint({op for op, _ in effects.kernels} | effects.declared)


def python_target(
    name: str,
    load: Callable[[], Loaded],
    imports: Imports,
    table: Table,
    effects: Effects,
    launcher: Launcher,
) -> Target:
    """The target for `load`, whose trial in another process gave `table` and `effects`."""
    imports = imports.with_files_of(effects)
    return Target(name, launcher.executor(name, load, imports, table, effects), user_code=imports)


def _load_module(named: str, place: str, folder: Path, declare: Declare) -> Loaded:
    declare(module := import_user_code(place, folder))
    activation.require_usable(module)
    own = declared.in_module(module)
    table, supports = (
        getattr(module, "KERNELS", {} if own else None),
        getattr(module, "SUPPORTS", {}),
    )
    if not isinstance(table, Mapping):
        if hasattr(module, "Model") and hasattr(module, "get_inputs"):
            needs = "Model, ModelNew, get_inputs and get_init_inputs"
            raise OpwitnessError(
                f"{named} looks like a KernelBench problem, which must define {needs}"
            )
        form = 'KERNELS = {"aten.add.Tensor": function}'
        raise OpwitnessError(f"{named} must define {form}, or call opwitness.declare_kernel")
    file = place if names_a_file(place) else None
    origin = PythonOrigin(module.__name__, str(Path(file).parent if file else folder), file, {})
    if own and isinstance(supports, Mapping):
        table = {**table, **{op: each.call for op, each in own.items()}}
        given = {overload_name(str(key)): text for key, text in supports.items()}
        supports = given | {op: f"{given.get(op, '')} {each.supports}" for op, each in own.items()}
        origin = replace(origin, getters={op: each.getter for op, each in own.items()})
    return serve_kernels(table, supports, origin)


def serve_function(op: str, function: Function, supports: str) -> Loaded:
    origin = PythonOrigin(getattr(function, "__module__", None) or "", "", None, {})
    return serve_kernels({op: function}, {op: supports} if supports else {}, origin)


def serve_kernels(table: Mapping[str, Function], supports: object, origin: PythonOrigin) -> Loaded:
    """The function that a sandbox runs, and a `Table`."""
    place = origin.file or origin.module
    for key, function in table.items():
        if not isinstance(key, str) or not callable(function):
            raise OpwitnessError(f"{place}: KERNELS[{key!r}] must map a name to a function")
    keys = {overload_name(key): str(key) for key in table}
    if not isinstance(supports, Mapping) or not all(
        isinstance(text, str) and overload_name(str(key)) in keys for key, text in supports.items()
    ):
        raise OpwitnessError(f"{place}: SUPPORTS must map names in KERNELS to strings")
    functions = {overload_name(key): function for key, function in table.items()}
    texts = {str(key): str(text) for key, text in supports.items()}
    described = Table(replace(origin, keys=keys), texts, frozenset(keys), activation.has_kernels())
    return Loaded(Kernels(functions), described)
