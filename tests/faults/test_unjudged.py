"""A wrong value is caught wherever it can be, and a case where it cannot is counted."""

import dataclasses
import textwrap
from pathlib import Path

import numpy as np
import pytest

from opwitness.fuzz.engine.chunk import Chunk
from opwitness.fuzz.engine.search import search
from opwitness.fuzz.ops.registry import all_ops
from opwitness.model.case import Case
from opwitness.oracles.checks import unjudged
from opwitness.oracles.targets.python import PythonExecutor
from support import case, read_run, save, tensor

SEEDED = ("--seed", 0, "--jobs", 1, "--out", "run")
NORMAL = np.random.default_rng(0).standard_normal


def kinds(result):
    return {(finding["path"], finding["kind"]) for finding in result.findings}


def kernel(op, body):
    Path("k.py").write_text(f"import torch\nKERNELS = {{{op!r}: {body}}}\n")
    return "--target", "python:k.py"


def replay_own_op(cli, name, body, given, reference=None):
    """`body` computes the op from `x`. Without a reference, the op is inferred."""
    source = f"""
        import json, torch, opwitness

        def one_by_one(x):
            return torch.from_numpy(x.numpy().cumsum(-1, dtype="float32")[..., -1:].copy())

        @torch.library.custom_op("judged::{name}", mutates_args=())
        def op(x: torch.Tensor) -> torch.Tensor:
            return ({body}).contiguous()
    """
    if reference:
        source += f"    opwitness.declare_op(op, reference=lambda x: {reference})\n"
    Path(f"{name}.py").write_text(textwrap.dedent(source))
    flags = "--import", f"{name}.py", "--target", "torch"
    cli("ops", *flags)
    save("case.json", Case(f"judged.{name}.default", ({"x": given},)))
    return cli("replay", "case.json", "--json", *flags)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("name", "reference", "shape"),
    [
        ("double", "x * 2", (1 << 16,)),
        ("centred", "x - x.mean(-1, keepdim=True)", (1 << 8, 64)),
        ("softmax", "x.softmax(-1)", (1 << 14,)),
        ("inferred", None, (1 << 15,)),
    ],
)
def test_one_percent_is_wrong_however_large_the_input(cli, name, reference, shape):
    body = f"({reference}) * 1.01" if reference else "x * (2 if x.is_contiguous() else 2.02)"
    result = replay_own_op(cli, name, body, tensor(NORMAL(shape)).sliced(), reference)
    assert (result.code, kinds(result)) == (1, {("eager", "value")})


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("name", "body", "reference"),
    [
        ("total", "one_by_one(x)", "x.sum(-1, keepdim=True)"),
        ("shares", "x.exp() / one_by_one(x.exp())", "x.softmax(-1)"),
        ("products", "one_by_one(x[:, None] * x)[..., 0]", "x @ x.T"),
        ("deviations", "x - one_by_one(x) / x.shape[-1]", "x - x.mean(-1, keepdim=True)"),
    ],
)
def test_a_long_sum_may_be_taken_term_by_term(cli, name, body, reference):
    count = 1 << 14  # Equal terms err all one way, which is the worst that an order can do.
    rows = [np.full(count, 0.1), NORMAL(count), np.sort(NORMAL(count))]
    result = replay_own_op(cli, name, body, tensor(rows), reference)
    assert (result.code, result.findings) == (0, [])


@pytest.mark.thorough
def test_a_recorded_softmax_that_is_one_percent_off_is_wrong_on_a_long_row(cli):
    op = "aten._softmax.default"
    save("case.json", case(op, self=tensor(NORMAL(1 << 14)), dim=0, half_to_float=False))
    target = kernel(op, "lambda x, dim, _: x.softmax(dim) * 1.01")
    assert ("kernel", "value") in kinds(cli("replay", "case.json", "--json", *target))


@pytest.mark.parametrize(("name", "wrong", "code"), [("reached", 0, 0), ("apart", 1, 1)])
def test_an_infinity_in_a_custom_op_excuses_only_what_it_reaches(cli, name, wrong, code):
    sums = "x.sum(1)"
    body = f"{sums} if x.is_contiguous() else {sums}.index_fill(0, torch.tensor({wrong}), 42)"
    given = tensor([[np.inf, 1], [2, 3]]).sliced()
    assert replay_own_op(cli, name, body, given).code == code


@pytest.mark.parametrize(("added", "code"), [(0, 0), (1, 1)])
def test_a_subnormal_excuses_only_what_it_reaches(cli, monkeypatch, added, code):
    flushing = dataclasses.replace(PythonExecutor.capabilities, flushes_subnormals=True)
    monkeypatch.setattr(PythonExecutor, "capabilities", flushing)
    op = "aten.mul.Tensor"
    save("case.json", case(op, self=tensor([1e-40, 3]), other=tensor([1e30, 2])))
    body = f"lambda a, b: a.where(a.abs() > 2e-38, 0) * b + torch.tensor([0, {added}])"
    result = cli("replay", "case.json", "--json", *kernel(op, body))
    assert (result.code, kinds(result)) == (code, {("kernel", "value")} if code else set())


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("op", "args", "wrong"),
    [
        ("aten.add.Scalar", {"self": tensor([1]), "other": 0.1}, "x + 0.101"),
        ("aten.fmod.Scalar", {"self": tensor([1.05]), "other": 0.1}, "x * 0.01"),
        ("aten.exp.default", {"self": tensor([-(2**40) - 1], "int64")}, "x * 0 + 1.0"),
        ("aten.atanh.default", {"self": tensor([1])}, "x * 42"),
        ("aten.mean.default", {"self": tensor([])}, "x.sum()"),
        ("aten.var.correction", {"self": tensor([3])}, "x.sum()"),
        ("aten.var.correction", {"self": tensor([1, 1]), "correction": 2}, "x.sum()"),
    ],
)
def test_a_result_that_is_open_in_part_is_still_judged(cli, op, args, wrong):
    save("case.json", case(op, **args))
    target = kernel(op, f"lambda x, *_, **__: {wrong}")
    assert ("kernel", "value") in kinds(cli("replay", "case.json", "--json", *target))


@pytest.mark.parametrize(
    ("given_case", "reason"),
    [
        (case("aten.sin.default", self=tensor([1e30, 1])), None),
        (case("aten.sin.default", self=tensor([1e30] * 200)), unjudged.LOOSE),
        (case("aten.sin.default", self=tensor([])), unjudged.EMPTY),
        (case("aten.prod.default", self=tensor([1e30, 1e30, 1e-30])), unjudged.EXCUSED),
        (case("aten.sum.dim_IntList", self=tensor([1e30, 1, -1e30]), dim=(0,)), unjudged.LOOSE),
        (case("aten.empty.memory_format", size=(2,)), unjudged.UNSPECIFIED),
        (case("aten.pow.Tensor_Scalar", self=tensor([1]), exponent=-np.inf), unjudged.LOOSE),
        (case("aten.pow.Tensor_Scalar", self=tensor([1]), exponent=2**24), unjudged.LOOSE),
        (
            case("aten.pow.Tensor_Tensor", self=tensor([1]), exponent=tensor([np.inf])),
            unjudged.LOOSE,
        ),
    ],
)
def test_the_reason_is_given_under_torch_too(pytorch, given_case, reason):
    (verdict,) = pytorch.run(all_ops()[given_case.op].spec, [given_case])
    assert (verdict.compared, verdict.unjudged) == (True, reason)


@pytest.mark.thorough
def test_a_run_counts_them_for_a_kernel_that_equals_eager(cli):
    op = "aten.prod.default"
    assert cli("fuzz", "--cases", 1500, *SEEDED, *kernel(op, "torch.ops.aten.prod")).code == 0
    tally = read_run("run")["ops"][op]
    assert 0 < tally["unjudged"][unjudged.EXCUSED] < tally["compared"] / 5


@pytest.mark.thorough
def test_eager_may_not_contradict_itself_outside_the_rules(cli):
    strided = tensor(np.full((2, 32), 0.25), strides=(40, 1))
    save("logit.json", case("aten.logit.default", self=strided, eps=0.75))
    rows, each = tensor([[1, 4, 7], [3, 6, 2]]), tensor([1, 4, 7])
    statistic = tensor([[1], [4]]).sliced()
    gradients = case(
        "aten.native_layer_norm_backward.default",
        grad_out=rows,
        input=rows,
        mean=statistic,
        rstd=statistic,
        weight=each,
        bias=each,
        normalized_shape=(3,),
        output_mask=(True,) * 3,
    )
    save("gradients.json", gradients)
    save("agrees.json", case("aten.logit.default", self=strided, eps=-0.25))
    for name, expected in (("logit", True), ("gradients", True), ("agrees", False)):
        result = cli("replay", f"{name}.json", "--json", "--target", "torch")
        assert (("eager", "value") in kinds(result)) == expected


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("op", "rule"),
    [
        ("aten.logit.default", "usual-eps"),
        ("aten.native_layer_norm_backward.default", "as-the-forward-pass-gives"),
    ],
)
def test_the_search_finds_such_a_contradiction(pytorch, op, rule):
    chunks = (Chunk(op, 0, number, cases=500) for number in range(20))
    found = (
        s.symptom for chunk in chunks for s in search(pytorch, all_ops()[op], chunk).candidates
    )
    assert any((each.path, each.kind, each.rule) == ("eager", "value", rule) for each in found)


@pytest.mark.thorough
@pytest.mark.parametrize(("channels", "kind"), [(1, "shape"), (2, "rejects-valid")])
def test_fake_is_judged_on_an_illegal_call_that_eager_answers(cli, channels, kind):
    given, each = tensor(np.ones((2, channels))), tensor(np.ones(channels))
    given_case = case(
        "aten._native_batch_norm_legit_no_training.default",
        input=given,
        weight=tensor([1, 2, 3]),
        bias=None,
        momentum=0.1,
        eps=0.1,
        running_mean=each,
        running_var=each,
    )
    save("case.json", given_case)
    assert ("fake", kind) in kinds(cli("replay", "case.json", "--json", "--target", "torch"))
