"""The examples that the quick tests do not run already."""

import shutil
import subprocess
import sys

import pytest

from support import EXAMPLES, read_run

pytestmark = pytest.mark.thorough


def test_the_c_kernel(cli):
    shutil.copytree(EXAMPLES / "c_kernel", ".", dirs_exist_ok=True)
    result = cli("fuzz", "--cases", 200, "--seed", 1)
    assert (
        result.code == 1
        and "heap-buffer-overflow on a read of 4 bytes at embedding.c:10" in result.out
    )


def test_the_pytest_suite(tmp_path):
    shutil.copytree(EXAMPLES / "pytest_suite", tmp_path, dirs_exist_ok=True)
    command = [sys.executable, "-m", "pytest", "--hypothesis-seed=1"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "3 passed, 1 xfailed" in result.stdout, result.stdout


@pytest.mark.parametrize(
    ("name", "op"),
    [
        ("resnet18", "aten.convolution.default"),
        ("encoder", "aten.scaled_dot_product_attention.default"),
    ],
)
def test_a_model(cli, name, op):
    subprocess.run([sys.executable, EXAMPLES / "model" / "export.py", name], check=True)
    flags = ["--cases", 20, "--seed", 1, "--out", "run", "--target", "torch"]
    assert cli("fuzz", "--model", f"{name}.pt2", *flags).code in (0, 1)
    run = read_run("run")
    assert op in run["ops"] and run["left_out"] == {}
    assert all(tally["compared"] for tally in run["ops"].values())
