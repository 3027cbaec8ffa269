"""Free memory, on file trees as Linux shows them inside and outside containers."""

import os

import pytest

from opwitness.system.memory import free_memory

V1, V2 = "sys/fs/cgroup/memory/", "sys/fs/cgroup/"


@pytest.mark.parametrize(
    ("files", "free"),
    [
        ({}, 8192),
        ({"proc/self/cgroup": "0::/\n", V2 + "memory.max": "max\n"}, 8192),
        (
            {
                "proc/self/cgroup": "0::/jobs/mine\n",
                V2 + "jobs/memory.max": "5000\n",
                V2 + "jobs/memory.current": "3000\n",
                V2 + "jobs/memory.stat": "anon 2500\ninactive_file 500\n",
            },
            2500,
        ),
        (
            {
                "proc/self/cgroup": "5:devices:/\n4:memory:/hidden/from/us\n0::/\n",
                V1 + "memory.limit_in_bytes": "4000\n",
                V1 + "memory.usage_in_bytes": "1000\n",
                V1 + "memory.stat": "inactive_file 1\ntotal_inactive_file 100\n",
            },
            3100,
        ),
    ],
    ids=["no groups", "no limit", "a parent's limit", "a container of version 1"],
)
def test_the_tightest_limit_holds(tmp_path, files, free):
    for name, text in {"proc/meminfo": "MemTotal: 16 kB\nMemAvailable: 8 kB\n", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert free_memory(tmp_path) == free


def test_this_machine_can_be_read():
    assert 0 < free_memory() < os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
