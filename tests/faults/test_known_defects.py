"""A recorded defect excuses itself, on any seed and whenever time runs out, and nothing else."""

import json
import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest

from opwitness.model.expectation import Expectation
from support import COMMAND, case, neg, read_run, save, tensor, unary_target

SLIGHT = "if x.dtype == torch.float32: y = y * 1.001"
STRIDED = "if x.dtype == torch.float32 and x.numel() and not x.is_contiguous(): y = y + 1"
IN_INT64 = "if x.dtype == torch.int64: y = y + 1"


@pytest.fixture
def fuzz(cli):
    """Searches with no history, and returns the status and the findings."""
    Path("opwitness.toml").write_text('target = "python:k.py"\njobs = 1')

    def search(*flags, seed=1, out="run"):
        shutil.rmtree(out, ignore_errors=True)
        budget = flags or ("--cases", 500)
        result = cli("fuzz", *budget, "--seed", seed, "--out", out, "--no-history")
        assert result.code in (0, 1), result.err
        return result.code, read_run(out)["findings"]

    return search


def record(cli, fuzz, *flags):
    assert fuzz(*flags)[0] == 1
    assert cli("corpus", "add", "run").code == 0


@pytest.mark.thorough
def test_a_small_defect_does_not_excuse_garbage(cli, fuzz):
    unary_target(SLIGHT)
    record(cli, fuzz, "--cases", 600)
    assert cli("gate", "--strict").code == 0
    unary_target(
        f"{SLIGHT}\nif x.dtype in (torch.int64, torch.float64): y = torch.full_like(y, 42)"
    )
    code, findings = fuzz()
    assert code == 1 and {each["status"] for each in findings} == {"new", "known"}
    unary_target("y = torch.full_like(y, 42)")
    gate = cli("gate")
    assert gate.code == 1 and "was less wrong" in gate.out
    assert fuzz("--cases", 100)[0] == 1


@pytest.mark.thorough
def test_a_stateful_defect_excuses_no_other(cli, fuzz):
    first = (
        "is_repeat, state[x.shape] = x.shape in state, True\n"
        "if is_repeat and x.dtype == torch.float32: y = y * 0.999"
    )
    unary_target(first)
    record(cli, fuzz)
    assert [fuzz(seed=seed)[0] for seed in (1, 2, 3)] == [0, 0, 0]
    assert cli("gate", "--strict").code == 0
    for second in (
        "if is_repeat and x.dtype == torch.int64: y = y + 1",
        "if is_repeat and x.dtype == torch.float32: y = y + 1e30",
        "if is_repeat and x.dtype == torch.float32 and x.ndim == 2: os.abort()",
    ):
        unary_target(f"{first}\n{second}")
        assert fuzz()[0] == 1, second


@pytest.mark.thorough
def test_a_small_defect_in_one_output_does_not_excuse_garbage_in_the_next(cli):
    op = "aten.var_mean.correction"

    def write_kernel(mean):
        Path("k.py").write_text(
            f"KERNELS = {{'{op}': lambda x, *_, **__: (x.var() * 1.001, {mean})}}"
        )

    write_kernel("x.mean()")
    witness = save("a.json", case(op, self=tensor([1, 2])))
    assert cli("corpus", "add", witness, "--target", "python:k.py").code == 0
    assert cli("gate", "--target", "python:k.py", "--strict").code == 0
    write_kernel("x.mean() + 40")
    gate = cli("gate", "--target", "python:k.py")
    assert gate.code == 1 and "was less wrong" in gate.out


@pytest.mark.thorough
def test_a_loss_of_precision_stays_known(cli, fuzz):
    Path("k.py").write_text(
        "def mm(a, b):\n"
        "    total = a.new_zeros(a.shape[0], b.shape[1])\n"
        "    for i in range(a.shape[1]): total += a[:, i : i + 1] * b[i : i + 1]\n"
        "    return total\n"
        "KERNELS, SUPPORTS = {'aten.mm': mm}, {'aten.mm': 'float16 legal'}"
    )
    record(cli, fuzz, "--cases", 2000)
    assert [fuzz("--cases", 600, seed=seed)[0] for seed in (2, 3, 4)] == [0, 0, 0]


@pytest.mark.thorough
@pytest.mark.parametrize("seed", range(4))
def test_the_verdict_does_not_depend_on_when_time_runs_out(cli, fuzz, seed):
    witness = neg([0, 0], strides=(0,))
    save("corpus/a.json", witness, expect=(Expectation("python:k.py", "kernel", "value"),))
    unary_target(STRIDED)
    assert fuzz("--time", 0.3, seed=seed)[0] == 0
    unary_target(f"{STRIDED}\n{IN_INT64}")
    code, _ = fuzz("--time", 0.5, seed=seed)
    support = read_run("run")["ops"]["aten.neg.default"]["support"]
    assert code == any(key.startswith("int64") and each["wrong"] for key, each in support.items())


@pytest.mark.thorough
def test_a_refusal_stays_known_when_its_line_moves_and_not_when_its_function_changes(cli, fuzz):
    refusal = "if x.dtype == torch.half: raise ValueError('no')"
    unary_target(refusal)
    record(cli, fuzz, "--cases", 600)
    (before,) = read_run("run")["findings"]
    unary_target(f"# A comment.\n{refusal}")
    code, (after,) = fuzz("--cases", 600)
    assert (code, after["id"]) == (0, before["id"]) and after["site"] != before["site"]
    unary_target(f"def check():\n    {refusal}\ncheck()")
    gate = cli("gate")
    assert gate.code == 1 and "was in kernel" in gate.out


def test_a_record_gains_no_dtype_from_another_defect(cli):
    target = unary_target(f"{STRIDED}\n{IN_INT64}")
    expect = (Expectation(target, "kernel", "value"),)
    save("corpus/a.json", neg([0, 0], strides=(0,)), expect=expect)
    assert cli("corpus", "pin", "--target", target).code == 0
    (record,) = json.loads(Path("corpus/a.json").read_text())["expect"]
    assert record["trigger"]["dtypes"]["self"] == ["float32"]


@pytest.mark.thorough
def test_a_record_that_states_only_a_kind_can_be_pinned(cli):
    target = unary_target(SLIGHT)
    save("corpus/a.json", neg([1]), expect=(Expectation(target, "kernel", "value", reason="r"),))
    save("corpus/b.json", neg([1], "int64"))
    assert "corpus pin" in cli("gate", "--target", target).out
    assert "pinned 2 cases" in cli("corpus", "pin", "--target", target).out
    assert json.loads(Path("corpus/a.json").read_text())["expect"][0]["reason"] == "r"
    unary_target("if x.dtype == torch.int64: raise NotImplementedError\ny = y * 1.1")
    assert "2 failed" in cli("gate", "--target", target).out


# Each trigger, with a case that has it and no other.
TRIGGERS = {
    "x.dtype == torch.float16": neg([3], "float16"),
    "x.dtype == torch.int64": neg([3], "int64"),
    "x.dtype == torch.float32 and x.numel() > 20": neg([3] * 21),
    "x.dtype == torch.float32 and x.storage_offset()": neg([3], offset=1),
    "x.dtype == torch.float32 and x.ndim == 3": neg([[[3]]]),
    "x.dtype == torch.float32 and x.numel() == 3": neg([3] * 3),
    "x.dtype == torch.float32 and (x < 0).any()": neg([-3]),
    "x.dtype == torch.float32 and (x == 0).any()": neg([0, 3]),
    "x.dtype == torch.float32 and 0 in x.stride()": neg([3, 3], strides=(0,)),
    "x.dtype == torch.float32 and x.ndim == 2 and x.stride(0) == 1 < min(x.shape)": neg(
        [[3, 3], [3, 3]], strides=(1, 2)
    ),
}
MISTAKES = ["y = y + 1", "raise ValueError('no')", "os.abort()", "y = y.to(torch.int8)"]


def two_defects(seed):
    """A first defect, a second of its path and kind, and a case that shows only the second."""
    source = random.Random(seed)
    first, second = source.sample(list(TRIGGERS), 2)
    mistake = MISTAKES[seed % len(MISTAKES)]
    if seed % 3 == 2:  # A far larger error, wherever the first is or in a part of that.
        part = source.choice([each for each in TRIGGERS if "float32" in each])
        return SLIGHT, f"if {part}: y = y + 42", TRIGGERS[part]
    return f"if {first}: {mistake}", f"if {second}: {mistake}", TRIGGERS[second]


@pytest.mark.thorough
@pytest.mark.parametrize("seed", range(9))
def test_a_second_defect_is_new_and_the_first_alone_stays_known(cli, fuzz, seed):
    first, second, shows_second = two_defects(seed)
    supports = "float32 float16 int64 static legal"
    unary_target(first, supports=supports)
    record(cli, fuzz, "--cases", 6000 if seed < 3 else 1500)
    cli("corpus", "add", save("second.json", shows_second))
    assert cli("gate", "--strict").code == 0
    seeds = range(100, 110 if seed < 3 else 103)
    assert [fuzz("--cases", 300, seed=each)[0] for each in seeds] == [0] * len(seeds)
    unary_target(f"{first}\n{second}", supports=supports)
    assert fuzz("--cases", 2500, seed=2)[0] == 1
    assert cli("gate").code == 1


@pytest.mark.thorough
def test_an_unwritten_element_is_one_defect_whatever_block_the_allocator_reuses(tmp_path):
    unary_target(
        "if x.dtype == torch.float32 and x.numel():\n"
        "    whole, y = y.flatten(), torch.empty(x.shape)\n"
        "    y.view(-1)[1:] = whole[1:]",
        path=tmp_path / "k.py",
    )
    flags = ["--target", "python:k.py", "--cases", "1500", "--seed", "0", "--jobs", "1"]
    command = [*COMMAND, "fuzz", *flags, "--out", "run"]
    plain = {name: value for name, value in os.environ.items() if name != "GLIBC_TUNABLES"}
    assert subprocess.run(command, cwd=tmp_path, env=plain).returncode == 1
    assert [each["kind"] for each in read_run(tmp_path / "run")["findings"]] == ["unwritten"]


@pytest.mark.thorough
def test_a_timed_run_surveys_each_finding_that_it_announced_early(fuzz):
    unary_target(
        f"{IN_INT64}\nif x.dtype == torch.half: raise ValueError('no')",
        supports="int64 float16 legal",
    )
    code, findings = fuzz("--time", 12)
    assert code == 1 and {each["kind"] for each in findings} == {"value", "rejects-valid"}
    assert all(each["extent"]["passed"] for each in findings)
