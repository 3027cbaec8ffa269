"""Choosing the scale and zero point for a tensor, or for each of its tokens."""

from collections.abc import Sequence

import numpy as np

from opwitness.fuzz.generation.strategies import illegal, operands
from opwitness.fuzz.generation.strategies.grids import CODE_DTYPES, code_ranges, is_near_a_tie
from opwitness.fuzz.generation.strategies.illegal import rule, usually
from opwitness.fuzz.generation.strategies.tensors import tensors
from opwitness.fuzz.ops.executorch.references import affine as references
from opwitness.fuzz.ops.record import quantized
from opwitness.fuzz.ops.types import Args, Array, Draw, Op, Rule, Spec, Tensor
from opwitness.model.dtypes import float_limits
from opwitness.oracles.numerics.reference_calls import contiguous
from opwitness.oracles.numerics.tolerances import Rounded, Tolerance
from opwitness.oracles.op_spec import Function, StandIn

# Where the op has no `eps`, each implementation has its own least scale, below this.
_LEAST_AGREED_SCALE = 1e-4


def _calls(draw: Draw) -> Args:
    (dtype, low, high), eps = code_ranges(draw), draw.pick((2.0**-23, 2.0**-12, 0.25))
    shape = tuple(max(size, 1) for size in operands.any_shapes(draw, 1, long=0.03))
    options = {"quant_min": low, "quant_max": high, "eps": eps, "dtype": dtype}
    return {"input": tensors(draw, "float32", shape), **options}


def _least_and_scale(args: Args) -> tuple[Array, Array]:
    rows = args["input"].numbers() if "eps" in args else args["input"].values
    least, most = rows.min(-1, keepdims=True, initial=0), rows.max(-1, keepdims=True, initial=0)
    return least, (most - least) / (args.get("quant_max", 127) - args.get("quant_min", -128))


def _has_no_one_scale(args: Args, outputs: Sequence[Tensor]) -> Array:
    """Any scale will do for zeros, and none for values whose range float32 cannot hold."""
    scale = _least_and_scale(args)[1]
    least = 0 if "eps" in args else _LEAST_AGREED_SCALE
    return np.asarray(~((scale > least) & (scale < float_limits("float32").largest / 2**22)))


def _has_no_one_zero_point(args: Args, outputs: Sequence[Tensor]) -> Array:
    """Once the scale is raised to its least, the range may be centred or not."""
    least, scale = _least_and_scale(args)
    size = np.asarray(args.get("quant_max", 127) - args.get("quant_min", -128))
    is_raised = scale < args.get("eps", 0)
    is_near_tie = is_near_a_tie(least / scale, size)
    return np.asarray(_has_no_one_scale(args, outputs) | is_raised | is_near_tie)


def _plan(args: Args) -> Sequence[Spec]:
    shape = (1,) if "eps" in args else (*args["input"].shape[:-1], 1)
    return Spec.contiguous("float64", shape), Spec.contiguous("int64", shape)


def _op(signature: str, calls: Function, reference: Function, *rules: Rule) -> Op:
    general = (
        rule(
            "input-has-elements",
            lambda args: args["input"].data and args["input"].ndim,
            illegal.reshaping("input", lambda _: (0,)),
            enforced=False,
        ),
        illegal.has_dtype("input", ("float32",), ("float16", "int32"), enforced=False),
    )
    tolerances = (
        Rounded(through="float32", steps=3, free=_has_no_one_scale),
        Tolerance(free=_has_no_one_zero_point),
    )
    return quantized(
        f"{signature} -> (Tensor, Tensor)",
        calls,
        (*rules, *general),
        tolerances,
        stand_in=StandIn(reference, references.fake_choose),
        reference_call=contiguous,
        plan_illegal=_plan,
    )


OPS = (
    _op(
        "choose_qparams.tensor(Tensor input, int quant_min, int quant_max, float eps, "
        "ScalarType dtype)",
        _calls,
        references.choose_parameters,
        rule(
            "range-not-empty",
            lambda a: a["quant_min"] < a["quant_max"],
            lambda draw, a: {"quant_max": a["quant_min"]},
        ),
        usually(
            "usual-grid",
            lambda a: (
                a["dtype"] in CODE_DTYPES and a["quant_min"] <= 0 <= a["quant_max"] and a["eps"] > 0
            ),
        ),
    ),
    _op(
        "choose_qparams_per_token_asymmetric(Tensor input, ScalarType dtype)",
        lambda draw: _calls(draw) | {"dtype": "int8"},
        references.choose_for_tokens,
        usually("int8-codes", lambda args: args["dtype"] == "int8"),
    ),
)
