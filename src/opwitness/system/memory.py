"""How much more memory this process can take before the system kills something."""

import contextlib
import mmap
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from opwitness.system.control_groups import groups

# For each version of control groups: the files with the limit and the usage, and the entry of
# memory.stat that counts cached files.
_FILES = {
    1: ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
    2: ("memory.max", "memory.current", "inactive_file"),
}


def free_memory(root: Path = Path("/")) -> int:
    """Free bytes, within any control group's limit: in a container, `/proc` shows the host's."""
    return min([_figure(root / "proc/meminfo", "MemAvailable:") << 10, *_room_in_groups(root)])


@cache
def can_reserve(size: int, flags: int) -> bool:
    """Whether such a mapping can be made. Strict overcommit and `ulimit -v` forbid a vast one."""
    try:
        mmap.mmap(-1, size, flags).close()
    except OSError:
        return False
    return True


def _room_in_groups(root: Path) -> Iterator[int]:
    for version, group in groups("memory", root):
        limit, use, cached = _FILES[version]
        with contextlib.suppress(OSError, ValueError):  # It is hidden, or its limit is "max".
            held = int((group / use).read_text()) - _figure(group / "memory.stat", cached)
            yield int((group / limit).read_text()) - held


def _figure(table: Path, name: str) -> int:
    words = table.read_text().split()
    return int(words[words.index(name) + 1])
