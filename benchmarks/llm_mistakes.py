"""How soon the records of `@llm` catch the usual mistakes, and whether right kernels pass.

Usage: python benchmarks/llm_mistakes.py [--cases N] [--seeds N] [OP ...]

The kernels are those of tests/targets/llm_kernels.py. It exits 1 if a right one is blamed, or a
wrong one is missed.
"""

import argparse
import os
import runpy
import statistics
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from opwitness.system.environment import ONE_THREAD

os.environ.update(ONE_THREAD)

from opwitness.fuzz.engine.chunk import Chunk
from opwitness.fuzz.engine.search import search
from opwitness.fuzz.ops.registry import all_ops, is_named_by
from opwitness.fuzz.triage.candidate import Candidate
from opwitness.model.supported import parse_supported
from opwitness.oracles import startup
from opwitness.oracles.loading.imports import NO_IMPORTS
from opwitness.oracles.runner import Runner
from opwitness.oracles.targets.python import PythonExecutor
from opwitness.oracles.targets.target import Target

KERNELS = runpy.run_path(str(Path(__file__).parents[1] / "tests/targets/llm_kernels.py"))
_CHUNK = 100


def first_failure(
    op: str, kernel: Callable[..., object], cases: int, seed: int, supports: str = "legal"
) -> tuple[int, Candidate | None]:
    """About how many cases were compared until the kernel failed, and its failure if it did."""
    executor, compared = PythonExecutor.of_function(op, kernel, NO_IMPORTS), 0
    executor.supported_by_op = {op: parse_supported(supports, op)}
    with Runner(Target("kernel", executor)) as runner:
        for number in range(-(-cases // _CHUNK)):
            result = search(runner, all_ops()[op], Chunk(op, seed, number, _CHUNK))
            compared += result.tally.compared
            for candidate in result.candidates:
                if candidate.problem.symptom.is_in_kernel:
                    return compared, candidate
    return compared, None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*")
    parser.add_argument("--cases", type=int, default=5000, help="for each kernel and seed")
    parser.add_argument("--seeds", type=int, default=3)
    options, is_good = parser.parse_args(), True
    startup.prepare()
    for op, kernel in KERNELS["KERNELS"].items():
        if options.ops and not any(is_named_by(each, op) for each in options.ops):
            continue
        for mistake in (None, *KERNELS["MISTAKES"][op]):
            run = partial(first_failure, op, partial(kernel, mistake=mistake), options.cases)
            counts, failures = zip(*map(run, range(options.seeds)), strict=True)
            failed = [each for each in failures if each]
            is_good &= len(failed) == (options.seeds if mistake else 0)
            cases = f"median {statistics.median(counts):g}" if mistake else f"all {sum(counts)}"
            print(f"{op}, {mistake or 'right'}: failed {len(failed)} times; {cases} cases")
            for each in () if mistake else failed:
                print(f"  {each.problem.detail}")
    return int(not is_good)


if __name__ == "__main__":
    sys.exit(main())
