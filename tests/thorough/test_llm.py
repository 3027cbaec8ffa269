"""The records of `@llm` against right and wrong kernels."""

import runpy
from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest
import torch

from opwitness.fuzz.ops.llm import references
from opwitness.fuzz.ops.registry import all_ops, select_ops
from opwitness.model.tensor import Tensor
from opwitness.oracles.loading.imports import NO_IMPORTS
from opwitness.oracles.pytorch.real_calls import call_real
from opwitness.oracles.runner import Runner
from opwitness.oracles.targets.python import PythonExecutor
from opwitness.oracles.targets.target import Target
from support import batches, case, symptoms, tensor

pytestmark = pytest.mark.thorough

WRITTEN = runpy.run_path(str(Path(__file__).parents[1] / "targets/llm_kernels.py"))
KERNELS = WRITTEN["KERNELS"]
ATTENTION = "aten.scaled_dot_product_attention.default"
INT8 = "aten._weight_int8pack_mm.default"


def runner_for(op, kernel):
    return Runner(Target("kernel", PythonExecutor.of_function(op, kernel, NO_IMPORTS)))


def test_the_set_has_new_and_old_records(pytorch):
    chosen = {op.name for op in select_ops(["@llm"], pytorch.target)}
    assert {*KERNELS, "aten.embedding.default", "aten.index_copy_.default"} <= chosen
    assert "aten.add.out" not in chosen


@cache
def legal_calls(name, count):
    op = all_ops()[name]
    cases = (cases[0] for cases in batches(op, count, n_payloads=1))
    return [args for each in cases if not op.spec.all_broken(each) for args in each.calls]


def passes(runner, name, kernel, args):
    op = all_ops()[name]
    outcome = call_real(kernel, op.schema, args)
    assert outcome.ok, outcome.message
    return runner.agrees(op.spec, args, outcome.outputs, 0)


# Eager dies on some calls of the int8 product, and so cannot vouch for them.
@pytest.mark.parametrize("op", sorted(KERNELS.keys() - {INT8}))
def test_a_kernel_that_rounds_otherwise_passes(pytorch, op):
    assert all(passes(pytorch, op, KERNELS[op], args) for args in legal_calls(op, 400)[:100])


@pytest.mark.parametrize(
    ("op", "mistake"),
    [(op, each) for op, names in WRITTEN["MISTAKES"].items() for each in names if op != INT8],
)
def test_a_usual_mistake_is_caught(pytorch, op, mistake):
    right, wrong, schema = KERNELS[op], partial(KERNELS[op], mistake=mistake), all_ops()[op].schema
    differing = (
        args
        for args in legal_calls(op, 400)
        if call_real(right, schema, args).outputs != call_real(wrong, schema, args).outputs
    )
    assert any(
        not passes(pytorch, op, wrong, args) and passes(pytorch, op, right, args)
        for args in differing
    )


def test_drawn_calls_show_how_far_a_sum_in_half_falls_short():
    """Not only an overflow shows it, or an error that looks harmless."""
    op = all_ops()[ATTENTION]
    drawn = (cases[0] for seed in range(40) for cases in batches(op, 100, seed, n_payloads=1))
    long = (
        each
        for each in drawn
        if not op.spec.all_broken(each)
        and each.tensors["key"].shape[-2] > 2048
        and each.tensors["value"].dtype == "float16"
        and np.abs(each.tensors["value"].values).max(initial=0) < 10
    )
    with runner_for(ATTENTION, WRITTEN["attention_summed_in_half"]) as runner:
        problems = (p for each in long for p in runner.run(op.spec, [each])[0].problems)
        assert any(p.symptom.is_in_kernel and p.error.share > 0.1 for p in problems)


def test_a_sum_in_half_gives_a_half_for_one_at_4096_keys():
    shapes = {"query": (1, 1), "key": (4096, 1), "value": (4096, 1)}
    given = case(ATTENTION, **{k: Tensor.of(np.ones(v), "float16") for k, v in shapes.items()})
    with runner_for(ATTENTION, WRITTEN["attention_summed_in_half"]) as runner:
        (problem,) = runner.run(all_ops()[ATTENTION].spec, [given])[0].problems
    check = problem.assertion
    assert (check.got, check.expected) == (0.5, 1) and check.tolerance < 0.02


@pytest.mark.parametrize(("answer", "kinds"), [(0, set()), (np.nan, set()), (3, {"value"})])
def test_a_query_that_sees_no_key_gives_zero_or_nan(answer, kinds):
    one, hidden = tensor([[3]]), tensor([[False]], "bool")
    given = case(ATTENTION, query=one, key=one, value=one, attn_mask=hidden)
    with runner_for(ATTENTION, lambda query, *_, **__: torch.full_like(query, answer)) as runner:
        assert symptoms(runner, given, "kernel") == kinds


@pytest.mark.parametrize("interleaved", [False, True])
def test_our_rotary_embedding_is_onnxs(interleaved):
    source = torch.Generator().manual_seed(0)
    values, cos, sin = (torch.rand(*s, generator=source) for s in [(2, 3, 4, 10), *[(2, 3, 3)] * 2])
    theirs = torch.onnx.ops.rotary_embedding(
        values.transpose(1, 2), cos, sin, interleaved=interleaved, rotary_embedding_dim=6
    )
    ours = references.rotary_embedding(values, cos, sin, interleaved)
    torch.testing.assert_close(ours, theirs.transpose(1, 2))
