"""The real wheel. Each command has a process of its own, since importing it changes torch."""

import json
import subprocess

import pytest

from opwitness.model.names import overload_name
from support import COMMAND, CORPUS, read_run

pytestmark = pytest.mark.extras


def run(folder, *arguments):
    command = [*COMMAND, *map(str, arguments), "--target", "fbgemm"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_the_corpus_passes_and_its_recorded_defects_are_there(tmp_path):
    result = run(tmp_path, "gate", CORPUS, "--json")
    rows = json.loads(result.stdout)["cases"]
    assert result.returncode == 0, [row for row in rows if row["status"] == "failed"]
    own = [row["status"] for row in rows if "/corpus/fbgemm/" in row["case"]]
    assert own.count("known") > 0.95 * len(own) > 50


def test_the_live_defects_are_found_from_scratch(tmp_path):
    ops = ["FloatToHFP8Quantized", "FloatToFused8BitRowwiseQuantized", "*bag_byte_[pr][ro][ew]*"]
    assert run(tmp_path, "fuzz", *ops, "--cases", 1500, "--seed", 1, "--out", "run").returncode == 1
    found = [
        (f["op"].split(".")[1], f["path"], f["kind"], f["trigger"] + f["detail"], f["blocking"])
        for f in read_run(tmp_path / "run")["findings"]
    ]
    for *symptom, words, blocks in (
        ("FloatToHFP8Quantized", "eager", "value", "is 128; expected 0", True),
        ("FloatToFused8BitRowwiseQuantized", "fake", "shape", "[1, 12]", True),
        ("FloatToFused8BitRowwiseQuantized", "eager", "value", "ed t", True),
        ("embedding_bag_byte_prepack", "fake", "dtype", "float32", False),
        ("embedding_bag_byte_rowwise_offsets", "eager", "value", "ed per_sample_weights", False),
    ):
        assert any(
            list(each[:3]) == symptom and words in each[3] and each[4] == blocks for each in found
        ), (symptom, found)


def test_every_op_that_is_listed_has_legal_cases_compared(tmp_path):
    script = """
from opwitness.fuzz.ops.registry import select_ops
from opwitness.fuzz.engine.chunk import Chunk
from opwitness.fuzz.engine.search import search
from opwitness.fuzz.engine.target_options import TargetOptions
with TargetOptions("fbgemm").open() as runner:
    ops = [op for op in select_ops((), runner.target) if op.name.startswith("fbgemm")]
    tallies = [search(runner, op, Chunk(op.name, 0, 0, 30, is_first=True)).tally for op in ops]
idle = [op.name for op, tally in zip(ops, tallies) if not tally.compared]
assert not idle, idle
assert len(ops) >= 75 and runner.target.left_out
"""
    subprocess.run([COMMAND[0], "-c", script], cwd=tmp_path, check=True)


def test_every_op_is_fuzzed_or_listed_with_a_reason(tmp_path):
    script = "import torch, fbgemm_gpu; print(*torch._C._dispatch_get_all_op_names())"
    printed = subprocess.run([COMMAND[0], "-c", script], capture_output=True, text=True, check=True)
    names = {overload_name(each) for each in printed.stdout.split() if each.startswith("fbgemm::")}
    listing = run(tmp_path, "ops", "--json").stdout
    assert len(names) > 200 and not [name for name in names if f'"{name}"' not in listing]
