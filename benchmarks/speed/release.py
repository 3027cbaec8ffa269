"""The release that the benchmarks compare with, and `opwitness fuzz` as a user runs either."""

import contextlib
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

COMMIT = "6fa4608"
OURS, RELEASE = "opwitness", f"release {COMMIT}"
REPOSITORY = Path(__file__).parents[2]

_FINDING = re.compile(r" *([\d.]+) s  kernel (\S+) in (\S+)  (\w+)")


def tree_of(tool: str, folder: Path) -> Path:
    """The tool's source. The release's is unpacked in `folder`."""
    if tool == OURS:
        return REPOSITORY
    if not (tree := folder.absolute() / COMMIT).exists():
        archive = subprocess.check_output(["git", "archive", COMMIT], cwd=REPOSITORY)
        tree.mkdir()
        subprocess.run(["tar", "-x", "-C", tree], input=archive, check=True)
    return tree


def environment_for(tree: Path) -> dict[str, str]:
    return os.environ | {"PYTHONPATH": f"{tree / 'src'}:{tree}"}


def no_history(tree: Path) -> list[str]:
    """The release has no such flag, and keeps no history if it is given `--out`."""
    return ["--no-history"] if tree == REPOSITORY else []


class Reported(NamedTuple):
    """A finding in a kernel, at the moment that its line is printed."""

    seconds: float  # Since the command was started.
    searched: float  # Since its search began.
    kind: str
    op: str
    id: str


@contextlib.contextmanager
def fuzzing(tree: Path, out: Path, arguments: Sequence[object]) -> Iterator[Iterator[Reported]]:
    """Run the command with no history and no corpus. Leaving the block ends it."""
    command = [sys.executable, "-m", "opwitness", "fuzz", f"--out={out.name}", *no_history(tree)]
    started = time.monotonic()
    process = subprocess.Popen(
        [*command, *map(str, arguments)],
        cwd=out.parent,
        env=environment_for(tree),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )

    def findings() -> Iterator[Reported]:
        line = ""
        for line in process.stderr:
            if found := _FINDING.match(line):
                yield Reported(time.monotonic() - started, float(found[1]), *found.groups()[1:])
        if process.wait() not in (0, 1):
            raise RuntimeError(f"{process.args} could not run: {line}")

    with process:
        try:
            yield findings()
        finally:
            process.kill()
