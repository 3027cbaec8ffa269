"""A finding's priority and worst case, `--fail-on`, and the end of a run."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from opwitness.fuzz.ops.registry import all_ops
from opwitness.fuzz.triage.describe import as_unshrunk
from opwitness.fuzz.triage.finding_set import FindingSet
from opwitness.fuzz.triage.trigger_words import Trigger
from opwitness.model.case import Case
from opwitness.model.problem import Assertion, Problem, Symptom
from opwitness.model.signature import Signature
from opwitness.oracles.targets.registry import load_target
from support import bag, case, longs, neg, python_target, read_run, save, tensor, unary_target

SEARCH = ("--cases", 300, "--seed", 1, "--jobs", 1, "--no-history")
INF = float("inf")
LOSES_NAN = "y = y.nan_to_num(0, float('inf'), -float('inf'))"
FLUSHES = "y = torch.where(y.abs() < 1e-38, 0, y)"
HALF_SUM = """
import numpy as np, torch
def total(x, dim, keepdim=False, dtype=None):
    right = torch.sum(x, dim, keepdim, dtype=dtype)
    if x.dtype != torch.float16 or right.numel() != 1 or not x.numel():
        return right
    return torch.full_like(right, float(np.cumsum(x.numpy(), dtype=np.float16)[-1]))
KERNELS = {"aten.sum.dim_IntList": total}
"""
FLOAT_SUM = """
import torch
def total(x, dim, keepdim=False, dtype=None):
    return torch.sum(x.float(), dim, keepdim).to(dtype or x.dtype)
KERNELS = {"aten.sum.dim_IntList": total}
"""


def replayed(cli, given, target):
    findings = cli("replay", save("case.json", given), "--target", target, "--json").findings
    return next(each for each in findings if each["under_test"] or target == "torch")


@pytest.mark.parametrize(
    ("body", "given", "level", "reason"),
    [
        ("y = y + 1", neg([1.0]), "high", "a silently wrong value on an ordinary legal call"),
        ("y = y * 1.001", neg([1.0]), "high", "ordinary"),
        ("y = y.float().long()", neg([2**25 + 1], "int64"), "high", "ordinary"),
        ("os.abort()", neg([1.0]), "high", "a crash on an ordinary legal call"),
        # What a case happens to have does not count, since shrinking takes it away.
        ("y = y + 1", neg([float("nan"), 1e-45, 2.0]), "high", "ordinary"),
        ("y = y * 1.00002", neg([4.0]), "normal", "a loss of precision"),
        (LOSES_NAN, neg([float("nan")]), "normal", "a NaN or an infinity"),
        ("y = y.clamp(-1e30, 1e30)", neg([1e35]), "normal", "a very large or very small value"),
        ("raise ValueError('no')", neg([1.0]), "normal", "a refusal on a legal call"),
        (FLUSHES, neg([1e-42]), "low", "a subnormal"),
        ("x.numel() or os.abort()", neg([]), "low", "an empty tensor"),
        ("y = y * (1 + 3e-7)", neg([3.0]), "low", "within PyTorch's default tolerance"),
    ],
)
def test_a_priority_follows_from_the_harm_and_the_call(cli, body, given, level, reason):
    finding = replayed(cli, given, unary_target(body, supports=given.first_call["self"].dtype))
    assert finding["priority"] == level, finding
    assert reason in finding["priority_reason"]


def kernel(op, body):
    """A Python target in which `body` gives the result, from `args` and the right result `y`."""
    Path("k.py").write_text(
        "import os, torch\n"
        "def run(*args, **options):\n"
        f"    y = torch.ops.{op}(*args, **options)\n"
        f"    return {body}\n"
        f"KERNELS = {{{op!r}: run}}\n"
    )
    return "python:k.py"


LEFT, RIGHT = "aten.bitwise_left_shift.Tensor", "aten.bitwise_right_shift.Tensor"
POWER, DROPOUT = "aten.pow.Tensor_Scalar", "aten.native_dropout.default"
COLUMN = case(
    "aten._upsample_bilinear2d_aa.default",
    self=tensor([[[[0.0], [1.0]]]]),
    output_size=(3, 1),
    align_corners=False,
)


def scaled_product(size):
    factors = {"mat1": tensor([[1.0, 1.0]]), "mat2": tensor([[size], [size]])}
    return case("aten.addmm.default", self=tensor([0.0]), alpha=0.5, **factors)


@pytest.mark.parametrize(
    ("given", "body", "reason"),
    [
        (
            case(LEFT, self=longs([1]), other=longs([65])),
            "args[0] << (args[1] % 64)",
            "only with a count outside the width",
        ),
        (
            case(POWER, self=longs([1555]), exponent=5),
            "y.double().long()",
            "only in the last digits of an extreme integer",
        ),
        (
            case("aten.div.Scalar", self=tensor([4000.0], "float16"), other=0.125),
            "y * 2 / 2 * 4 / 4",
            "only with a result that is near overflow",
        ),
        (
            case("aten.div.Scalar", self=tensor([0.0]), other=0.0),
            "y.nan_to_num(torch.inf, torch.inf, -torch.inf)",
            "only in telling a NaN from an infinity",
        ),
        (
            case(DROPOUT, input=tensor([1.0]), p=0.5, train=None),
            "y if args[2] is not None else (args[0], torch.ones_like(y[1]))",
            "only with None for a flag or in place of a default",
        ),
    ],
)
@pytest.mark.thorough
def test_a_call_that_models_do_not_make_is_normal(cli, given, body, reason):
    finding = replayed(cli, given, kernel(given.op, body))
    assert (finding["priority"], finding["priority_reason"].split(", ")[-1]) == ("normal", reason)


def test_a_strided_out_is_not_ordinary(cli):
    out = tensor([0.0, 0.0], strides=(2,))
    given = case("aten._softmax.out", self=tensor([0.0, 1.0]), dim=0, half_to_float=False, out=out)
    assert "an `out` that is not contiguous" in replayed(cli, given, "torch")["priority_reason"]


def test_models_do_not_trace_an_out_form(cli):
    half = {"self": tensor([[0.0]], "float16"), "out": tensor([[1.0]], "float16")}
    finding = replayed(cli, case("aten.reflection_pad1d.out", padding=(0, 0), **half), "torch")
    assert (finding["path"], finding["priority"]) == ("decomposition", "normal")


@pytest.mark.thorough
def test_an_option_does_not_shrink_to_an_empty_result(cli):
    target = kernel("aten.narrow_copy.default", "os.abort()")
    cli("fuzz", "--target", target, *SEARCH, "--cases", 10, "--out", "run")
    (finding,) = (each for each in read_run("run")["findings"] if each["under_test"])
    assert "length = 1" in finding["witness"]


def test_a_crash_that_never_repeats_is_normal():
    op, target = all_ops()["aten.neg.default"], load_target("bundled")
    problem = Problem(Symptom(op.name, "kernel", "crash"), "died", Assertion("crash"))
    rated = (as_unshrunk(target, op, neg([1.0]), problem, rate).priority for rate in (0.0, 1.0))
    assert [each.level for each in rated] == ["normal", "high"]


@pytest.mark.parametrize(
    ("given", "body", "code"),
    [
        (case(RIGHT, self=longs([4, 4]), other=longs([1, 66])), "args[0] >> (args[1] % 64)", 0),
        (
            case(RIGHT, self=longs([-1, 2**62]), other=longs([1, 62])),
            "args[0] >> (args[1] % 32)",
            1,
        ),
        (case(POWER, self=tensor([-INF]), exponent=0.5), "args[0].abs()", 0),
        (case(POWER, self=tensor([-INF]), exponent=0.5), "args[0]", 1),
        (scaled_product(2.0**127), "(args[1] @ args[2]) * options['alpha']", 0),
        (scaled_product(2.0**125), "(args[1] @ args[2] * 8) * options['alpha'] / 8", 1),
        (COLUMN, "args[0].new_tensor([0, 0.5, 1]).view(1, 1, 3, 1)", 0),
        (COLUMN, "args[0].new_tensor([0, 0.25, 1]).view(1, 1, 3, 1)", 1),
        (case(POWER, self=tensor([-1.0]), exponent=0.5), "args[0].abs()", 1),
    ],
)
@pytest.mark.thorough
def test_only_an_answer_that_pytorch_leaves_open_is_excused(cli, given, body, code):
    target = kernel(given.op, body)
    assert cli("replay", save("case.json", given), "--target", target).code == code


OVERLAPPING = tensor([[0.0], [0.0]], strides=(0, 1))
BAG_GRADIENT = {"num_weights": 1, "padding_idx": 0, "scale_grad_by_freq": False}


@pytest.mark.parametrize(
    "given",
    [
        case("aten.tril_.default", self=OVERLAPPING),
        case(
            "aten._fft_r2c.out",
            self=tensor([0.0]),
            dim=(0,),
            normalization=0,
            onesided=False,
            out=tensor([]),
        ),
        case(
            "aten.embedding_dense_backward.default",
            grad_output=tensor([[0.0]]),
            indices=tensor([0.0]),
            **BAG_GRADIENT,
        ),
    ],
)
def test_tracing_need_not_follow_eager_on_a_call_that_no_program_may_make(cli, given):
    assert cli("replay", save("case.json", given), "--target", "torch").code == 0


def test_eager_is_blamed_for_its_own_wrong_column(cli):
    assert replayed(cli, COLUMN, "torch")["path"] == "eager"


@pytest.mark.extras
def test_an_illegal_call_does_not_decide_the_dtype_for_a_legal_one(cli):
    illegal, legal = (
        {"self": tensor([0], "uint8"), "other": tensor(each, "int64")} for each in (-1, 0)
    )
    given = Case("aten.ge.Tensor", (illegal, legal))
    assert cli("replay", save("case.json", given), "--target", "executorch").code == 0


def test_an_illegal_call_is_low_only_in_a_private_op(cli):
    Path("k.py").write_text(
        "import torch\n"
        "def lax(op):\n"
        "    return lambda weight, indices, *rest: op(weight, indices * 0, *rest)\n"
        "KERNELS = {'aten.embedding': lax(torch.ops.aten.embedding),\n"
        "           'aten._embedding_bag.default': lax(torch.ops.aten._embedding_bag)}\n"
    )
    public = case("aten.embedding.default", weight=tensor([[1.0]]), indices=longs([5]))
    levels = [replayed(cli, each, "python:k.py")["priority"] for each in (public, bag(indices=[5]))]
    assert levels == ["normal", "low"]


def test_a_rounding_defect_shows_how_bad_it_gets(cli):
    Path("k.py").write_text(HALF_SUM)
    given = case("aten.sum.dim_IntList", self=tensor([-2048, -1, -1], "float16"), dim=(0,))
    finding = replayed(cli, given, "python:k.py")
    assert finding["error"]["relative"] < 0.01
    assert finding["worst"]["error"]["relative"] >= 0.5
    assert "float16[4096]" in finding["worst"]["witness"]
    assert finding["priority"] == "high"
    assert "negative" not in finding["trigger"]


@pytest.mark.thorough
def test_a_run_keeps_the_worst_case_for_replaying(cli):
    target = unary_target("y = y * (1 + 1e-6 * x.numel())", supports="float32 contiguous")
    assert cli("fuzz", "--target", target, *SEARCH, "--out", "run").code == 1
    finding = read_run("run")["findings"][0]
    assert finding["worst"]["error"]["relative"] > 100 * finding["error"]["relative"]
    assert cli("replay", Path("run", finding["worst"]["case"]), "--target", target).code == 1


def test_a_sign_stays_in_a_trigger_that_needs_it(cli):
    target = unary_target("y = torch.where(x < 0, x, y)")
    assert replayed(cli, neg([-300.5]), target)["trigger"] == "needs a negative value in self"


@pytest.mark.parametrize(
    ("body", "given", "diagnosis"),
    [
        ("y = y.float().to(x.dtype)", neg([2**25 + 1], "int64"), ["computes in float32"]),
        ("y = y.float().to(x.dtype)", neg([0.1], "float64"), ["computes in float32"]),
        ("y = y.double().to(x.dtype)", neg([2**55 + 2**40 + 1], "int64"), ["computes in float64"]),
        ("y = y + (x > 2**24)", neg([2**25 + 1], "int64"), []),
    ],
)
@pytest.mark.thorough
def test_a_diagnosis_reads_as_the_cause(cli, body, given, diagnosis):
    assert replayed(cli, given, unary_target(body))["diagnosis"] == diagnosis


def test_an_overflow_gives_way_to_the_ordinary_values_that_fail_too(cli):
    Path("k.py").write_text(FLOAT_SUM)
    given = case("aten.sum.dim_IntList", self=tensor([-(2**61), -(2**63)], "int64"), dim=(0,))
    finding = replayed(cli, given, "python:k.py")
    assert finding["trigger"] == "needs a large value in self"
    assert finding["diagnosis"] == ["computes in float32"]


def test_a_finding_that_needs_an_overflow_replaces_no_ordinary_one():
    op, target = all_ops()["aten.neg.default"], load_target("bundled")

    def finding(value, route):
        symptom = Symptom(op.name, "kernel", "value", 0)
        problem = Problem(symptom, "wrong", Assertion("value"))
        made = as_unshrunk(target, op, neg([value], "int64"), problem)
        return replace(made, signature=Signature(symptom, (dict.fromkeys(route, ("yes",)),)))

    def ids_left(value):
        findings = FindingSet()
        findings.add(finding(-(2**25), ["self.large"]))
        findings.add(finding(value, ["self.large", "self.negative"]))
        return len(list(findings))

    assert (ids_left(-(2**26)), ids_left(-(2**63))) == (1, 2)


def test_strides_that_address_nothing_are_not_said_to_be_ignored(cli):
    body = "out = out + (weight.is_contiguous() and weight.stride(0) != weight.shape[1])"
    target, weight = python_target("k.py", body), tensor([[1, 2]], strides=(5, 1))
    finding = replayed(
        cli, case("aten.embedding.default", weight=weight, indices=longs([0])), target
    )
    assert (finding["diagnosis"], finding["priority"]) == ([], "normal")


@pytest.mark.parametrize(("fail_on", "code"), [("high", 0), ("normal", 1), ("low", 1)])
@pytest.mark.thorough
def test_fuzz_and_gate_fail_on_a_priority_and_above(cli, fail_on, code):
    target = ("--target", unary_target(LOSES_NAN, supports="float32"), "--fail-on", fail_on)
    fuzzed = cli("fuzz", *target, *SEARCH, "--out", "run")
    (finding,) = read_run("run")["findings"]
    assert (fuzzed.code, finding["blocking"], finding["status"]) == (code, bool(code), "new")
    assert ("failed: 1 defect (1 normal)" if code else "below --fail-on high") in fuzzed.out

    save("corpus/nan.json", neg([1.0, float("nan")]))
    gated = cli("gate", *target)
    assert gated.code == code
    assert ("FAILED" if code else "TOLERATED") in gated.out


@pytest.mark.thorough
def test_a_grave_defect_does_not_pass_for_the_minor_one_in_its_case(cli):
    Path("opwitness.toml").write_text('fail-on = "high"')
    save("corpus/both.json", neg([1e-42, float("nan"), 7.0]))
    assert cli("gate", "--target", unary_target(FLUSHES)).code == 0
    assert cli("gate", "--target", unary_target(f"{FLUSHES}\ny = y + (x > 5)")).code == 1


@pytest.mark.thorough
def test_a_minor_defect_does_not_absorb_a_grave_one_in_a_search(cli):
    body = "y = torch.where((x.abs() >= 256) & (x.abs() < 900), 0, y).clamp(-1e30, 1e30)"
    target = ("--target", unary_target(body, supports="float32 contiguous"), "--fail-on", "high")
    assert cli("fuzz", *target, *SEARCH, "--cases", 3000).code == 1


@pytest.mark.thorough
def test_a_resumed_run_can_raise_a_priority(cli):
    def search(body, cases):
        target = ("--target", unary_target(body, supports="float32 contiguous"))
        flags = ("--fail-on", "normal", "--out", "run", "--resume", "--cases", cases)
        return cli("fuzz", *target, *SEARCH, *flags).code

    assert search("if x.numel() == 0: raise ValueError('size')", 300) == 0
    assert [each["priority"] for each in read_run("run")["findings"]] == ["low"]
    assert search("if x.numel() != 1: raise ValueError('size')", 600) == 1


def test_a_trigger_with_a_strided_out_is_put_into_words():
    features = {"self.rank": "3", "out.layout": "sliced", "out.sized": "yes"}
    trigger = Trigger({name: (value,) for name, value in features.items()}, {}, features)
    assert trigger.words(all_ops()["aten.neg.out"], neg([1.0])) == "needs 3-D self and sliced out"


def test_a_tensor_that_must_be_0d_is_ordinary(cli):
    Path("k.py").write_text("KERNELS = {'aten.fill.Tensor': lambda x, value: x * 0 + value + 1}")
    given = case("aten.fill.Tensor", self=tensor([1.0]), value=tensor(2.0))
    assert replayed(cli, given, "python:k.py")["priority"] == "high"


@pytest.mark.thorough
def test_a_site_takes_the_priority_of_the_most_ordinary_call_that_fails_there(cli):
    """The first failure is on an empty tensor, and shrinking cannot get from it to the other."""
    body = "if x.numel() in (0, 6):\n    raise ValueError('not that size')"
    target = unary_target(body, supports="float32 contiguous")
    cli("fuzz", "--target", target, *SEARCH, "--out", "run")
    assert [each["priority"] for each in read_run("run")["findings"]] == ["normal"]


@pytest.mark.thorough
def test_pytorchs_own_defects_are_one_line_after_the_verdict(cli):
    result = cli("fuzz", "aten._embedding_bag.default", *SEARCH, "--out", "run")
    first, *rest = result.out.splitlines()
    assert first == "The kernels under test (bundled) passed: no defect in 1 op."
    assert len(read_run("run")["findings"]) > 2
    assert sum("PyTorch itself" in line for line in rest) == 1
    assert "priority" not in result.out + result.err
    assert read_run("run")["ops"]["aten._embedding_bag.default"]["failed"] > 0
