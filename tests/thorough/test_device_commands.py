"""`--device` and `check(device=...)`, each in a new process, since a device cannot be unloaded."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import COMMAND, EXAMPLES, read_run

pytestmark = pytest.mark.thorough

DEVICES = Path(__file__).parents[1] / "targets" / "devices"
ON_TOY = ("--target", "torch", "--device", "toy", "--import")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    for folder in (EXAMPLES / "device", DEVICES):
        shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def command(*words):
    return subprocess.run([*COMMAND, *map(str, words)], capture_output=True, text=True)


def fuzz(*words, cases=200, jobs=1):
    """The run's blocking findings, by op and kind."""
    result = command("fuzz", *words, "--cases", cases, "--seed", 1, "--jobs", jobs, "--out", "run")
    assert result.returncode in (0, 1), result.stderr
    return {(f["op"], f["kind"]): f for f in read_run("run")["findings"] if f["blocking"]}


def repro(finding):
    return subprocess.run([sys.executable, Path("run", finding["repro"])]).returncode


def test_the_planted_kernels_from_search_to_gate():
    found = fuzz(
        "aten.flip.default", "aten.cumsum.default", *ON_TOY, "planted.py", cases=600, jobs=2
    )
    assert {key: each["elements"] for key, each in found.items()} == {
        ("aten.flip.default", "value"): 1,
        ("aten.cumsum.default", "value"): 33,
    }
    assert read_run("run")["device"] == "toy" and "toy" in Path("run/report.md").read_text()
    assert "on torch --device toy" in command("history").stdout
    assert [repro(each) for each in found.values()] == [1, 1]
    witness = Path("run", found["aten.flip.default", "value"]["case"])
    assert command("replay", witness).returncode == 1
    assert command("replay", witness, "--device", "cpu").returncode == 0
    assert "torch --device toy" in command("shrink", witness).stdout

    assert command("corpus", "add", witness).returncode == 0
    for flags, status in ((*ON_TOY, "planted.py"), "known"), (("--target", "torch"), "passed"):
        gate = command("gate", "--strict", "--json", *flags)
        assert gate.returncode == 0 and json.loads(gate.stdout)["cases"][0]["status"] == status
    Path("planted.py").write_text("import toy\n")
    assert [repro(each) for each in found.values()] == [0, 0]


def test_core_raises_no_alarm_on_the_right_device():
    assert fuzz("@core", *ON_TOY, "toy.py", cases=40) == {}
    assert sum(tally["compared"] for tally in read_run("run")["ops"].values()) > 5000


def test_repros_show_faults_and_stray_writes():
    found = fuzz(*(f"aten.{op}.default" for op in ("neg", "gather", "floor")), *ON_TOY, "faulty.py")
    assert set(found) == {("aten.neg.default", "memory"), ("aten.floor.default", "mutates-input")}
    assert [repro(each) for each in found.values()] == [1, 1]


def test_python_kernels_modules_and_gradients():
    found = fuzz("--target", "python:kernels.py", "--device", "toy", cases=100)
    assert set(found) == {("user.square.default", "gradient")}
    assert all(tally["compared"] for tally in read_run("run")["ops"].values())
    assert [repro(each) for each in found.values()] == [1]


def test_custom_ops_with_and_without_a_cpu_kernel():
    found = fuzz("@custom", *ON_TOY, "kernels.py")
    assert set(found) == {("on_toy.double.default", "value"), ("on_toy.halve.default", "value")}


def test_a_device_that_no_fork_can_use():
    Path("unforkable.py").write_text(
        "import os, torch, planted\n"
        "loaded_in = os.getpid()\n"
        "def synchronize():\n"
        "    assert os.getpid() == loaded_in\n"
        "torch.toy.synchronize = synchronize\n"
    )
    found = fuzz("aten.flip.default", *ON_TOY, "unforkable.py", cases=60)
    assert set(found) == {("aten.flip.default", "value")}


def test_the_fork_server_never_asks_whether_cuda_is_there():
    """With a real GPU, that would leave every sandbox unable to start it."""
    Path("sitecustomize.py").write_text(
        "import sys\n"
        "if any('fork_server import main' in word for word in sys.orig_argv):\n"
        "    import os, torch\n"
        "    server = os.getpid()\n"
        "    def asked():\n"
        "        open(f'asked-{os.getpid() == server}', 'w').close()\n"
        "        return False\n"
        "    torch.cuda.is_available = asked\n"
    )
    # Code that leaves a thread running is loaded in each sandbox, as it is for CUDA.
    Path("late.py").write_text(
        "import threading, torch, toy\n"
        "torch.cuda.is_available()\n"
        "threading.Thread(target=threading.Event().wait, daemon=True).start()\n"
    )
    program = (
        "import os, pathlib\n"
        "from opwitness.oracles.startup import open_runner\n"
        "with open_runner('torch', ['late.py'], None, device='toy') as runner:\n"
        "    pathlib.Path('asked-True').unlink()  # By the trial, which is never forked.\n"
        "    runner.target.executor.prepare()\n"
    )
    environment = os.environ | {"PYTHONPATH": str(Path.cwd())}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)
    assert [each.name for each in Path().glob("asked-*")] == ["asked-False"]


@pytest.mark.parametrize("first", ["", "(x.to('toy').requires_grad_() * 2).sum().backward()"])
def test_check_also_after_a_backward_pass(first):
    Path("script.py").write_text(
        "import os, pytest, torch, opwitness, toy\n"
        f"x = torch.randn(3, 4)\n{first}\n"
        "options = dict(examples=[(x.to('toy'),)], device='toy', gradients=True, time=3, seed=1)\n"
        "module = torch.nn.Linear(4, 4).to('toy')\n"
        "assert opwitness.check(lambda x: x * 2, reference=lambda x: x + x, **options).judged\n"
        "with pytest.raises(opwitness.ConformanceError, match='kernel value'):\n"
        "    opwitness.check(lambda x: x * (3 - x.is_cpu), reference=lambda x: x + x, **options)\n"
        + ("" if first else "assert opwitness.check(module, reference=module, **options).judged\n")
        + "os._exit(0)  # Autograd's thread may abort as the interpreter shuts down.\n"
    )
    subprocess.run([sys.executable, "script.py"], check=True)
