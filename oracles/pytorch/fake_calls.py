"""Calls a function on tensors that have no data. This runs inside a sandbox."""

import contextlib
from collections.abc import Sequence

import torch
from msgspec.structs import replace

from opwitness.model import argument_roles
from opwitness.model.case import Args, map_tensors
from opwitness.model.outcome import SKIPPED, Outcome, in_their_places, masked
from opwitness.model.schema import Schema
from opwitness.model.tensor import Spec, Tensor
from opwitness.oracles.op_spec import Function
from opwitness.oracles.pytorch import internals, symbolic_sizes
from opwitness.oracles.pytorch.real_calls import invoke, read_results, refusal, torch_arguments
from opwitness.oracles.pytorch.tensors import allocate, dtype_name, spec_of


def call_fake(function: Function, schema: Schema, args: Args) -> Outcome:
    """An outcome whose outputs have metadata and no data."""
    try:
        return _call(function, schema, args, is_fake=True)
    except internals.NEEDS_SYMBOLS:
        return call_traced(function, schema, [args], symbolic=False)[0]
    except Exception as error:
        return refusal(error)


def call_meta(function: Function, schema: Schema, args: Args) -> Outcome:
    try:
        on_meta = argument_roles.on_device(args, "meta")
        return _call(function, schema, on_meta, is_fake=False)
    except Exception as error:
        outcome = refusal(error)
    # With no symbols, the device has no way to say a size or value that depends on the data.
    is_beyond_it = internals.depends_on_data(schema.op)
    return replace(outcome, status="unsupported") if is_beyond_it else outcome


def _call(function: Function, schema: Schema, args: Args, *, is_fake: bool) -> Outcome:
    inputs: dict[str, torch.Tensor] = {}

    def build(label: str, tensor: Tensor) -> torch.Tensor:
        meta = allocate(tensor.spec, "meta")
        inputs[label] = internals.as_fake(meta) if is_fake else meta
        return inputs[label]

    built = torch_arguments(schema, map_tensors(args, build))
    with internals.faking(falls_back=not schema.outs) if is_fake else contextlib.nullcontext():
        result = invoke(function, schema, built)
    outputs, views = read_results(result, schema, built, inputs, lambda t: Tensor(spec_of(t), b""))
    return Outcome("ok", outputs, views=views)


def call_traced(
    function: Function, schema: Schema, calls: Sequence[Args], *, symbolic: bool
) -> tuple[Outcome, ...]:
    """Trace the first call, and read off that trace the outputs of each call that it admits."""
    built = [
        torch_arguments(schema, map_tensors(args, lambda _, t: allocate(t.spec))) for args in calls
    ]
    sizes = [p.name for p in schema.parameters if p.type == "SymInt" and symbolic]

    def with_written(**args: object) -> list[object]:
        result = invoke(function, schema, args)
        returned = [*result] if isinstance(result, tuple | list) else [result]
        if schema.returned != "scalar" or not schema.is_aten:
            returned = [each if isinstance(each, torch.Tensor) else None for each in returned]
        return schema.outputs(returned, args)

    try:
        evaluate = symbolic_sizes.trace(with_written, built[0], sizes, symbolic)
    except Exception as error:
        return (_traced_refusal(error), *[SKIPPED] * (len(calls) - 1))

    def read_off(args: Args) -> Outcome:
        try:
            results = evaluate(args)
        except Exception as error:
            return _traced_refusal(error)
        return _outcome(results, schema, args)

    return tuple(map(read_off, built))


def _traced_refusal(error: Exception) -> Outcome:
    outcome = replace(refusal(error), least=())
    # Declining to guess what only the data can tell is the sound answer.
    if isinstance(error, internals.NEEDS_DATA):
        return replace(outcome, status="unsupported")
    return outcome


def _outcome(
    results: Sequence[symbolic_sizes.Inferred | None] | None, schema: Schema, args: Args
) -> Outcome:
    if results is None:
        return SKIPPED

    def tensors(shape: str) -> tuple[Tensor, ...]:
        specs = [r and Spec(dtype_name(r.dtype), getattr(r, shape), r.strides) for r in results]
        outputs = [Tensor(spec, b"") if spec else None for spec in specs]
        return masked(in_their_places(outputs, schema), args)

    return Outcome("ok", tensors("shape"), least=tuple(each.shape for each in tensors("least")))


def warm_up() -> None:
    """Pay for torch's lazy imports once, before forking, and not in every child."""
    # A child forked after OpenMP has started threads would hang.
    torch.set_num_threads(1)
    table = internals.as_fake(torch.empty(2, 2, device="meta"))
    with internals.faking():
        torch.cat([table + table, table]).sum(0)


def warm_up_tracing() -> None:
    """Also warm up tracing with symbols, which takes half a second."""
    args = {"self": torch.empty(2, 3), "other": torch.empty(3)}
    symbolic_sizes.trace(internals.find_op("aten.add.Tensor"), args, (), symbolic=True)(args)
