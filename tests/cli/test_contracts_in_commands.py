"""Contracts from the configuration, through the commands, reports and repros."""

import json
import math
import re
from pathlib import Path

import pytest

from support import neg, read_run, save, script_fails, unary_target

FUZZ = ("fuzz", "--cases", 60, "--seed", 0, "--jobs", 1, "--no-history")

ADAPTER = r"""
#include <math.h>
#include "opwitness.h"

static OwStatus norm(OwCall *call) {
  const OwTensor *input = call->args[0].tensor, *weight = call->args[2].tensor;
  float *x = OW_DATA(float, input), *y = OW_DATA(float, &call->outputs[0].tensor);
  const int64_t n = input->shape[input->ndim - 1];
  for (int64_t row = 0; row < ow_numel(input); row += n) {
    double mean = 0, variance = 0;
    for (int64_t at = 0; at < n; at++) mean += x[row + at] / (double)n;
    for (int64_t at = 0; at < n; at++) variance += pow(x[row + at] - mean, 2) / n;
    for (int64_t at = 0; at < n; at++) {
      y[row + at] = (x[row + at] - mean) / sqrt(variance + call->args[4].real)
                    * OW_DATA(float, weight)[at];
      x[row + at] = 7;
    }
  }
  /* planted */
  return OW_OK;
}

OW_KERNEL_FOR("aten.native_layer_norm.default", norm,
              "float32 contiguous static legal normalized_shape.length=1 weight=given bias=none "
              "input.shape[-1]%4")
"""
SCRATCH = '[[contract]]\nops = ["native_layer_norm"]\noutputs = [0]\noverwrites = ["input"]\n'


def configure(text):
    Path("opwitness.toml").write_text(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('ops = ["neg"]\nrtoll = 0.1', "contract.rtoll: unknown field; did you mean 'rtol'?"),
        ("rtol = 0.1", "contract.ops: missing"),
        ('ops = ["neg"]\nseed = 3', "move it above the first table"),
        ('ops = ["gelue"]', "contract.ops: 'gelue' matches no op; did you mean 'gelu'?"),
        ('ops = ["mm"]\noverwrites = ["x"]', "has no input tensor named 'x'"),
    ],
)
def test_a_bad_contract_stops_the_run_with_its_cause(cli, text, message):
    configure(f"[[contract]]\n{text}\n")
    result = cli(*FUZZ, "neg", "--target", "torch")
    assert result.code == 2 and message in result.err and "opwitness.toml" in result.err


@pytest.mark.thorough
def test_offered_lines_settle_a_finding_and_the_reports_say_what_they_excused(cli):
    target = unary_target("y = y * 1.0007", supports="float32")
    first = cli(*FUZZ, "--target", target, "--out", "first")
    lines = re.search(r"\[\[contract\]\].*\n.*\n.*rtol.*\n", first.out)[0]
    assert first.code == 1 and "rtol = 0.002" in Path("first/report.md").read_text()

    configure(f'{lines}atol = 1e-30\nrange = [-1e30, 1e30]\nreason = "a <b>table</b>"\n')
    second = cli(*FUZZ, "--target", target, "--out", "second")
    assert second.code == 0, second.out
    assert re.search(r"atol = 1e-30: excused \d+ of 60 .* used 35% of its", second.out)
    assert read_run("second")["ops"]["aten.neg.default"]["excused"]["error"]["cases"] > 30
    for page in ("report.md", "report.html"):
        text = Path("second", page).read_text()
        assert "used 35%" in text and "table" in text and "<b>" not in text
    assert cli("replay", "first").code == 0

    unary_target("y = y * 1.01", supports="float32")
    assert cli(*FUZZ, "--target", target).code == 1


@pytest.mark.thorough
def test_the_gate_says_when_a_recorded_defect_may_only_be_allowed(cli):
    target = unary_target("y = y * 1.001", supports="float32")
    assert cli(*FUZZ, "--target", target, "--out", "run").code == 1
    assert cli("corpus", "add", "run").code == 0
    configure('[contract]\nops = "neg"\nrtol = 0.01\n')
    gate = cli("gate", "--target", target, "--jobs", 1)
    assert gate.code == 0 and "passes only within the kernel's contract" in gate.out


@pytest.mark.thorough
def test_the_gate_skips_a_case_outside_the_contract_and_history_closes_it(cli):
    target = unary_target("y = y.nan_to_num(0, float('inf'), -float('inf'))", supports="float32")
    with_history = ("fuzz", "--cases", 200, "--seed", 0, "--jobs", 1, "--target", target)
    assert cli(*with_history).code == 1
    save("corpus/nan.json", neg([math.nan]), targets=(target,))
    save("corpus/one.json", neg([1]), targets=(target,))
    assert cli("gate", "--target", target, "--jobs", 1).code == 1

    configure('[contract]\nops = "neg"\nfinite = true\n')
    gate = cli("gate", "--target", target, "--jobs", 1)
    assert gate.code == 0 and "outside the kernel's contract: `self` holds nan" in gate.out
    again = cli(*with_history)
    assert again.code == 0 and "Still open" not in again.out
    assert "Allowed by a contract: kernel value" in again.out and "Fixed" not in again.out


@pytest.mark.thorough
def test_history_and_a_baseline_tell_an_allowed_defect_from_a_fixed_one(cli):
    def night(name, body, terms):
        configure(f'[contract]\nops = "neg"\n{terms}')
        target = unary_target(body, supports="float32 contiguous")
        cli("fuzz", "--cases", 8, "--seed", 0, "--jobs", 1, "--target", target, "--out", name)
        (record,) = cli("history", "--json").findings
        return record["state"], len(read_run(name)["allowed"]), len(read_run(name)["fixed"])

    inexact, strict = "y = y * 1.0007", "range = [1, 9]"
    loose = f'{strict}\nrtol = 0.002\noverwrites = ["self"]'
    assert night("found", inexact, strict) == ("new", 0, 0)
    assert night("allowed", inexact, loose) == ("allowed", 1, 0)
    assert "## Allowed by a contract" in Path("allowed/report.md").read_text()
    assert night("quiet", inexact, loose) == ("allowed", 0, 0)
    for later in ("allowed", "quiet"):  # History speaks for the first, and a replay for the other.
        report = cli("report", later, "--baseline", "found").out
        assert "0 fixed, 0 unchanged, 1 allowed by a contract" in report
    assert night("withdrawn", inexact, strict) == ("regressed", 0, 0)
    assert night("again", inexact, loose) == ("allowed", 1, 0)
    # It still needs its contract, but not for this defect.
    assert night("mended", "x.zero_()", loose) == ("fixed", 0, 1)


@pytest.mark.thorough
def test_a_c_kernel_may_have_scratch_and_one_output_and_is_still_checked(cli):
    configure(f'target = "c:norm.c"\n[c]\nlink = ["-lm"]\n{SCRATCH}')
    Path("norm.c").write_text(ADAPTER)
    assert cli(*FUZZ, "--out", "run").code == 0
    (tally,) = read_run("run")["ops"].values()
    assert tally["compared"] == 60 and tally["excused"].keys() == {"outputs", "overwrites"}

    Path("norm.c").write_text(ADAPTER.replace("/* planted */", "OW_DATA(float, weight)[0] = 9;"))
    assert cli(*FUZZ, "--out", "planted").code == 1
    (finding,) = read_run("planted")["findings"]
    assert finding["detail"] == "changed its input `weight`" and finding["elements"] <= 8
    assert script_fails(Path("planted", finding["repro"]))


@pytest.mark.thorough
def test_a_repro_finds_the_one_output_that_a_kernel_returns(cli):
    source = (
        "import torch\n"
        "KERNELS = {'aten.native_layer_norm': lambda *a: torch.native_layer_norm(*a)[0] + %d}\n"
    )
    configure(f'target = "python:k.py"\n{SCRATCH}')
    Path("k.py").write_text(source % 1 + "SUPPORTS = dict.fromkeys(KERNELS, 'float32 legal')")
    assert cli(*FUZZ, "--out", "run").code == 1
    repro = Path("run", read_run("run")["findings"][0]["repro"])
    assert script_fails(repro)
    Path("k.py").write_text(source % 0 + "\n")
    assert not script_fails(repro)


@pytest.mark.thorough
def test_a_contract_binds_a_custom_ops_own_kernel(cli):
    Path("ops.py").write_text(
        "import opwitness, torch\n"
        "torch.library.define('bound::twice', '(Tensor x) -> (Tensor, Tensor)')\n"
        "@torch.library.impl('bound::twice', 'cpu')\n"
        "def twice(x):\n"
        "    y = x * 2.002\n"
        "    x.zero_()\n"
        "    return y, torch.empty_like(y)\n"
        "opwitness.declare_op('bound.twice', reference=lambda x: (2 * x, x + 1))\n"
    )
    stored = {"format": 1, "op": "bound.twice.default"}
    args = {"x": {"dtype": "float32", "shape": [2], "values": [1, 2]}}
    Path("case.json").write_text(json.dumps(stored | {"args": args}))
    keys = ["rtol = 0.002", "outputs = [0]", 'overwrites = ["x"]']
    for left_out, kind in zip(
        [*keys, ""], ["value", "unwritten", "mutates-input", ""], strict=True
    ):
        kept = "\n".join(key for key in keys if key != left_out)
        configure(f'target = "torch"\nimport = ["ops.py"]\n[[contract]]\nops = ["twice"]\n{kept}')
        result = cli("replay", "case.json", "--json")
        assert result.code == bool(kind), result
        assert not kind or kind in {each["kind"] for each in result.findings}
