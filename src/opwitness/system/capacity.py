"""How many processes this host has room for, within a container's limits."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

from opwitness.system.control_groups import groups
from opwitness.system.host import require_usable_host
from opwitness.system.memory import free_memory

PROCESS_BYTES = 640 << 20  # The peak of a run with one job. A compiler is allowed as much.
_MOST_JOBS = 8
# For each version of control groups, the files that hold the quota and then its period.
_QUOTA_FILES = {1: ("cpu.cfs_quota_us", "cpu.cfs_period_us"), 2: ("cpu.max",)}


def usable_cores(root: Path = Path("/")) -> int:
    """The cores that we may run on, or fewer if a quota would throttle them."""
    return min([len(os.sched_getaffinity(0)), *_quotas(root)])


def parallel_processes(root: Path = Path("/")) -> int:
    """How many processes can work at once, with a core and the memory for each."""
    return max(1, min(usable_cores(root), free_memory(root) // PROCESS_BYTES))


def default_jobs(root: Path = Path("/")) -> int:
    require_usable_host()
    return min(parallel_processes(root), _MOST_JOBS)


def _quotas(root: Path) -> Iterator[int]:
    for version, group in groups("cpu", root):
        with contextlib.suppress(OSError, ValueError):  # It is hidden, or its quota is "max".
            text = " ".join((group / name).read_text() for name in _QUOTA_FILES[version])
            quota, period = map(int, text.split())
            if quota > 0:
                yield math.ceil(quota / period)
