"""The kernels that have been declared in this process, for a `python:` target to find."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

from opwitness.errors import OpwitnessError
from opwitness.oracles.op_spec import Function


class Declared(NamedTuple):
    kernel: Function
    reference: Function
    call: Function  # The kernel, as a sandbox calls it.
    supports: str
    getter: str  # As in `PythonOrigin.getters`.
    modules: Sequence[dict[str, Any]]  # The names of those that were loading, outermost last.


_by_op: dict[str, Declared] = {}


def add(op: str, declared: Declared) -> None:
    """A later load of the same file replaces its kernels, but one load may not reuse a name."""
    earlier = _by_op.get(op)
    if earlier and any(own is each for own in earlier.modules for each in declared.modules):
        raise OpwitnessError(f"{op} is declared twice; give each kernel its own `name`")
    _by_op[op] = declared


def in_module(module: ModuleType) -> dict[str, Declared]:
    """Those that the module declared as it loaded, itself or through those that it imports."""
    names = vars(module)
    return {op: each for op, each in _by_op.items() if any(names is own for own in each.modules)}


def find(op: str) -> Declared | None:
    return _by_op.get(op)
