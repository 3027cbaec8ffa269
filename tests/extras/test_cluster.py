"""A real scheduler and two workers on loopback."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support import COMMAND, EMBEDDING, processes_in, python_target, read_run, wait_for

pytestmark = pytest.mark.extras

DASK = [sys.executable, "-m", "dask"]
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
# The workers' copy of the kernel leaves its marks in their own folders.
KERNEL = """
open("worked", "w").close()
if weight.dtype == torch.bfloat16: out = out + 1
if indices.storage_offset() == 9: os.abort()
"""


@pytest.fixture
def cluster(tmp_path):
    def start(name, *arguments):
        (tmp_path / name).mkdir()
        log = (tmp_path / f"{name}.log").open("w")
        started.append(
            subprocess.Popen([*DASK, *arguments, *LOOPBACK], cwd=tmp_path / name, stderr=log)
        )

    started, file = [], tmp_path / "scheduler.json"
    try:
        start("scheduler", "scheduler", "--port", "0", "--scheduler-file", file)
        wait_for(lambda: file.exists() and file.read_text().endswith("}"))
        address = json.loads(file.read_text())["address"]
        for name in ("first", "second"):
            start(name, "worker", address, "--nthreads", "1", "--no-nanny")
        yield address, started[1]
    finally:
        for process in started:
            process.kill()
            process.wait()


def test_a_cluster_that_loses_a_worker_finds_what_a_local_run_does(cli, cluster, tmp_path):
    address, doomed = cluster
    flags = ["--target", python_target("k.py", KERNEL), "--cases", "20000", "--seed", "3"]
    command = [*COMMAND, "fuzz", *flags, "--scheduler", address, "--out", "remote"]
    remote = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    try:
        wait_for(lambda: Path("first/worked").exists() and Path("second/worked").exists())
        source = Path("k.py").read_text()
        Path("k.py").unlink()  # No worker may need the run's own files.
        assert remote.poll() is None
        os.kill(doomed.pid, signal.SIGKILL)
        assert remote.wait(timeout=300) == 1
    finally:
        remote.kill()
    assert not Path("worked").exists()
    wait_for(lambda: not list(processes_in(tmp_path / "first")))
    wait_for(lambda: len(list(processes_in(tmp_path / "second"))) == 1)

    Path("k.py").write_text(source)
    cli("fuzz", *flags, "--out", "local")
    there, here = read_run("remote"), read_run("local")
    assert there["ops"] == here["ops"] and here["ops"][EMBEDDING]["cases"] == 20000
    summaries = [[(f["id"], f["witness"]) for f in run["findings"]] for run in (there, here)]
    assert summaries[0] == summaries[1]
    assert {each["kind"] for each in here["findings"]} == {"value", "crash"}
    assert Path("remote", there["findings"][0]["case"]).read_text().count("python:k.py") == 2
