"""Kernels written in Python: a module's `KERNELS = {"aten.add.Tensor": function}`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from opwitness.errors import OpwitnessError
from opwitness.model.case import Args
from opwitness.model.domain import parse_domain
from opwitness.model.names import overload_name
from opwitness.model.origin import PythonOrigin
from opwitness.model.outcome import Outcome
from opwitness.model.schema import Schema
from opwitness.oracles.isolation import Sandbox
from opwitness.oracles.nursery import ForkedNursery
from opwitness.oracles.targets.base import Kernels, Request
from opwitness.oracles.torch_calls import Function, call_real, fill_new_memory
from opwitness.oracles.torch_paths import run_cases
from opwitness.oracles.user_code import import_user_code, names_a_file


class PythonKernels(Kernels):
    runs_on_torch = True

    def __init__(
        self, table: Mapping[str, Function], supports: Mapping[str, str], origin: PythonOrigin
    ) -> None:
        place = origin.file or origin.module
        for key, function in table.items():
            if not isinstance(key, str) or not callable(function):
                raise OpwitnessError(f"{place}: KERNELS[{key!r}] must map a name to a function")
        keys = {overload_name(key): key for key in table}
        if not isinstance(supports, Mapping) or not all(
            isinstance(text, str) and overload_name(str(key)) in keys
            for key, text in supports.items()
        ):
            raise OpwitnessError(f"{place}: SUPPORTS must map names in KERNELS to strings")
        self._functions = {op: table[key] for op, key in keys.items()}
        self._sandbox = Sandbox(ForkedNursery(self._call))
        self.ops = frozenset(keys)
        self.domains = {overload_name(k): parse_domain(text, k) for k, text in supports.items()}
        self.origin = replace(origin, keys=keys)

    @classmethod
    def from_module(cls, place: str) -> "PythonKernels":
        module = import_user_code(place)
        table = getattr(module, "KERNELS", None)
        if not isinstance(table, Mapping):
            raise OpwitnessError(f'{place} must define KERNELS = {{"aten.add.Tensor": function}}')
        file = Path(place).expanduser().resolve() if names_a_file(place) else None
        folder = file.parent if file else Path.cwd()
        origin = PythonOrigin(module.__name__, str(folder), str(file) if file else None, {})
        return cls(table, getattr(module, "SUPPORTS", {}), origin)

    def _call(
        self, request: tuple[tuple[Schema, int], object], calls: Sequence[Args]
    ) -> tuple[Outcome, ...]:
        (schema, fill), _ = request
        fill_new_memory(fill)
        return tuple([call_real(self._functions[schema.op], schema, args) for args in calls])

    def run(
        self, schema: Schema, requests: Sequence[Request], fill: int
    ) -> list[list[tuple[Outcome, ...]]]:
        batches = [([case.calls for case in each.cases], each.seconds) for each in requests]
        return run_cases(self._sandbox, (schema, fill), batches)

    def restart(self) -> None:
        self._sandbox.stop()

    def close(self) -> None:
        self._sandbox.close()
