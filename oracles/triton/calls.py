"""Calls a Python kernel on the CPU, with any Triton that it launches interpreted."""

from opwitness.model.case import Args, Plan
from opwitness.model.outcome import Outcome
from opwitness.model.schema import Schema
from opwitness.oracles.op_spec import Function
from opwitness.oracles.pytorch.result_reuse import call_checking_reuse


def call_python(function: Function, schema: Schema, args: Args, fill: int, plan: Plan) -> Outcome:
    return call_checking_reuse(function, schema, args, fill)
