"""PyTorch extensions under ASan, through the installed command: a library cannot be unloaded."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from support import EXAMPLES, read_run

pytestmark = pytest.mark.thorough

MIXED = Path(__file__).parents[1] / "targets/extension"
TORCH = Path(torch.__file__).parent


def opwitness(folder, *arguments):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("GITHUB_")}
    command = [sys.executable, "-m", "opwitness", *map(str, arguments)]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def repro(run, finding):
    return subprocess.run([sys.executable, run / finding["repro"]], capture_output=True, text=True)


def site_of(mark):
    lines = (MIXED / "mixed.cpp").read_text().splitlines()
    return f"mixed.cpp:{next(n for n, line in enumerate(lines, 1) if line.endswith(f'// {mark}'))}"


def test_the_example_goes_from_init_to_a_line_and_its_fix(tmp_path):
    shutil.copytree(EXAMPLES / "extension", tmp_path, dirs_exist_ok=True)
    made = opwitness(tmp_path, "init", "--target", "extension:ops.cpp", "--import", "fakes.py")
    assert made.returncode == 0 and len(list(tmp_path.glob("corpus/*.json"))) == 6, made.stderr
    result = opwitness(tmp_path, "fuzz", "--cases", 300, "--seed", 1, "--jobs", 1, "--out", "run")
    run = read_run(tmp_path / "run")
    (finding,) = run["findings"]
    assert result.returncode == 1 and run["checker"] == "ASan, UBSan and guard pages"
    assert (finding["kind"], finding["site"], finding["elements"]) == ("memory", "ops.cpp:21", 1)
    assert run["lines"]["ops.cpp"]["lines"] > 10 and not run["lines"]["ops.cpp"]["missed"]
    assert repro(tmp_path / "run", finding).returncode == 1

    assert opwitness(tmp_path, "corpus", "add", "run").returncode == 0
    source = tmp_path / "ops.cpp"
    source.write_text(source.read_text().replace("at < pairs", "at < width / 2"))
    gate = opwitness(tmp_path, "gate", "--jobs", 1)
    assert gate.returncode == 0 and "fixed" in gate.stdout, gate.stdout + gate.stderr
    # The run's object is stale now, so the repro must not reuse it.
    assert repro(tmp_path / "run", finding).returncode == 0


# The backward pass of `row_sums` takes its incoming gradient to be contiguous.
BACKWARD = """
import torch
def save(ctx, inputs, output):
    ctx.width = inputs[0].shape[1]
def of_pairs(ctx, grad):
    return grad.repeat_interleave(2, 1)[:, : ctx.width]
def of_rows(ctx, grad):
    return grad.as_strided((len(grad), ctx.width), (min(grad.stride(0), 1), 0))
torch.library.register_autograd("rows::pair_sums", of_pairs, setup_context=save)
torch.library.register_autograd("rows::row_sums", of_rows, setup_context=save)
"""


def test_an_extensions_backward_pass_is_judged(tmp_path):
    source = (EXAMPLES / "extension/ops.cpp").read_text()
    (tmp_path / "ops.cpp").write_text(source.replace("at < pairs", "at < width / 2"))
    (tmp_path / "backward.py").write_text(BACKWARD)
    target = "--target", "extension:ops.cpp", "--import", "backward.py", "--gradients"
    result = opwitness(tmp_path, "fuzz", *target, "--cases", 200, "--seed", 1, "--out", "run")
    run = read_run(tmp_path / "run")
    (finding,) = (each for each in run["findings"] if each["blocking"])
    assert (finding["op"], finding["kind"]) == ("rows.row_sums.default", "gradient"), result.stdout
    assert "an incoming gradient that is sliced" in finding["trigger"]
    assert run["ops"]["rows.pair_sums.default"]["derivatives"] > 20
    assert repro(tmp_path / "run", finding).returncode == 1


def test_every_way_to_bind_a_kernel(tmp_path):
    shutil.copytree(MIXED, tmp_path, dirs_exist_ok=True)
    target = "--target", "extension:mixed.cpp", "--import", "declarations.py"
    result = opwitness(tmp_path, "fuzz", *target, "--cases", 250, "--seed", 1, "--out", "run")
    run = read_run(tmp_path / "run")
    found = {
        (each["op"].split(".")[1], each["path"], each["kind"]): each for each in run["findings"]
    }
    assert {key: each["site"] for key, each in found.items()} == {
        ("reads_a_gap", "eager", "memory"): site_of("gap"),
        ("short_temporary", "eager", "memory"): site_of("temporary"),
        ("masked_load", "eager", "memory"): site_of("masked"),
        ("unchecked_store", "eager", "memory"): site_of("unchecked"),
        ("overruns", "kernel", "memory"): site_of("bound"),
        ("forgets_the_last", "eager", "unwritten"): None,
        ("thrice", "eager", "value"): None,
        ("wrong_meta", "fake", "shape"): None,
        ("sign", "kernel", "value"): None,
    }, result.stdout + result.stderr
    right = ("mixed.twice.default", "mixed.for_any_device.default", "user.right.default")
    assert all(run["ops"][op]["compared"] > 50 for op in right)
    assert not any("c10::" in (each["log"] or "") for each in run["findings"])
    for key, said in [
        (("reads_a_gap", "eager", "memory"), "AddressSanitizer"),
        (("masked_load", "eager", "memory"), "went past the end"),
        (("overruns", "kernel", "memory"), "AddressSanitizer"),
        (("forgets_the_last", "eager", "unwritten"), "never written"),
    ]:
        shown = repro(tmp_path / "run", found[key])
        assert shown.returncode == 1 and said in shown.stderr, key


def build_library(folder, source, *flags, name="libops.so", compiler="g++"):
    command = [compiler, "-shared", "-fPIC", "-g", "-std=c++20", f"-I{TORCH}/include", *flags]
    libraries = [f"-L{TORCH}/lib", "-lc10", "-ltorch_cpu"] if compiler == "g++" else []
    subprocess.run([*command, source, *libraries, "-o", name], cwd=folder, check=True)


def test_a_library_that_its_own_package_loads(tmp_path):
    shutil.copytree(EXAMPLES / "extension", tmp_path, dirs_exist_ok=True)
    build_library(tmp_path, "ops.cpp")
    shutil.copy(tmp_path / "libops.so", tmp_path / "installed.so")
    loads = 'import torch\ntorch.ops.load_library(__file__.replace("fakes.py", "installed.so"))\n'
    (tmp_path / "fakes.py").write_text(loads + (tmp_path / "fakes.py").read_text())
    target = "--target", "extension:libops.so", "--import", "fakes.py"
    opwitness(tmp_path, "fuzz", *target, "--cases", 200, "--seed", 1, "--jobs", 1, "--out", "run")
    run = read_run(tmp_path / "run")
    (finding,) = run["findings"]
    assert (run["checker"], finding["site"]) == ("guard pages", "ops.cpp:21")
    (script,) = re.findall(
        "```sh\n(.*?)```", (tmp_path / "run" / finding["issue"]).read_text(), re.S
    )
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    shown = subprocess.run(["sh", "-c", script], cwd=tmp_path, env=environment, capture_output=True)
    assert shown.returncode != 0 and b"went past the end" in shown.stderr, shown.stderr


@pytest.mark.parametrize(
    ("compiler", "flags", "source", "said"),
    [
        ("aarch64-linux-gnu-g++", [], "int x;", "another architecture, aarch64"),
        ("g++", ["-fsanitize=thread"], "int x; int f() { return x; }", "another sanitizer runtime"),
        ("g++", [], "namespace at { void gone(); }\nvoid (*f)() = at::gone;", "another torch"),
    ],
)
def test_a_library_that_cannot_run_here(tmp_path, compiler, flags, source, said):
    (tmp_path / "ops.cpp").write_text(source)
    build_library(tmp_path, "ops.cpp", *flags, compiler=compiler)
    result = opwitness(tmp_path, "fuzz", "--target", "extension:libops.so")
    assert result.returncode == 2 and said in result.stderr, result.stderr
