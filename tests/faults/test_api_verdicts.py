"""A test that uses the Python API passes only if something was compared."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis.errors import Unsatisfiable

import opwitness
from support import case, tensor

CASE = case("aten.relu.default", self=tensor([1]))


def nothing(x):
    raise NotImplementedError


def little(x):
    return torch.relu(x) if x.dtype == torch.bfloat16 and x.ndim == 2 else NotImplemented


def check(*kernels):
    @settings(max_examples=10, phases=[Phase.generate], suppress_health_check=())
    @given(opwitness.cases("aten.relu"))
    def test(drawn):
        for kernel in kernels:
            opwitness.assert_conforms(drawn, kernel)

    test()


@pytest.mark.thorough
def test_a_kernel_that_declines_everything_does_not_pass():
    with pytest.raises(Unsatisfiable):
        check(nothing)


def test_nor_does_a_single_case_that_is_declined():
    with pytest.raises(opwitness.OpwitnessError, match="nothing was compared"):
        opwitness.assert_conforms(CASE, nothing)


@pytest.mark.thorough
def test_a_kernel_that_declines_most_examples_passes_and_hides_no_other_failure():
    check(little)
    with pytest.raises(opwitness.ConformanceError):
        check(nothing, torch.neg)


def test_a_failure_that_needs_an_earlier_example_is_not_dropped():
    seen = []

    def forgetful(x):
        seen.append(x)
        return torch.relu(x) * len(seen)

    opwitness.assert_conforms(CASE, forgetful)
    with pytest.raises(opwitness.ConformanceError) as caught:
        opwitness.assert_conforms(CASE, forgetful)
    assert caught.value.kinds == (("kernel", "stateful"),)


def test_a_custom_ops_own_fake_is_under_test_beside_a_kernel(own_ops):
    @torch.library.custom_op("verdicts::copy", mutates_args=())
    def copy(x: torch.Tensor) -> torch.Tensor:
        return x.clone()

    copy.register_fake(lambda x: x.double())
    with pytest.raises(opwitness.ConformanceError, match="fake dtype"):
        opwitness.assert_conforms(
            opwitness.Case("verdicts.copy.default", ({"x": tensor([1])},)), torch.clone
        )


@pytest.mark.thorough
def test_a_kernel_may_use_its_modules_threads(tmp_path, monkeypatch):
    (tmp_path / "pooled_kernel.py").write_text(
        "from concurrent.futures import ThreadPoolExecutor\n"
        "POOL = ThreadPoolExecutor(1)\n"
        "POOL.submit(int).result()\n"
        "def relu(x): return POOL.submit(x.relu).result()\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("opwitness.oracles.sandbox.time_limits.GRACE_FACTOR", 1)
    monkeypatch.setattr("opwitness.oracles.sandbox.time_limits.LEAST_GRACE_SECONDS", 0)
    module = importlib.import_module("pooled_kernel")
    try:
        opwitness.assert_conforms(CASE, module.relu)
    finally:
        module.POOL.shutdown()
        del sys.modules["pooled_kernel"]


@pytest.mark.thorough
@pytest.mark.parametrize("target", ["torch.relu", "'python:k.py'"])
def test_a_process_may_have_used_torchs_threads_before(tmp_path, target):
    (tmp_path / "k.py").write_text("import torch\nKERNELS = {'aten.relu': torch.relu}")
    script = (
        "import torch, opwitness\n"
        "from support import case, tensor\n"
        "torch.set_num_threads(3)\n"
        "torch.ones(1 << 20).exp()\n"
        "large = case('aten.relu.default', self=tensor([1] * 100_000))\n"
        f"opwitness.assert_conforms(large, {target})\n"
    )
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    command = [sys.executable, "-c", script]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True, timeout=200)
