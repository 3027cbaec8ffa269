"""Runs `opwitness.check(gradients=True)` on wrong and right backward passes, with one example each.

With `--peers`, it runs `gradcheck` and `opcheck` on those examples instead.

python benchmarks/backward_passes.py [--time 20] [--seed 1] [--peers] [NAME...]
"""

import argparse
import contextlib
import io
import runpy
import sys
import time
from pathlib import Path

import torch

import opwitness

HOME = Path(__file__).parent / "backward"


def by_opwitness(names: dict, seconds: float, seed: int) -> tuple[bool, str]:
    """Whether the check raises an alarm, and what it says."""
    options = {"examples": [names["example"]()], "time": seconds, "seed": seed, "gradients": True}
    try:
        with contextlib.redirect_stderr(io.StringIO()):
            result = opwitness.check(names["kernel"], reference=names["reference"], **options)
    except opwitness.ConformanceError as error:
        return bool(error.kinds), str(error)
    return False, result.summary


def by_peers(names: dict) -> dict[str, bool]:
    """Which of PyTorch's own checks raise an alarm. `opcheck` takes only a custom op."""

    def example(dtype: torch.dtype) -> list:
        given = names["example"]()
        is_float = [torch.is_tensor(each) and each.is_floating_point() for each in given]
        pairs = zip(given, is_float, strict=True)
        return [each.to(dtype).requires_grad_() if needs else each for each, needs in pairs]

    kernel = names["kernel"]
    checks = {"gradcheck": lambda: torch.autograd.gradcheck(kernel, example(torch.float64))}
    if isinstance(kernel, torch.library.CustomOpDef):
        checks["opcheck"] = lambda: torch.library.opcheck(kernel, example(torch.float32))
    alarms = dict.fromkeys(checks, True)
    for name, check in checks.items():
        with contextlib.suppress(Exception):
            alarms[name] = not check()
    return alarms


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="patterns such as 'wrong/*'", default=["*/*"])
    parser.add_argument("--time", type=float, default=20)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--peers", action="store_true", help="run gradcheck and opcheck instead")
    parser.add_argument("--verbose", action="store_true", help="also show expected verdicts")
    options = parser.parse_args()
    alarms: dict[tuple[str, str], list[bool]] = {}
    for file in sorted(each for name in options.names for each in HOME.glob(f"{name}.py")):
        started, kind, names = time.monotonic(), file.parent.name, runpy.run_path(str(file))
        if options.peers:
            found, text = by_peers(names), ""
        else:
            is_alarm, text = by_opwitness(names, options.time, options.seed)
            found = {"opwitness": is_alarm}
        for tool, is_alarm in found.items():
            alarms.setdefault((tool, kind), []).append(is_alarm)
            said = f"{'alarm' if is_alarm else 'passed'} in {time.monotonic() - started:.1f} s"
            print(f"{file.relative_to(HOME)}: {tool} {said}", flush=True)
            if text and (options.verbose or is_alarm != (kind == "wrong")):
                print("    " + text.replace("\n", "\n    "), flush=True)
    for (tool, kind), each in sorted(alarms.items()):
        print(f"{tool}: {sum(each)} alarms on {len(each)} {kind} backward passes")
    own = {kind: each for (tool, kind), each in alarms.items() if tool == "opwitness"}
    return int(any(own.get("right", ())) or not all(own.get("wrong", ())))


if __name__ == "__main__":
    sys.exit(main())
