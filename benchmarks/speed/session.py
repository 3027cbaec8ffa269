"""What the parts share: the bundled kernels, jobs, and results that survive an interruption."""

import json
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import as_completed
from pathlib import Path
from typing import Any

from benchmarks.cpu_time import adopt_orphans
from opwitness.fuzz.engine.jobs import LocalJobs, WorkerContext
from opwitness.fuzz.ops.registry import all_ops
from opwitness.oracles.startup import open_runner

# Each with the file of its kernel.
FIVE_OPS = {
    "aten._embedding_bag.default": "embedding_bag.c",
    "aten.add.Tensor": "add.c",
    "aten.sum.dim_IntList": "sum.c",
    "aten.convolution.default": "convolution.c",
    "aten.native_batch_norm.default": "batch_norm.c",
}
_CORES = sorted(os.sched_getaffinity(0))


class Session:
    def __init__(self, folder: Path, jobs: int, seeds: Sequence[int], mutants: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.seeds, self.mutants, self._jobs = folder, seeds, mutants, jobs
        runner = open_runner("bundled", (), None)
        ops = {name: all_ops()[name] for name in sorted(runner.target.executor.ops)}
        self.context = WorkerContext(runner, ops)
        self._file = folder / "results.jsonl"
        lines = self._file.read_text().split("\n") if self._file.exists() else []
        # The last line of an interrupted run may be cut short.
        self._results = dict(json.loads(line) for line in lines if _is_whole(line))

    def measure(
        self,
        task: Callable[..., Any],
        arguments: Mapping[str, tuple],
        *,
        uses_every_core: bool = False,
    ) -> dict[str, Any]:
        """`task(context, *each)` for each of the named arguments, unless its result is stored."""
        keys = {name: f"{task.__module__}.{task.__name__} {name}" for name in arguments}
        jobs = 1 if uses_every_core else self._jobs
        pool = LocalJobs(self.context, jobs)
        try:
            futures = {
                pool.submit(_on_one_core, None, task, jobs, *arguments[name]): key
                for name, key in keys.items()
                if key not in self._results
            }
            for done, future in enumerate(as_completed(futures), 1):
                self._results[futures[future]] = future.result()
                with self._file.open("a") as file:
                    file.write("\n" + json.dumps([futures[future], future.result()]))
                print(f"{done}/{len(futures)} {futures[future]}", file=sys.stderr)
        finally:
            pool.close()
        return {name: self._results[key] for name, key in keys.items()}


def _is_whole(line: str) -> bool:
    try:
        return bool(json.loads(line))
    except ValueError:
        return False


def _on_one_core(
    context: WorkerContext, deadline: None, task: Callable, jobs: int, *arguments: Any
) -> Any:
    """So that seconds on the clock are CPU seconds, however the paths overlap."""
    if jobs > 1:
        number = int(multiprocessing.current_process().name.rpartition("-")[2])
        os.sched_setaffinity(0, [_CORES[number % len(_CORES)]])
    adopt_orphans()
    context.refresh(now=False)
    return task(context, *arguments)


def print_table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"| {' | '.join(heading)} |\n|---|{'--:|' * (len(heading) - 1)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |")
    print()
