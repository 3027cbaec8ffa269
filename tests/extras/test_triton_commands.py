"""Triton kernels as a user fuzzes them. Each command has a process, as Triton's state is global."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from support import COMMAND, CORPUS, EXAMPLES, read_run

pytestmark = pytest.mark.extras

NO_OPWITNESS = {"PYTHONPATH": str(Path(__file__).parents[1] / "no_opwitness")}
RIGHT = """
import torch
import triton
import triton.language as tl

@triton.autotune([triton.Config({"BLOCK": 16}), triton.Config({"BLOCK": 64})], key=["n"])
@triton.jit
def negate(x, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + at, mask=at < n)
    tl.store(out + at, values * -1, mask=at < n)

def neg(x):
    x = x.contiguous()
    out, n = torch.empty_like(x), x.numel()
    negate[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](x, out, n)
    return out

KERNELS = {"aten.neg": neg}
SUPPORTS = {"aten.neg": "float32 legal"}
"""
STORE = "tl.store(out + at, values * -1, mask=at < n)"
STORE_IN_THE_LAST_BLOCK = "tl.store(out + at - 1, values, (at % BLOCK == 0) & (at > 0) & (at < n))"


def run(folder, *arguments, target="k.py", **variables):
    command = [*COMMAND, *map(str, arguments), "--target", f"python:{target}"]
    environment = os.environ | variables
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, env=environment)


def fuzz(folder, source, *arguments, cases=600, **variables):
    (folder / "k.py").write_text(source)
    options = "--cases", cases, "--seed", 1, "--jobs", 1, "--out", "run"
    return run(folder, "fuzz", *options, *arguments, **variables)


def status_of(script, **variables):
    return subprocess.run([sys.executable, script], env=os.environ | variables).returncode


def test_a_right_kernel_passes_and_the_run_says_what_checked_it(tmp_path):
    result = fuzz(tmp_path, RIGHT)
    stored = read_run(tmp_path / "run")
    assert result.returncode == 0, result.stdout
    assert "Triton was interpreted in" in result.stdout and "checked Triton" in result.stdout
    assert stored["versions"]["triton"].startswith("3.")
    assert stored["ops"]["aten.neg.default"]["reach"]["special grown"]


@pytest.mark.parametrize(
    ("old", "new", "kind", "words", "needs_checker"),
    [
        ("x + at, mask=at < n", "x + at", "memory", "loads `x`[1], past the end of `self`", False),
        ("x = x.contiguous()", "pass", "memory", "in a gap of `self`", False),
        ("values * -1", "values * -1.001", "value", "the configuration BLOCK=16 of negate", False),
        (STORE, STORE.replace("at < n", "(at < n) & (at % BLOCK < 32)"), "unwritten", "=64", False),
        (STORE, f"{STORE}\n    {STORE_IN_THE_LAST_BLOCK}", "race", "comes first", True),
        (".to(tl.int64)", "", "memory", "wrapped at 32 bits", True),
    ],
    ids=["mask", "strides", "value", "configuration", "race", "wrap"],
)
def test_a_slip_is_found_and_its_repro_and_witness_follow_the_fix(
    tmp_path, old, new, kind, words, needs_checker
):
    assert old in RIGHT and fuzz(tmp_path, RIGHT.replace(old, new)).returncode == 1
    findings = [each for each in read_run(tmp_path / "run")["findings"] if each["kind"] == kind]
    (finding, *_) = [each for each in findings if words in json.dumps(each)]
    folder = tmp_path / "run" / "findings" / finding["id"]
    repro, variables = folder / "repro.py", {} if needs_checker else NO_OPWITNESS
    assert ("needs opwitness's checker" in repro.read_text()) == needs_checker
    assert status_of(repro, **variables) == 1
    assert run(tmp_path, "replay", folder / "case.json").returncode == 1
    (tmp_path / "k.py").write_text(RIGHT)
    assert status_of(repro, **variables) == 0
    assert run(tmp_path, "replay", folder / "case.json").returncode == 0


def test_a_row_wider_than_a_launchers_largest_block_is_drawn(tmp_path):
    source = """
        import torch, triton, triton.language as tl

        @triton.jit
        def row_max(x, out, width, BLOCK: tl.constexpr):
            row, at = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
            tl.store(out + row, tl.max(tl.load(x + row * width + at, at < width, -float("inf"))))

        def largest(x):
            x, out, width = x.contiguous(), x.new_empty(len(x)), x.shape[1]
            row_max[(len(x),)](x, out, width, min(triton.next_power_of_2(width), 16384))
            return out

        if __name__ == "__main__":
            import opwitness

            options = {"examples": [(torch.randn(4, 8),)], "contract": {"finite": True}}
            opwitness.check(largest, reference=lambda x: x.amax(1), time=90, seed=1, **options)
    """
    (tmp_path / "k.py").write_text(textwrap.dedent(source))
    done = subprocess.run([sys.executable, "k.py"], cwd=tmp_path, capture_output=True, text=True)
    assert "ConformanceError" in done.stderr and "kernel value" in done.stderr, done.stderr


def test_a_custom_op_that_launches_triton_is_checked(tmp_path):
    registration = """
op = torch.library.custom_op("demo::neg", neg, mutates_args=(), schema="(Tensor x) -> Tensor")
op.register_fake(lambda x: x.new_empty(x.shape))
"""
    (tmp_path / "ops.py").write_text(RIGHT.replace("x + at, mask=at < n", "x + at") + registration)
    command = [*COMMAND, "fuzz", "demo.neg", "--target", "torch", "--import", "ops.py"]
    subprocess.run([*command, "--cases", "200", "--seed", "1", "--out", "run"], cwd=tmp_path)
    found = {(f["path"], f["kind"]): f["id"] for f in read_run(tmp_path / "run")["findings"]}
    assert status_of(tmp_path / "run" / "findings" / found["eager", "memory"] / "repro.py") == 1


def test_a_feature_that_cannot_be_interpreted_is_named(tmp_path):
    assembly = 'tl.inline_asm_elementwise("neg.f32 $0, $1;", "=r,r", [values], tl.float32, True, 1)'
    result = fuzz(tmp_path, RIGHT.replace("values * -1", assembly), "aten.neg", cases=50)
    assert "could not run inline assembly" in result.stdout
    tally = read_run(tmp_path / "run")["ops"]["aten.neg.default"]
    assert tally["uninterpreted"]["inline assembly"] == tally["unsupported"] > 0


def test_a_missing_triton_is_an_error_that_says_what_to_install(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import importlib.metadata as m, sys\n"
        "sys.modules['triton'], real = None, m.version\n"
        "m.version = lambda name: real('no-such-package' if name == 'triton' else name)\n"
    )
    result = fuzz(tmp_path, RIGHT, PYTHONPATH=str(tmp_path))
    assert result.returncode == 2 and "Triton is not installed" in result.stderr
    assert "triton==3.7.*" in result.stderr


def test_an_unknown_triton_is_an_error_that_gives_the_versions(tmp_path):
    metadata = tmp_path / "site" / "triton-9.1.0.dist-info" / "METADATA"
    metadata.parent.mkdir(parents=True)
    metadata.write_text("Metadata-Version: 2.1\nName: triton\nVersion: 9.1.0\n")
    result = fuzz(tmp_path, RIGHT, PYTHONPATH=str(tmp_path / "site"))
    assert result.returncode == 2 and "Triton 9.1.0 cannot be interpreted" in result.stderr
    assert "triton==3.7.*" in result.stderr


@pytest.mark.parametrize(("library", "least"), [("flaggems", 30), ("liger", 10)])
def test_a_librarys_recorded_defects_are_there(tmp_path, library, least):
    variables = {"FLAGGEMS_CACHE_DIR": str(tmp_path / "cache")}
    result = run(
        EXAMPLES / library, "gate", CORPUS / library, "--json", target="kernels.py", **variables
    )
    rows = json.loads(result.stdout)["cases"]
    assert result.returncode == 0, [row for row in rows if row["status"] == "failed"]
    assert [row["status"] for row in rows] == ["known"] * len(rows) and len(rows) >= least


def test_a_path_for_the_cpu_does_not_hide_a_launchers_refusal(tmp_path):
    guard = "if not x.is_cuda:\n        return -x\n    assert x.ndim < 2\n    x = x.contiguous()"
    fuzz(tmp_path, RIGHT.replace("x = x.contiguous()", guard), cases=100)
    (finding,) = [f for f in read_run(tmp_path / "run")["findings"] if f["path"] == "kernel"]
    assert finding["kind"] == "rejects-valid" and "2-D" in finding["trigger"]
