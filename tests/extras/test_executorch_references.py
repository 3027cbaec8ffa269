"""Our references for the quantized lookups, against ExecuTorch's own."""

import importlib

import pytest

from opwitness.fuzz.ops.registry import all_ops
from opwitness.oracles.pytorch.internals import find_op, schema_of
from opwitness.oracles.pytorch.real_calls import call_real
from support import batches

pytestmark = pytest.mark.extras

OPS = [op for op in all_ops().values() if {"embedding", "quantized"} <= set(op.sets)]


@pytest.fixture(scope="module", autouse=True)
def executorch_ops():
    importlib.import_module("executorch.exir")
    importlib.import_module("executorch.backends.vulkan.custom_ops_lib")


@pytest.mark.parametrize("op", OPS, ids=lambda op: op.name)
def test_executorch_agrees(op, pytorch):
    assert schema_of(op.name) == op.schema
    compared = 0
    for args in (case.calls[0] for cases in batches(op, 250, n_payloads=2) for case in cases):
        if op.spec.broken_rule(args):
            continue
        theirs = call_real(find_op(op.name), op.schema, args)
        # It refuses empty tables and groups of one column, and its `dtype` has no default.
        if theirs.ok:
            ours = call_real(op.spec.stand_in.eager, op.schema, args)
            assert theirs.outputs[0].dtype == ours.outputs[0].dtype
            assert pytorch.agrees(op.spec, args, theirs.outputs, 0), args
            compared += 1
    assert compared > 100
