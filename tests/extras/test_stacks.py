"""The real stacks. Each command has a process of its own, since importing one changes torch."""

import json
import subprocess
import sys

import pytest

from support import COMMAND, CORPUS, case, read_run, save, tensor

pytestmark = pytest.mark.extras


def run(folder, *arguments):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize(
    "target", ["torch-mlir", "executorch-pte", "executorch-pte:xnnpack", "compile"]
)
def test_a_stacks_witnesses_pass_its_gate_and_still_show(tmp_path, target):
    folder = CORPUS / target.replace(":", "-")
    result = run(tmp_path, "gate", folder, "--target", target, "--json")
    rows = json.loads(result.stdout)["cases"]
    assert result.returncode == 0, [row for row in rows if row["status"] == "failed"]
    assert sum(row["status"] == "known" for row in rows) >= 0.8 * len(rows) > 0


def test_the_search_finds_a_wrong_roll_and_its_repro_needs_only_the_stack(tmp_path):
    flags = ["--target", "torch-mlir", "--cases", 300, "--seed", 1, "--out", "run"]
    assert run(tmp_path, "fuzz", "aten.roll.default", *flags).returncode == 1
    finding = next(f for f in read_run(tmp_path / "run")["findings"] if f["kind"] == "value")
    repro = tmp_path / "run" / finding["repro"]
    assert finding["elements"] <= 4 and "opwitness" not in repro.read_text()
    result = subprocess.run([sys.executable, repro], capture_output=True, text=True)
    assert "Scalars are not equal" in result.stderr


def test_one_program_serves_several_sizes_and_only_a_delegated_op_counts(tmp_path):
    calls = [{"self": tensor(list(range(size)))} for size in (5, 2, 3)]
    save(tmp_path / "corpus/abs.json", case("aten.abs.default", *calls))
    save(tmp_path / "corpus/sign.json", case("aten.sign.default", calls[0]))
    result = run(tmp_path, "gate", "--target", "executorch-pte:xnnpack", "--json")
    assert [row["status"] for row in json.loads(result.stdout)["cases"]] == ["passed", "skipped"]


def test_a_registered_backend_is_judged_and_never_bypassed(tmp_path):
    (tmp_path / "backend.py").write_text(
        "import torch\n"
        "@torch._dynamo.register_backend\n"
        "def sloppy(graph, inputs):\n"
        "    assert 'neg' not in graph.code, 'it cannot negate'\n"
        "    shift = 'abs' in graph.code\n"
        "    return lambda *given: [each + shift for each in graph(*given)]\n"
    )
    for name in ("abs", "neg", "relu"):
        save(tmp_path / f"corpus/{name}.json", case(f"aten.{name}.default", self=tensor([1])))
    flags = ["--target", "compile:sloppy", "--import", "backend.py", "--json"]
    rows = json.loads(run(tmp_path, "gate", *flags).stdout)["cases"]
    assert [row["status"] for row in rows] == ["failed", "failed", "passed"]
    assert "in compilation" in rows[1]["details"][0]


def test_vulkan_lowers_without_its_backend_and_then_says_what_is_missing(tmp_path):
    script = """
import torch
from opwitness.oracles.targets.compilers.executorch_pte import vulkan_driver as vulkan
from opwitness.oracles.targets.compilers.executorch_pte.target import _trace_patterns_once
_trace_patterns_once()
class Lookup(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Parameter(torch.ones(2, 16, dtype=torch.uint8), False)
        self.scales = torch.nn.Parameter(torch.ones(2, 1), False)
    def forward(self, *inputs):
        return torch.ops.et_vk.embedding_q4gsw(self.table, self.scales, 32, *inputs)
def stage(name, given=""):
    print(name, "executorch_call_delegate" in str(given))
    name == "loading" and exit()
shapes = (({0: torch.export.Dim.AUTO(max=256)},),)
vulkan.lower(Lookup(), (torch.zeros(7, dtype=torch.int64),), shapes, stage=stage)
"""
    lowered = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert lowered.stdout.endswith("serialization True\nloading False\n"), lowered.stderr
    result = run(tmp_path, "fuzz", "--target", "executorch-pte:vulkan")
    assert result.returncode == 2 and "has no Vulkan backend" in result.stderr


def test_a_compiler_that_dies_is_a_crash_though_its_log_says_unsupported(tmp_path):
    (tmp_path / "dying.py").write_text(
        "import os\n"
        "from torch_mlir import fx\n"
        "real = fx.export_and_import\n"
        "def export_and_import(program, **options):\n"
        "    if 'neg' in str(program.graph):\n"
        "        os.write(2, b'ERROR: unsupported type\\n' + b'a frame\\n' * 9000)\n"
        "        os.abort()\n"
        "    return real(program, **options)\n"
        "fx.export_and_import = export_and_import\n"
    )
    save(tmp_path / "neg.json", case("aten.neg.default", self=tensor([1])))
    result = run(
        tmp_path, "replay", "neg.json", "--target=torch-mlir", "--import=dying.py", "--json"
    )
    (finding,) = json.loads(result.stdout)["findings"]
    assert (finding["kind"], finding["site"]) == ("crash", "import: ERROR: unsupported type")
