"""Declared kernels and KernelBench files under the commands."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from support import EXAMPLES

DECLARED = """
import torch
import opwitness

def reference(x, weight, eps=1e-6):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps) * weight

def rms_norm(x, weight, eps=1e-6):
    return reference(x, WEIGHT, eps)

example = torch.linspace(1, 2, 24).view(4, 6), torch.ones(6)
opwitness.declare_kernel(rms_norm, reference=reference, examples=[example], supports="float32")
"""
PROBLEM = """
import torch

class Model(torch.nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.convolution = torch.nn.Conv1d(channels, 4, 3)

    def forward(self, x):
        return self.convolution(x).softmax(-1)

class ModelNew(Model):
    def forward(self, x):
        return super().forward(x) * FACTOR

def get_inputs():
    return [torch.rand(4096, 16, 1 << 20)]

def get_init_inputs():
    return [16]
"""
REUSING = """
import functools
import torch
import opwitness

workspace = functools.cache(torch.empty)

def negated(x):
    out = torch.neg(x, out=workspace(x.shape, dtype=x.dtype))
    return RESULT

opwitness.declare_kernel(negated, reference=lambda x: -x, examples=[(torch.ones(4, 6),)])
"""
RULED = """
import opwitness
opwitness.declare_op("d::f(Tensor x, int n) -> Tensor", reference=lambda x, n: x, rules={{"r": {}}})
KERNELS = {{"d.f": lambda x, n: x}}
"""
FUZZ = ("fuzz", "--target", "python:k.py", "--jobs", 1, "--seed", 1, "--no-history")


def write(source, **names):
    for name, text in names.items():
        source = source.replace(name, text)
    Path("k.py").write_text(source)


def findings(run="run"):
    return json.loads(Path(run, "run.json").read_text())["findings"]


def repro_status(finding):
    return subprocess.run([sys.executable, f"run/{finding['repro']}"], check=False).returncode


@pytest.mark.thorough
def test_a_declared_kernel_goes_from_a_finding_to_the_gate(cli):
    write(DECLARED, WEIGHT="weight.abs()")
    result = cli(*FUZZ, "--cases", 60, "--out", "run")
    assert result.code == 1 and "Sizes: x[a, b], weight[b]" in result.out
    first = findings()[0]
    assert (first["op"], first["elements"]) == ("user.rms_norm.default", 2)
    assert "a negative value in weight" in first["trigger"] and repro_status(first) == 1
    assert all(
        "weight[b]" in Path("run", name).read_text() for name in ("report.md", "report.html")
    )
    gate = ("gate", "corpus", "--target", "python:k.py")
    assert cli("corpus", "add", "run").code == 0 and cli(*gate).code == 0
    write(DECLARED, WEIGHT="weight / 0")
    assert cli(*gate).code == 1
    write(DECLARED, WEIGHT="weight")
    assert "FIXED" in cli(*gate).out and repro_status(first) == 0


@pytest.mark.thorough
def test_the_repro_of_a_reused_result_fails_until_that_is_mended(cli):
    write(REUSING, RESULT="out")
    assert cli(*FUZZ, "--cases", 20, "--out", "run").code == 1
    (finding,) = findings()
    assert (finding["kind"], finding["elements"]) == ("reuses-output", 1)
    assert repro_status(finding) == 1
    write(REUSING, RESULT="out.clone()")
    assert repro_status(finding) == 0


@pytest.mark.thorough
def test_a_kernelbench_file_is_a_target_as_it_stands(cli):
    write(PROBLEM, FACTOR="0")
    assert cli(*FUZZ, "--cases", 20, "--out", "run").code == 1
    first = findings()[0]
    assert first["op"] == "user.ModelNew.default" and repro_status(first) == 1
    assert "opwitness" not in Path("run", first["issue"]).read_text()
    write(PROBLEM, FACTOR="1")
    result = cli(*FUZZ, "--cases", 60)
    assert result.code == 0 and "x[a, 16, b+2]" in result.out and repro_status(first) == 0


@pytest.mark.thorough
def test_an_overflow_in_a_reference_is_not_blamed_on_pytorch(cli):
    Path("k.py").write_text(
        "import torch, opwitness\n"
        "def reference(x):\n"
        "    return x.exp() / x.exp().sum()\n"
        "calls = lambda draw: {'x': draw.tensor('float32', [draw.size()], low=90, high=99)}\n"
        "opwitness.declare_op('d::f(Tensor x) -> Tensor', reference=reference, calls=calls)\n"
        "KERNELS = {'d.f': lambda x: x.softmax(0)}\n"
    )
    result = cli(*FUZZ, "--cases", 40, "--out", "run")
    assert result.code == 0 and "The reference for d.f.default gives a wrong value" in result.out
    assert "PyTorch itself" not in result.out
    assert "## In your reference" in Path("run/report.md").read_text()
    assert findings()[0]["in_reference"] and repro_status(findings()[0]) == 1


@pytest.mark.thorough
def test_a_rank_that_the_example_lacks_is_drawn(cli):
    home = EXAMPLES.parent / "benchmarks/learned/example-rank"
    fuzz = ("fuzz", "demo.rope_", "--import", home / "ops.py", "--examples", home / "examples")
    options = ("--cases", 400, "--seed", 1, "--jobs", 1)
    assert "needs 3-D query" in cli(*fuzz, "--target", f"c:{home}/wrong.c", *options).out
    assert cli(*fuzz, "--target", f"c:{home}/right.c", *options).code == 0


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (RULED.format("lambda x, n: n > 0"), "the rule 'r' of d.f.default must take one parameter"),
        (RULED.format("lambda x: x.ndim == 2"), "its parameter is named for an argument"),
        (PROBLEM.replace("class ModelNew", "class Other"), "must define Model, ModelNew"),
        (DECLARED + DECLARED, "user.rms_norm.default is declared twice"),
    ],
    ids=["named-parameters", "one-named-parameter", "no-kernel", "one-name"],
)
def test_a_bad_declaration_names_its_cause(cli, source, cause):
    write(source)
    result = cli(*FUZZ, "--cases", 5)
    assert result.code == 2 and cause in result.err and "bug in opwitness" not in result.err
