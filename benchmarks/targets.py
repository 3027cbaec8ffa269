"""Cases per CPU second on ExecuTorch's kernels and on the bundled ones, over the ops they share.

    python benchmarks/targets.py [--cases 3000]

The targets take turns on each op. This times the search alone, since one target has hundreds of
defects to shrink and the other none.
"""

import argparse
import os
from collections import Counter

from cpu_time import adopt_orphans, cpu_seconds

from opwitness.system.environment import ONE_THREAD


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", type=int, default=3000, help="for each op")
    count = parser.parse_args().cases
    os.environ.update(ONE_THREAD)

    from opwitness.fuzz.engine.chunk import Chunk
    from opwitness.fuzz.engine.search import search
    from opwitness.fuzz.ops.registry import all_ops
    from opwitness.oracles.startup import open_runner

    adopt_orphans()
    runners = {name: open_runner(name, (), None) for name in ("bundled", "executorch")}
    shared = frozenset.intersection(*(each.target.executor.ops for each in runners.values()))
    seconds, compared = Counter(), Counter()
    for op in sorted(shared):
        for name, runner in runners.items():
            before = cpu_seconds()
            with runner:
                compared[name] += search(
                    runner, all_ops()[op], Chunk(op, 0, 0, count)
                ).tally.compared
            seconds[name] += cpu_seconds() - before
    print(f"{len(shared)} ops, {count:,} cases each. Per CPU second:")
    for name, spent in seconds.items():
        cases = count * len(shared)
        print(f"{name:12}{cases / spent:8,.0f} cases{compared[name] / spent:8,.0f} compared")


if __name__ == "__main__":
    main()
