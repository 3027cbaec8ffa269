"""How soon opwitness finds a defect, beside the tools that a maintainer would otherwise use.

    python -m benchmarks.speed --out DIR [PART...]

Every result is added to DIR/results.jsonl as it comes, so the same command goes on where it was
stopped. It prints Markdown. Leave the machine otherwise idle: each job is timed on its own core.
"""

import argparse
import importlib
import os
from pathlib import Path

from opwitness.system.environment import ONE_THREAD

PARTS = (
    "default_run",
    "throughput",
    "startup",
    "mutants",
    "peers",
    "one_line",
    "corners",
    "over_read",
    "guidance",
    "shrinking",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--mutants", choices=["fresh", "tuning"], default="fresh")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part is called {', '.join(unknown)}")
    os.environ.update(ONE_THREAD)

    from benchmarks.speed.session import Session

    seeds = range(1, options.seeds + 1)
    session = Session(options.out.absolute(), options.jobs, seeds, options.mutants)
    for part in options.parts or PARTS:
        print(f"\n## {part}\n", flush=True)
        importlib.import_module(f"benchmarks.speed.{part}").report(session)


if __name__ == "__main__":
    main()
