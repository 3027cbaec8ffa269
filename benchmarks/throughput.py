"""Judged cases per CPU second on `aten._embedding_bag`: opwitness beside a plain harness.

    python benchmarks/throughput.py [--seconds 30] [--rounds 3]

The two take turns, each in a process of its own. CPU time is user and system time of that process
and all its descendants, after torch is imported. For opwitness that is a whole campaign on one job,
with its crashes, illegal calls and shrinking, and only legal cases compared on all paths count.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys

from cpu_time import adopt_orphans, cpu_seconds


def run_opwitness(seconds: float, seed: int) -> int:
    import plain_harness

    from opwitness.fuzz.campaign import Campaign
    from opwitness.fuzz.corpus import KnownDefects
    from opwitness.fuzz.dealing import Budget
    from opwitness.fuzz.jobs import Bench
    from opwitness.fuzz.ops import all_ops
    from opwitness.oracles.startup import open_examiner

    name = plain_harness.OP
    bench = Bench(open_examiner("bundled", (), None), {name: all_ops()[name]}, KnownDefects())
    *_, last = Campaign(bench, Budget(seed, seconds)).run()
    return last.tallies[name].compared


def measure(side: str, seconds: float, seed: int) -> None:
    import plain_harness

    from opwitness.oracles.fake_calls import warm_up
    from opwitness.oracles.targets import load_target

    adopt_orphans()
    warm_up()
    load_target("bundled")
    before = cpu_seconds()
    judged = (plain_harness.run if side == "plain" else run_opwitness)(seconds, seed)
    print(json.dumps({"judged": judged, "cpu": cpu_seconds() - before}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--side", choices=["plain", "opwitness"], help=argparse.SUPPRESS)
    parser.add_argument("--seed", type=int, default=0, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side:
        measure(options.side, options.seconds, options.seed)
        return

    environment = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    rates = {"plain": [], "opwitness": []}
    for seed in range(options.rounds):
        for side, measured in rates.items():
            flags = [f"--side={side}", f"--seconds={options.seconds}", f"--seed={seed}"]
            output = subprocess.check_output([sys.executable, __file__, *flags], env=environment)
            result = json.loads(output)
            measured.append(result["judged"] / result["cpu"])
            print(f"{side:10} {result['judged']:9,} cases in {result['cpu']:5.1f} CPU s")
    plain, ours = (statistics.median(measured) for measured in rates.values())
    print(f"\nper CPU second: plain {plain:,.0f}, opwitness {ours:,.0f}; {ours / plain:.1f} times")


if __name__ == "__main__":
    main()
