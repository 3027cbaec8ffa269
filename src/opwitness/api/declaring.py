"""`declare_op` and `declare_kernel`, with which users describe their own code to the fuzzer."""

import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from opwitness.api.off_device import examples_on_cpu, reference_on_cpu
from opwitness.errors import OpwitnessError
from opwitness.fuzz.ops.declared.calls import Calls
from opwitness.fuzz.ops.declared.drawer import Drawer as Drawer
from opwitness.fuzz.ops.declared.kernels import declaration
from opwitness.fuzz.ops.declared.records import REFERENCES, Rules, declared_record, tolerance_for
from opwitness.fuzz.ops.inferred.inference import described_schema
from opwitness.fuzz.ops.inferred.live_calls import UnholdableError, case_arguments
from opwitness.fuzz.ops.registry import register
from opwitness.model.names import overload_name
from opwitness.model.schema import Schema
from opwitness.oracles.loading import imports
from opwitness.oracles.pytorch import internals
from opwitness.oracles.targets import declared as declared_kernels

Function = Callable[..., Any]

_GETTER = """import opwitness

torch.set_grad_enabled(False)
kernel = opwitness.declared({!r}).kernel"""


def declare_op(
    op: object,
    *,
    reference: Function | None = None,
    calls: Calls | None = None,
    examples: Sequence[Sequence[object]] = (),
    rules: Rules | None = None,
    compare: Literal["close", "exact"] = "close",
    contract: Mapping[str, object] | None = None,
) -> None:
    """Teach the fuzzer an op, in this process.

    `op` is a torch op, its name, or the schema of one that torch does not have. `reference` is
    called as the op would be. `calls` returns a legal call's arguments by name; without it, calls
    are derived from `examples`, or else from the schema. Each of `rules` is given a call's
    arguments as one mapping, whose tensors have `dtype`, `shape` and a numpy `array`, and is true
    if the call is legal.
    """
    tolerance = tolerance_for(compare, has_reference=reference is not None)
    schema = _schema(op, has_reference=reference is not None)
    try:
        held = [case_arguments(schema, each, {}) for each in examples]
    except UnholdableError as error:
        raise OpwitnessError(f"an example of {schema.op}: {error}") from None
    options = {"rules": rules, "tolerance": tolerance, "eager_decides": calls is None}
    register(declared_record(schema, reference, calls, held, contract, **options))  # type: ignore[arg-type]


def declare_kernel(
    kernel: Function,
    *,
    reference: Function,
    examples: Sequence[Sequence[object] | Mapping[str, object]] = (),
    calls: Calls | None = None,
    name: str | None = None,
    gradients: bool = False,
    contract: Mapping[str, object] | None = None,
    supports: str = "",
) -> None:
    """Make a function or a module the kernel of `user.NAME.default`, for `--target python:FILE`.

    Its calls are learned from `examples`, each a tuple of arguments, or are drawn by `calls`.
    """
    record, call, supported = declaration(
        kernel,
        reference_on_cpu(reference),
        examples=examples_on_cpu(examples),
        calls=calls,
        name=name,
        gradients=gradients,
        contract=contract,
        supports=supports,
    )
    stack = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    # Whatever called the loader is still running when a file is loaded again, and so is `__main__`.
    frames = takewhile(lambda frame: frame.f_globals.get("__name__") != imports.__name__, stack)
    loading = [frame.f_globals for frame in frames if frame.f_code.co_name == "<module>"]
    modules = [names for names in loading if names.get("__name__") != "__main__"]
    getter = _GETTER.format(record.name)
    entry = declared_kernels.Declared(kernel, reference, call, supported, getter, modules)
    declared_kernels.add(record.name, entry)
    register(record)


class Functions(NamedTuple):
    kernel: Function | None  # `None` for an op of `declare_op`'s.
    reference: Function


def declared(op: str) -> Functions:
    """The functions that have been declared for an op, which a repro calls."""
    if (name := overload_name(op)) not in REFERENCES:
        raise OpwitnessError(f"no reference has been declared for {name}")
    entry = declared_kernels.find(name)
    return Functions(entry.kernel if entry else None, REFERENCES[name])


def _schema(op: object, *, has_reference: bool) -> Schema:
    if isinstance(op, str) and "(" in op:
        try:
            schema = replace(internals.parse_schema(op), text=op)
        except RuntimeError:
            raise OpwitnessError(f"{op!r} is not the schema of an op") from None
        if not has_reference and not internals.has_op(schema.op):
            raise OpwitnessError(f"torch does not have {schema.op}, so it needs a reference")
        return schema
    name = name_of(op)
    if not internals.has_op(name):
        raise OpwitnessError(f"torch does not have {name}; register it first, or give its schema")
    return described_schema(name)


def name_of(op: object) -> str:
    """The overload's name, given a name, an overload, a packet or a `custom_op` function."""
    return overload_name(str(internals.unwrapped(op)))
