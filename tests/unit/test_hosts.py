"""A host's limits, on file trees as Linux shows them, and the hosts that we cannot run on."""

import json
import os
import platform
import sqlite3
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from opwitness.cli import doctor
from opwitness.errors import OpwitnessError
from opwitness.kernels_c import asan_start, toolchain
from opwitness.oracles.targets.native_worker import Worker
from opwitness.reports.store.history import History
from opwitness.system import capacity, extras
from support import processes_in

GROUPS, GIB = "sys/fs/cgroup/", 1 << 30


def v2(**files):
    named = {GROUPS + name.replace("_", ".", 1): str(text) for name, text in files.items()}
    return {"proc/self/cgroup": "0::/pod/mine\n", **named}


def v1(quota, mount="cpu"):
    return {
        "proc/self/cgroup": "3:cpuset:/\n2:cpu,cpuacct:/docker/hidden\n",
        f"{GROUPS}{mount}/cpu.cfs_quota_us": f"{quota}\n",
        f"{GROUPS}{mount}/cpu.cfs_period_us": "100000\n",
    }


@pytest.mark.parametrize(
    ("files", "compilers", "jobs"),
    [
        ({}, 32, 8),
        (v2(cpu_max="max 100000\n"), 32, 8),
        (v2(cpu_max="250000 100000\n"), 3, 3),
        (v2(cpu_max="5000 100000\n"), 1, 1),
        (v2(cpu_max="900000 100000") | {GROUPS + "pod/cpu.max": "100000 50000"}, 2, 2),
        (v1(-1), 32, 8),
        (v1(200000), 2, 2),
        (v1(400000, "cpu,cpuacct"), 4, 4),
        (v2(memory_max=2 * GIB, memory_current=0, memory_stat="inactive_file 0"), 3, 3),
        (v2(memory_max=GIB, memory_current=GIB, memory_stat="inactive_file 0"), 1, 1),
        ({"proc/meminfo": f"MemAvailable: {3 * GIB >> 10} kB"}, 4, 4),
    ],
)
def test_processes_fit_the_tightest_limit(tmp_path, monkeypatch, files, compilers, jobs):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(32)))
    for name, text in {"proc/meminfo": f"MemAvailable: {GIB} kB\n", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert capacity.parallel_processes(tmp_path) == compilers
    assert capacity.default_jobs(tmp_path) == jobs


@pytest.mark.parametrize(
    ("module", "name", "value", "cause"),
    [
        (platform, "system", lambda: "Darwin", "needs Linux, and this is Darwin"),
        (sys, "maxsize", 2**31 - 1, "needs a 64-bit processor"),
        (platform, "libc_ver", lambda: ("", ""), "needs glibc, and"),
        (platform, "libc_ver", lambda: ("glibc", "2.17"), "glibc 2.28 or later"),
    ],
)
def test_a_host_that_cannot_run_is_named(cli, monkeypatch, module, name, value, cause):
    import torch  # noqa: F401  (It must not see the pretence.)

    monkeypatch.setattr(module, name, value)
    result = cli("doctor", "--json")
    (row,) = json.loads(result.out)["checks"]
    assert result.code == 2 and row["status"] == "broken" and cause in row["detail"]
    for command in ("fuzz", "ops"):
        result = cli(command)
        assert result.code == 2 and cause in result.err


def test_doctor_names_too_little_memory(cli, monkeypatch):
    monkeypatch.setattr(doctor, "free_memory", lambda: 300 << 20)
    result = cli("doctor")
    assert result.code == 2 and "300 MiB of memory is free" in result.out


def test_an_old_sqlite_is_refused_with_both_versions(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 22, 0))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.22.0")
    with pytest.raises(OpwitnessError, match=r"needs SQLite 3\.24 or later.* has 3\.22\.0"):
        History(tmp_path / "history.sqlite")


def looping_runtime(folder, condition):
    """Stands for an old ASan, since a test may not change vm.mmap_rnd_bits."""
    (folder / "loop.c").write_text(
        "#include <stdio.h>\n#include <unistd.h>\n"
        "__attribute__((constructor)) static void start(void) {\n"
        '  FILE *count = fopen("starts", "a"); fputc(0, count); fflush(count);\n'
        f"  while ({condition})\n"
        '    fputs("AddressSanitizer:DEADLYSIGNAL\\n", stderr), usleep(100);\n}\n'
    )
    subprocess.run(["gcc", "-shared", "-fPIC", "loop.c", "-o", "loop.so"], cwd=folder, check=True)
    return [folder / "loop.so"]


def test_a_worker_whose_asan_loops_is_ended_with_the_cure(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(OpwitnessError, match=r"sysctl vm\.mmap_rnd_bits=28"):
        Worker(tmp_path / "unread.so", looping_runtime(tmp_path, "1"), [])
    monkeypatch.undo()
    assert not list(processes_in(tmp_path))


def test_an_asan_that_loops_only_now_and_then_is_found(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(OpwitnessError, match=r"sysctl vm\.mmap_rnd_bits=28"):
        asan_start.require_steady_start(looping_runtime(tmp_path, "ftell(count) == 7"))


def test_asan_without_room_for_its_shadow_names_the_limit():
    (runtime,) = toolchain.sanitizer_runtimes(toolchain.compiler(), with_cpp=False)
    asan_start.require_steady_start([runtime])
    check = f"import {asan_start.__name__} as a; a.require_steady_start([{str(runtime)!r}])"
    limited = ["prlimit", f"--as={64 * GIB}", sys.executable, "-c", check]
    assert "Lift `ulimit -v`" in subprocess.run(limited, capture_output=True, text=True).stderr


def test_the_advice_has_the_versions_that_are_installed_with_each_extra():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    declared = {name: tuple(each) for name, each in project["optional-dependencies"].items()}
    assert {name: declared[name] for name in declared.keys() - {"dev", "test"}} == extras.EXTRAS


@pytest.mark.parametrize(
    ("torch", "advice"),
    [
        ("2.16.0", "has fbgemm-gpu-cpu 1.8.0 and torch 2.16.0, but"),
        ("2.16.0", "`pip install 'torch==2.13.*'`"),
        ("2.13.0+cpu", "--force-reinstall --no-deps fbgemm-gpu-cpu==1.8.0"),
    ],
)
def test_a_library_that_does_not_load_names_the_mismatch(cli, monkeypatch, torch, advice):
    Path("fbgemm_gpu.py").write_text("raise OSError('undefined symbol: _ZN3c10')")
    for name, version in {"fbgemm_gpu_cpu": "1.8.0", "torch": torch}.items():
        Path(f"{name}-{version}.dist-info").mkdir()
        Path(f"{name}-{version}.dist-info/METADATA").write_text(f"Name: {name}\nVersion: {version}")
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delitem(sys.modules, "fbgemm_gpu", raising=False)
    result = cli("ops", "--target", "fbgemm")
    assert result.code == 2 and "undefined symbol" in result.err and advice in result.err
    assert "[fbgemm]" not in result.err
