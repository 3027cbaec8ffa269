"""Fake kernels run as export and compile run them, and may not pin a size for no reason."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

from support import COMMAND, case, read_run, save, script_fails, tensor

OPS = """\
import os, torch

def define(name, fake, eager=lambda x: x.new_zeros(x.shape), returns="Tensor"):
    def checked(x):
        torch._check(x.ndim > 0)
        return eager(x)
    torch.library.define(f"pins::{name}", f"(Tensor x) -> {returns}")
    torch.library.impl(f"pins::{name}", "CPU", checked)
    torch.library.register_fake(f"pins::{name}", fake)

def rows(x):
    return x.shape[0] if os.environ.get("FIXED") else len(x)

def one_for_each_row(x):
    return [x.new_zeros(1) for _ in range(x.shape[0])]

def by_parity(x):
    return x.new_zeros([1, 2][x.shape[0] % 2])

def special_at_three(x):
    return x.new_zeros(1 if x.shape[0] == 3 else 2)

define("length", lambda x: x.new_empty(rows(x), *x.shape[1:]))
define("count", lambda x: x.new_empty(int(x.numel())), lambda x: x.new_zeros(x.numel()))
define("each", one_for_each_row, one_for_each_row, "Tensor[]")
define("parity", by_parity, by_parity)
define("special", special_at_three, special_at_three)
"""


@pytest.mark.thorough
def test_the_search_finds_a_needless_pin_and_no_needed_guard(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("ops.py").write_text(OPS)
    target = ["--target", "torch", "--import", "ops.py"]
    for op in ("each", "parity", "special"):
        calls = [{"x": {"dtype": "int8", "shape": [n], "values": [0] * n}} for n in (3, 4, 1)]
        stored = {"op": f"pins.{op}.default", "calls": calls, "plan": {"inference": "symbolic"}}
        Path(f"{op}.json").write_text(json.dumps(stored))
    assert subprocess.run([*COMMAND, "replay", *Path().glob("*.json"), *target]).returncode == 0

    flags = ["--cases", "1000", "--seed", "1", "--jobs", "1", "--out", "run"]
    subprocess.run([*COMMAND, "fuzz", "pins.length", "pins.count", *target, *flags])
    findings = {each["op"]: each for each in read_run("run")["findings"]}
    assert set(findings) == {"pins.length.default", "pins.count.default"}
    assert all("pins a symbolic size" in each["detail"] for each in findings.values())
    repro = Path("run", findings["pins.length.default"]["repro"])
    assert script_fails(repro)
    monkeypatch.setenv("FIXED", "1")
    assert not script_fails(repro)


@pytest.mark.parametrize("pad", [(0, -1), (1, 1, 1, 1)])
def test_a_call_that_exports_with_dynamic_shapes_passes(cli, pad):
    """Its kernel in C++ fails on symbols, or pins them, but tracing takes the one in Python."""
    calls = [{"self": tensor(np.ones(shape)), "pad": pad} for shape in ((2, 6, 8), (2, 4, 10))]
    save("a.json", case("aten.constant_pad_nd.default", *calls).with_plan(inference="symbolic"))
    assert cli("replay", "a.json", "--target", "torch").code == 0
