"""Finds the control groups whose limits bind this process, as those of a container do."""

from collections.abc import Iterator
from pathlib import Path


def groups(controller: str, root: Path) -> Iterator[tuple[int, Path]]:
    """The version and folder of our group and of each above it. A container hides some of them."""
    memberships = root / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            version, mounts = 2, [""]
        elif controller in controllers.split(","):
            version, mounts = 1, list({controller, controllers})
        else:
            continue
        own = Path(path.lstrip("/"))
        for mount in mounts:
            for each in (own, *own.parents):
                yield version, root / "sys/fs/cgroup" / mount / each
