"""`out=` and in-place forms, random ops, lists of results and complex numbers."""

import itertools
from pathlib import Path

import pytest

from opwitness.fuzz.ops.registry import all_ops
from opwitness.model.case import Alias
from opwitness.oracles.startup import open_runner
from support import case, longs, read_run, script_fails, symptoms, tensor

PAIR = tensor([1, 2])


def write_kernel(path, op, source):
    Path(path).write_text(f"import torch\naten = torch.ops.aten\nKERNELS = {{{op!r}: {source}}}\n")
    return f"python:{path}"


@pytest.fixture
def judge(tmp_path):
    numbers = itertools.count()

    def kinds(source, given_case):
        target = write_kernel(tmp_path / f"k{next(numbers)}.py", given_case.op, source)
        with open_runner(target, (), None) as runner:
            return symptoms(runner, given_case, "kernel")

    return kinds


def test_a_kernel_that_clears_out_first_is_wrong_only_when_out_is_an_input(judge):
    source = "lambda a, b, alpha, out: out.zero_().add_(a).add_(b)"
    assert judge(source, case("aten.add.out", self=PAIR, other=PAIR, out=PAIR)) == set()
    assert judge(
        source, case("aten.add.out", self=PAIR, other=tensor([5, 7]), out=Alias("other"))
    ) == {"value"}


def test_out_must_be_written_resized_and_keep_its_strides(judge):
    sliced = case("aten.neg.out", self=PAIR, out=tensor([0, 0], strides=(2,)))
    assert judge("lambda a, out: -a", sliced) == {"value"}
    assert judge("lambda a, out: out.set_(-a)", sliced) == {"stride"}
    # Too large for glibc's per-thread cache, which a pytest without workers still has.
    empty = case("aten.neg.out", self=tensor([1] * 512), out=tensor([]))
    assert judge("lambda a, out: -a", empty) == {"shape"}
    assert judge("lambda a, out: out.resize_(512)", empty) == {"unwritten"}


def test_an_in_place_op_must_refuse_to_grow(judge):
    grows = case("aten.mul_.Tensor", self=tensor([1]), other=PAIR)
    assert judge("lambda a, b: a.set_(a * b)", grows) == {"accepts-invalid"}


def test_eager_is_judged_against_its_functional_form(pytorch):
    sliced = tensor([0, 0], strides=(2,))
    ignores_strides = case("aten._softmax.out", self=PAIR, dim=0, half_to_float=False, out=sliced)
    assert symptoms(pytorch, ignores_strides) == {("eager", "value")}


def test_a_variant_is_not_blamed_for_its_functional_form(pytorch):
    args = {"self": longs([-(2**63)]), "other": longs([-1]), "rounding_mode": "trunc"}
    assert ("eager", "crash") in symptoms(pytorch, case("aten.div.Tensor_mode", **args))
    assert symptoms(pytorch, case("aten.div_.Tensor_mode", **args)) == set()


def test_random_values_are_judged_for_their_range_alone(judge):
    uniform, permutation = case("aten.rand.default", size=(9,)), case("aten.randperm.default", n=3)
    assert judge("lambda size, **_: torch.rand(size).flip(0)", uniform) == set()
    assert judge("lambda size, **_: torch.ones(size)", uniform) == {"value"}
    assert judge("lambda n, **_: torch.tensor([1, 2, 0])", permutation) == set()
    assert judge("lambda n, **_: torch.tensor([1, 1, 0])", permutation) == {"value"}


def test_empty_need_not_be_written_and_zeros_must(judge):
    source = "lambda size, **_: torch.empty(size)"
    assert judge(source, case("aten.empty.memory_format", size=(40,))) == set()
    assert judge(source, case("aten.zeros.default", size=(40,))) == {"unwritten"}


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("op", "source"),
    [
        (
            "aten.add.out",
            "lambda a, b, alpha, out: aten.add.out(a, b, alpha=alpha, out=out.zero_())",
        ),
        ("aten.neg_.default", "lambda a: aten.neg(a)"),
        ("aten.unbind_copy.int", "lambda a, dim: aten.unbind_copy(a, dim)[::-1]"),
        ("aten._fft_r2c.default", "lambda *a: aten._fft_r2c(*a).conj()"),
        ("aten.rand.default", "lambda size, **options: 2 * aten.rand(size, **options)"),
        ("aten._local_scalar_dense.default", "lambda a: aten._local_scalar_dense(a.abs())"),
        ("aten.clone.default", "lambda a, **options: aten.clone(a, **options).contiguous()"),
    ],
)
def test_a_defect_is_found_and_its_repro_follows_the_kernel(cli, op, source):
    target = write_kernel("k.py", op, source)
    cli("fuzz", "--target", target, "--cases", 700, "--seed", 1, "--out", "run")
    findings = [each for each in read_run("run")["findings"] if each["path"] == "kernel"]
    assert {"value", "stride"} & {each["kind"] for each in findings}
    assert all(script_fails(Path("run", each["repro"])) for each in findings)
    assert cli("replay", "run", "--target", target).code == 1
    write_kernel("k.py", op, f"torch.ops.{op}")
    assert not any(script_fails(Path("run", each["repro"])) for each in findings)


def test_variants_belong_to_their_family_and_to_core_only_if_tagged():
    assert all_ops()["aten.add_.Tensor"].sets == ("pointwise", "in-place")
    assert all_ops()["aten.atan2.out"].sets == ("pointwise", "out", "core")
