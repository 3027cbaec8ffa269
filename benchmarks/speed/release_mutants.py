"""Times the release on the mutants that are named on standard input. It imports the release."""

import json
import random
import sys

from opwitness.fuzz.draw import RandomDraw
from opwitness.fuzz.generate import draw_batch
from opwitness.fuzz.hunt import hunt
from opwitness.fuzz.mutation.mutants import mutants_of
from opwitness.fuzz.mutation.workshop import Workshop
from opwitness.fuzz.ops import all_ops
from opwitness.oracles.startup import open_examiner


def main() -> None:
    examiner = open_examiner("bundled", (), None)
    every = {name: all_ops()[name] for name in sorted(examiner.target.kernels.ops)}
    workshop = Workshop(examiner.target, every)
    by_name = {mutant.name: mutant for mutant in mutants_of(workshop.files, 0)}
    names, seed, limit = json.load(sys.stdin)
    times = []
    for mutant in map(by_name.__getitem__, names):
        with workshop.swapped_in(examiner, mutant) as builds:
            assert builds
            ops = {name: every[name] for name in workshop.ops_of(mutant)}
            op = next(iter(ops.values()))
            cases = draw_batch(RandomDraw(random.Random(0), 1), op, examiner.target.scope)
            examiner.examine(op.semantics, cases)
            found, seconds, _ = hunt(examiner, ops, seed, limit)
        times.append(seconds if found and seconds <= limit else None)
    print(json.dumps(times))


if __name__ == "__main__":
    main()
