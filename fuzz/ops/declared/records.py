"""Makes the record of a declared op or kernel."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch

from opwitness.errors import OpwitnessError
from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.ops.declared.calls import Calls, CallsGenerator
from opwitness.fuzz.ops.declared.errors import RuleError, cause_of
from opwitness.fuzz.ops.declared.hints import hints_from
from opwitness.fuzz.ops.inferred.inference import guessed_op, with_examples
from opwitness.fuzz.ops.inferred.template import Template
from opwitness.model.case import Args
from opwitness.model.contract import parse_contract
from opwitness.model.schema import Schema
from opwitness.oracles.numerics.reference_calls import contiguous, widened
from opwitness.oracles.numerics.simulated import Simulated
from opwitness.oracles.numerics.tolerances import EXACT, Measured, Tolerance
from opwitness.oracles.op_spec import Function, OpSpec, Rule, StandIn
from opwitness.oracles.pytorch.nested import gradients_if_needed, mapped
from opwitness.oracles.pytorch.writes import Watched

Rules = Mapping[str, Callable[[Mapping[str, Any]], object]]

# By op. Users' references need not be picklable: they may be lambdas, or hold locks or C functions.
REFERENCES: dict[str, Function] = {}


def call_on_contiguous(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Call a reference, which need not handle strides. What it writes reaches the given tensors."""
    copies: list[tuple[torch.Tensor, Watched]] = []

    def plain(value: object) -> object:
        if not isinstance(value, torch.Tensor) or value.is_contiguous():
            return value
        copies.append((value, copy := Watched(value.contiguous())))
        return copy.tensor

    with gradients_if_needed((args, kwargs)):
        result = function(*mapped(args, plain), **mapped(kwargs, plain))
        for given, copy in copies:
            if copy.is_written():
                given.copy_(copy.tensor)
    return result


def _call_reference(op: str, /, *args: Any, **kwargs: Any) -> Any:
    """Pickles as the op's name, since the forked sandbox already has the function."""
    return call_on_contiguous(REFERENCES[op], *args, **kwargs)


def declared_record(
    schema: Schema,
    reference: Function | None,
    calls: Calls | None,
    examples: Sequence[Args],
    contract: Mapping[str, object] | None,
    *,
    rules: Rules | None = None,
    tolerance: Tolerance,
    takes_float64: bool = True,
    **spec_fields: Any,
) -> Op:
    promised = None if contract is None else parse_contract(contract, "contract", needs_ops=False)
    if promised:
        promised.check_names(schema)
    stand_in = None
    if reference is not None:
        REFERENCES[schema.op] = reference
        eager = partial(_call_reference, schema.op)
        stand_in = StandIn(eager, yields_to_namesake=True, is_users=True)
    op_spec = OpSpec(
        schema,
        [_rule(schema, name, holds) for name, holds in (rules or {}).items()],
        lambda args: [tolerance],
        contract=promised,
        stand_in=stand_in,
        reference_call=_reference_call(tolerance),
        **spec_fields,
    )
    record = guessed_op(op_spec)
    if calls:
        own = CallsGenerator(calls, schema)
        fields = {"edit_filter": own.edit_filter, "simpler_calls": own.simpler_calls}
        record = dataclasses.replace(record, draw=own, **fields)  # type: ignore[arg-type]
    if examples:
        hints = hints_from(reference, schema, takes_float64=takes_float64)
        templates = [Template(schema, each) for each in examples]
        record = with_examples(record, templates, hints)
    return dataclasses.replace(record, may_break_rules=bool(rules))


def tolerance_for(compare: str, *, has_reference: bool) -> Tolerance:
    if compare not in ("close", "exact"):
        raise OpwitnessError(f"compare must be 'close' or 'exact', not {compare!r}")
    return EXACT if compare == "exact" else Simulated() if has_reference else Measured()


def _reference_call(tolerance: Tolerance) -> Callable[[Args], Args]:
    if isinstance(tolerance, Simulated):
        return tolerance.reference_call
    return widened if tolerance.rounds else contiguous


def _rule(schema: Schema, name: str, holds: Callable[[Mapping[str, Any]], object]) -> Rule:
    where = f"the rule {name!r} of {schema.op}"
    form = f'it gets the arguments as one mapping, as in `lambda args: args["{schema.names[0]}"]`'
    try:
        signature = inspect.signature(holds)
        signature.bind(None)
    except TypeError:
        raise OpwitnessError(f"{where} must take one parameter: {form}") from None
    is_named = next(iter(signature.parameters)) in schema.names

    def checked(args: Args) -> object:
        try:
            return holds(args)
        except Exception as error:
            hint = f"; its parameter is named for an argument, but {form}" if is_named else ""
            raise RuleError(f"{where} raised {cause_of(error)}{hint}") from None

    return Rule(name, checked, enforced=False, is_declared=True)
