"""Runs `opwitness.check` on wrong and right fused kernels, each with one example.

python benchmarks/fused_kernels.py [--time 20] [--seed 1] [NAME...]
"""

import argparse
import contextlib
import io
import runpy
import sys
import time
from pathlib import Path

import opwitness

HOME = Path(__file__).parent / "fused"


def verdict(file: Path, seconds: float, seed: int) -> tuple[bool, str]:
    """Whether the check raises an alarm, and what it says."""
    names = runpy.run_path(str(file))
    kernel, reference, example = names["kernel"], names["reference"], names["example"]()
    try:
        with contextlib.redirect_stderr(io.StringIO()):
            result = opwitness.check(
                kernel, reference=reference, examples=[example], time=seconds, seed=seed
            )
    except opwitness.ConformanceError as error:
        return bool(error.kinds), str(error)
    return False, result.summary


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", help="patterns such as 'first/wrong/*'", default=["*/*/*"]
    )
    parser.add_argument("--time", type=float, default=20)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--verbose", action="store_true", help="also show expected verdicts")
    options = parser.parse_args()
    alarms: dict[str, list[bool]] = {"wrong": [], "right": []}
    for file in sorted(each for name in options.names for each in HOME.glob(f"{name}.py")):
        started, kind = time.monotonic(), file.parent.name
        is_alarm, text = verdict(file, options.time, options.seed)
        alarms[kind].append(is_alarm)
        said = "alarm" if is_alarm else "passed"
        print(f"{file.relative_to(HOME)}: {said} in {time.monotonic() - started:.1f} s", flush=True)
        if options.verbose or is_alarm != (kind == "wrong"):
            print("    " + text.replace("\n", "\n    "), flush=True)
    for kind, each in alarms.items():
        print(f"{sum(each)} alarms on {len(each)} {kind} kernels")
    return int(any(alarms["right"]) or sum(alarms["wrong"]) < 0.9 * len(alarms["wrong"]))


if __name__ == "__main__":
    sys.exit(main())
