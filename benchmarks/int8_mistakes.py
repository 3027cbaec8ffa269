"""How soon the records of `@int8` catch the usual mistakes, and whether right schemes pass.

Usage: python benchmarks/int8_mistakes.py [--cases N] [--seeds N] [--only PART] [OP ...]

The kernels are those of tests/targets/int8_kernels.py. It also measures how many results are off
the rails, and how many have only one code that passes. It exits 1 if a right scheme is blamed, or
a mistake is missed.
"""

import argparse
import os
import random
import runpy
import statistics
import sys
from functools import partial
from pathlib import Path

from opwitness.system.environment import ONE_THREAD

os.environ.update(ONE_THREAD)

import numpy as np

from opwitness.fuzz.generation.draw import RandomDraw
from opwitness.fuzz.generation.generate import draw_batch
from opwitness.fuzz.ops.registry import all_ops, is_named_by
from opwitness.model.search_space import SearchSpace
from opwitness.oracles import startup
from opwitness.oracles.numerics.sensitivity import Sensitivity
from opwitness.oracles.pytorch.real_calls import call_real

_HERE = Path(__file__).parent
WRITTEN = runpy.run_path(str(_HERE.parent / "tests/targets/int8_kernels.py"))
first_failure = runpy.run_path(str(_HERE / "llm_mistakes.py"))["first_failure"]
_PARTS = ("rails", "right", "wrong")


def shares(name: str, structures: int) -> tuple[float, float]:
    """Of a drawn call's results, on average: those between the limits, and of these the share
    for which only one code passes."""
    op, source, off_rails, decided = all_ops()[name], random.Random(0), [], []
    assert op.spec.stand_in
    for _ in range(structures):
        cases = draw_batch(RandomDraw(source, 8), op, SearchSpace())
        for args in () if op.spec.all_broken(cases[0]) else (each.first_call for each in cases):
            wide = op.spec.reference_call(args)
            (exact,) = call_real(op.spec.stand_in.eager, op.schema, wide).outputs
            values, dtype = exact.numbers(), next(iter(args.values())).dtype
            low = args.get("activation_min", np.iinfo(dtype).min)
            high = args.get("activation_max", np.iinfo(dtype).max)
            is_off = (np.rint(values) > low) & (np.rint(values) < high)
            (tolerance,) = op.spec.tolerances(args)
            bound = tolerance.bound(Sensitivity(wide, exact, lambda _: None, dtype), 0)
            is_decided = np.floor(values + bound) == np.ceil(values - bound)
            off_rails.append(is_off.mean())
            decided += [is_decided[is_off].mean()] if is_off.any() else []
    return statistics.fmean(off_rails), statistics.fmean(decided)


def judged_rightly(op: str, variant: str, options: argparse.Namespace) -> bool:
    run = partial(
        first_failure, op, partial(WRITTEN["KERNELS"][op], variant=variant), options.cases
    )
    counts, failures = zip(*map(run, range(options.seeds)), strict=True)
    failed, is_right = [each for each in failures if each], variant in WRITTEN["RIGHT"][op]
    cases = f"all {sum(counts)}" if is_right else f"median {statistics.median(counts):g}"
    print(f"{op}, {variant}: failed {len(failed)} times; {cases} cases", flush=True)
    # A mistaken kernel that crashed would say nothing of the bound.
    surprises = [each for each in failed if is_right or each.problem.symptom.kind != "value"]
    for each in surprises:
        print(f"  {each.problem.detail}")
    return not surprises and (is_right or len(failed) == options.seeds)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*")
    parser.add_argument("--cases", type=int, default=5000, help="for each kernel and seed")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", choices=_PARTS)
    options, is_good = parser.parse_args(), True
    parts = (options.only,) if options.only else _PARTS
    startup.prepare()
    for op in WRITTEN["KERNELS"]:
        if options.ops and not any(is_named_by(each, op) for each in options.ops):
            continue
        if "rails" in parts:
            off_rails, decided = shares(op, structures=1000)
            print(f"{op}: {off_rails:.0%} off the rails, and one code passes for {decided:.0%}")
        for part, table in (("right", "RIGHT"), ("wrong", "MISTAKES")):
            for variant in WRITTEN[table][op] if part in parts else ():
                is_good &= judged_rightly(op, variant, options)
    return int(not is_good)


if __name__ == "__main__":
    sys.exit(main())
