"""Kernels written in Python: a module's `KERNELS = {"aten.add.Tensor": function}`."""

import dataclasses
import pickle
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from opwitness.errors import OpwitnessError
from opwitness.model.case import Args, Plan
from opwitness.model.names import overload_name
from opwitness.model.origin import PythonOrigin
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
from opwitness.oracles.sandbox.fork_server import ForkServer, WarmForkServer
from opwitness.oracles.sandbox.process import Sandbox
from opwitness.oracles.targets import declared
from opwitness.oracles.targets.target import Target
from opwitness.oracles.triton.calls import call_python


class Table(NamedTuple):
    """What the run knows of the kernels, which only their own process holds."""

    origin: PythonOrigin
    supports: dict[str, str]


class PythonExecutor(Executor):
    capabilities = Capabilities(runs_on_torch=True)

    def __init__(self, server: ForkServer, table: Table) -> None:
        self._sandbox = Sandbox(server)
        self.sandboxes = [self._sandbox]
        self.origin, self.ops = table.origin, frozenset(table.origin.keys)
        self.supported_by_op = {
            overload_name(k): parse_supported(v, k) for k, v in table.supports.items()
        }

    @classmethod
    def of_function(
        cls, op: str, function: Function, imports: Imports, supports: str = ""
    ) -> "PythonExecutor":
        origin = PythonOrigin(getattr(function, "__module__", None) or "", "", None, {})
        loaded = serve_kernels({op: function}, {op: supports} if supports else {}, origin)
        if not imports.left_threads:
            return cls(WarmForkServer(loaded.function), loaded.description)
        # Unpickling imports the function's module, which must wait until after the last fork.
        load = partial(pickle.loads, pickle.dumps(loaded))
        return cls(LoadingForkServer(origin.module, load, imports), loaded.description)

    def run(self, op: OpSpec, requests: Sequence[Request]) -> Results:
        batches = [as_batch(each, (op.schema, each.fill, each.cases[0].plan)) for each in requests]
        return as_results(requests, self._sandbox.run(batches))


def load_python(place: str, imports: Imports) -> Target:
    name, absolute = f"python:{place}", resolved(place)
    load = partial(_load_module, place, absolute, Path.cwd(), imports.declare)
    table, effects = LoadingForkServer(name, load, imports).describe()
    if not brings_ops(table, effects):
        imports = imports.with_target(absolute) if absolute in imports.places else imports
        return python_target(name, load, imports, table, effects)
    target = python_target(name, load, imports.with_target(absolute), table, effects)
    return dataclasses.replace(target, imports=(absolute,))


def brings_ops(table: Table, effects: Effects) -> bool:
    """Whether it registers or declares an op that it implements, which the generators then need."""
    return not table.origin.keys.keys().isdisjoint(
        {op for op, _ in effects.kernels} | effects.declared
    )


def python_target(
    name: str, load: Callable[[], Loaded], imports: Imports, table: Table, effects: Effects
) -> Target:
    """The target for `load`, whose trial in another process gave `table` and `effects`."""
    imports = imports.with_files_of(effects)
    server = LoadingForkServer(name, load, imports, loads_late=effects.left_threads)
    return Target(name, PythonExecutor(server, table), user_code=imports)


def _load_module(named: str, place: str, folder: Path, declare: Declare) -> Loaded:
    declare(module := import_user_code(place, folder))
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
    return Loaded(partial(_call, functions), Table(replace(origin, keys=keys), texts))


def _call(
    functions: Mapping[str, Function], request: tuple[Schema, int, Plan], calls: Sequence[Args]
) -> tuple[Outcome, ...]:
    schema, fill, plan = request
    function = functions[schema.op]
    return tuple([call_python(function, schema, args, fill, plan) for args in calls])
