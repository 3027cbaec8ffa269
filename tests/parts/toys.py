"""A small op and its eager kernel in NumPy, for testing the engine's parts without torch."""

import numpy as np

from opwitness.fuzz.generation.op import Op
from opwitness.model.case import Case
from opwitness.model.outcome import Outcome
from opwitness.model.schema import Parameter, Schema
from opwitness.model.tensor import Spec, Tensor
from opwitness.oracles.numerics.tolerances import Conditioned
from opwitness.oracles.op_spec import OpSpec, Rule

SCHEMA = Schema(
    "toy.scale.default",
    (Parameter("self", "Tensor"), Parameter("factor", "int", required=False, default=2)),
    returns=1,
)
POSITIVE = Rule("positive-factor", lambda args: args["factor"] > 0)
SCALE = OpSpec(SCHEMA, [POSITIVE], lambda args: [Conditioned(is_elementwise=True)])
OP = Op(SCALE, draw=lambda draw: {})


def tensor(values, dtype="float32", strides=None, offset=0):
    plain = Tensor.of(values, dtype)
    return Tensor(Spec(dtype, plain.shape, strides or plain.spec.strides, offset), plain.data)


def case(*inputs, factor=2):
    return Case(SCHEMA.op, tuple({"self": each, "factor": factor} for each in inputs))


def gives(*outputs, **more):
    return Outcome("ok", outputs, **more)


def scale(args):
    if args["factor"] <= 0:
        return Outcome("rejected", message="the factor must be positive")
    with np.errstate(all="ignore"):
        return gives(Tensor.of(args["self"].values * args["factor"], args["self"].dtype))
