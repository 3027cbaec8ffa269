"""How the process that runs a kernel is timed, logged, and replaced."""

import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

from opwitness.fuzz.ops.registry import all_ops
from opwitness.model.tensor import Spec, Tensor
from opwitness.oracles.sandbox.process import take_leaks
from opwitness.oracles.startup import open_runner
from opwitness.system.deadline import OutOfTime, interrupting_at
from support import case, save, tensor

RELU = "aten.relu.default"
C_KERNEL = """
#include <stdlib.h>
#include <string.h>
#include "opwitness.h"
{helper}
static OwStatus relu(OwCall *call) {{
  float x = *OW_DATA(const float, call->args[0].tensor);
  *OW_DATA(float, &call->outputs[0].tensor) = work(x);
  return OW_OK;
}}
OW_KERNEL_FOR("aten.relu.default", relu, "float32 contiguous static legal")
"""


def kernel(body, before=""):
    Path("k.py").write_text(
        f"import os, signal, subprocess, sys, time, torch\nseen = []\n{textwrap.dedent(before)}\n"
        f"def relu(x):\n{textwrap.indent(textwrap.dedent(body), '    ')}\n"
        "    return torch.relu(x)\n"
        "KERNELS = {'aten.relu': relu}\n"
    )
    return "python:k.py"


def c_kernel(helper):
    Path("k.c").write_text(C_KERNEL.format(helper=helper))
    return "c:k.c"


def replay(cli, target, *flags, dtypes=("float32",)):
    files = [save(f"{dtype}.json", case(RELU, self=tensor([1], dtype))) for dtype in dtypes]
    result = cli("replay", *files, "--target", target, "--json", *flags)
    assert result.code == bool(result.findings), result.err
    return result.findings


@pytest.fixture
def short_grace(monkeypatch):
    monkeypatch.setattr("opwitness.oracles.sandbox.time_limits.LEAST_GRACE_SECONDS", 0.4)


@pytest.mark.thorough
def test_a_kernel_may_compile_for_each_dtype_for_longer_than_the_limit(cli):
    target = kernel("if x.dtype not in seen: seen.append(x.dtype); time.sleep(0.6)")
    assert not replay(cli, target, "--timeout", 0.1, dtypes=("float32", "float64"))


@pytest.mark.thorough
def test_a_compiler_at_work_extends_the_grace(cli, monkeypatch):
    monkeypatch.setattr("opwitness.oracles.sandbox.time_limits.LEAST_GRACE_SECONDS", 1.5)
    compiler = "import time\\nwhile time.process_time() < 2: pass"
    body = f"if not seen: seen.append(subprocess.run([sys.executable, '-c', '{compiler}']))"
    assert not replay(cli, kernel(body), "--timeout", 0.1)


@pytest.mark.thorough
@pytest.mark.parametrize("body", ["time.sleep(1000)", "while True: pass", "time.sleep(0.3)"])
def test_a_call_that_is_always_past_its_limit_is_a_hang(cli, short_grace, body):
    assert [each["kind"] for each in replay(cli, kernel(body), "--timeout", 0.1)] == ["hang"]


@pytest.mark.thorough
def test_waiting_for_a_core_is_not_a_hang(cli):
    core = min(os.sched_getaffinity(0))
    body = f"""
        os.sched_setaffinity(0, [{core}])
        if not seen: seen.append(os.nice(8))
        end = time.process_time() + 0.15
        while time.process_time() < end: pass
    """
    rival = f"import os; os.sched_setaffinity(0, [{core}])\nwhile True: pass"
    with subprocess.Popen([sys.executable, "-c", rival]) as process:
        try:
            assert not replay(cli, kernel(body), "--timeout", 0.4)
        finally:
            process.kill()


@pytest.mark.thorough
def test_a_deadline_leaves_the_sandbox_usable_and_loses_no_hang(cli, monkeypatch):
    monkeypatch.setattr("opwitness.oracles.sandbox.time_limits.LEAST_GRACE_SECONDS", 1.5)

    def run(value):
        return runner.run(all_ops()[RELU].spec, [case(RELU, self=tensor([value]))])[0]

    with open_runner(kernel("time.sleep(x.item())"), (), 60) as runner:
        assert run(0).compared
        with pytest.raises(OutOfTime), interrupting_at(time.time() + 0.1):
            run(1000)
        assert run(0).compared and not run(0).problems
        runner.time_limit = 0.1
        with interrupting_at(time.time() + 1.2):
            assert [each.symptom.kind for each in run(1000).problems] == ["hang"]


@pytest.mark.parametrize("line", ["torch.empty(1 << 50)", "bytearray(1 << 50)"])
def test_a_failed_allocation_is_a_crash(cli, line):
    (finding,) = replay(cli, kernel(line))
    assert finding["kind"] == "crash" and "failed to allocate" in finding["detail"]


@pytest.mark.thorough
def test_a_kernels_last_output_outlasts_a_long_log(cli):
    body = "os.write(2, b'debug\\n' * 400000); print('last line'); time.sleep(0.1); os.abort()"
    (finding,) = replay(cli, kernel(body))
    assert finding["log"].rstrip().endswith("last line")


@pytest.mark.thorough
def test_a_long_report_of_asans_keeps_its_head(cli):
    helper = "static float work(volatile float x) { return x < -1e30f ? x : work(x) * x; }"
    (finding,) = replay(cli, c_kernel(helper))
    assert "stack-overflow" in finding["detail"] and finding["site"].startswith("k.c:")


def test_a_refusal_is_placed_in_the_users_function_and_never_in_ours(cli):
    helper = "class Checks:\n    def positive(self): raise ValueError('no')"
    for body, function in (("Checks().positive()", "Checks.positive"), ("x.view(7)", "relu")):
        with open_runner(kernel(body, helper), (), None) as runner:
            (verdict,) = runner.run(all_ops()[RELU].spec, [case(RELU, self=tensor([1]))])
        assert verdict.problems[0].symptom.function == function
    ours = "from opwitness.model.dtypes import parse_dtype; parse_dtype('none', 'x')"
    assert replay(cli, kernel(ours))[0]["site"].startswith("k.py:")


KEEPS = """
static void *volatile kept;
static float work(float x) {{ kept = memset(malloc(1 << 23), 1, 1 << 23); {} return x; }}
"""


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("write", "source", "leaks"),
    [
        (kernel, "seen.append(b'x' * (8 << 20))", True),
        (kernel, "seen[:] = seen or [b'x' * (400 << 20)]; time.sleep(0.002)", False),
        (c_kernel, KEEPS.format(""), True),
        (c_kernel, KEEPS.format("free(kept);"), False),
    ],
    ids=["python", "table", "c", "c-freed"],
)
def test_a_process_that_keeps_growing_is_replaced(cli, write, source, leaks):
    cases = [case(RELU, self=tensor([number])) for number in range(25)]
    with open_runner(write(source), (), None) as runner:
        verdicts = runner.run_all(all_ops()[RELU].spec, [cases] * 4)
        leaked = take_leaks()
        assert all(each.compared and not each.problems for batch in verdicts for each in batch)
        assert leaked.keys() == ({"kernel"} if leaks else set()) and not take_leaks()


def test_a_call_that_makes_eager_grow_is_no_crash(pytorch):
    count = 8_000_000
    large = Tensor(Spec.contiguous("float32", (count,)), bytes(4 * count))
    pytorch.restart()
    (verdict,) = pytorch.run(all_ops()[RELU].spec, [case(RELU, self=large)], only="eager")
    assert verdict.compared and not verdict.problems


@pytest.mark.parametrize("victim", ["os.getppid()", "os.getpid()"], ids=["fork server", "sandbox"])
def test_a_process_that_is_killed_once_is_replaced_and_blames_no_call(cli, victim):
    body = f"""
        if not os.path.exists("killed"):
            open("killed", "w").close()
            os.kill({victim}, signal.SIGKILL)
            time.sleep(1)
    """
    assert not replay(cli, kernel(body)) and Path("killed").exists()


def test_a_kernel_that_is_always_killed_is_a_crash(cli):
    (finding,) = replay(cli, kernel("os.kill(os.getpid(), signal.SIGKILL)"))
    assert "SIGKILL" in finding["detail"]
