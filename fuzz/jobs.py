"""The processes that run cases. The one that owns the results runs none itself."""

import contextlib
import multiprocessing
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ProcessPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from opwitness.fuzz.corpus import KnownDefects
from opwitness.fuzz.op import Op
from opwitness.model.problem import PATHS
from opwitness.model.scope import Scope
from opwitness.oracles.examiner import Examiner
from opwitness.system.child import follow_parent

T = TypeVar("T")

# Torch's caches grow with every new shape, and kernels leak when they are cut short.
_SECONDS_PER_PROCESS = 20.0


@dataclass
class Bench:
    """What a job works with. It is inherited by forking, so need not be picklable."""

    examiner: Examiner
    ops: Mapping[str, Op]
    known: KnownDefects = field(default_factory=KnownDefects)
    scope: Scope | None = None  # If not the target's own.
    _fresh_since: float = 0.0

    def refresh(self, *, now: bool) -> None:
        """Give every path a fresh process: `now`, or once the present ones are old enough."""
        if now or time.monotonic() - self._fresh_since > _SECONDS_PER_PROCESS:
            self._fresh_since = time.monotonic()
            for path in PATHS:
                self.examiner.restart(path)


# A module-level function of a bench, a deadline by the job's own clock, and picklable arguments.
Task = Callable[..., T]


class Jobs(Protocol):
    @property
    def count(self) -> int:
        """How many tasks can run at once."""

    def submit(self, task: Task[T], deadline: float | None, *arguments: object) -> "Future[T]": ...

    def close(self) -> None:
        """End the jobs at once. Their own children follow them."""


_bench: Bench


def _start(bench: Bench) -> None:
    global _bench
    follow_parent()
    _bench = bench


def _perform(task: Task[T], *arguments: Any) -> T:
    return task(_bench, *arguments)


class LocalJobs:
    def __init__(self, bench: Bench, count: int) -> None:
        bench.examiner.close()  # Each job must start processes of its own.
        self.count = count
        self._others = set(multiprocessing.active_children())
        context = multiprocessing.get_context("fork")
        self._pool = ProcessPoolExecutor(count, context, _start, (bench,))

    def submit(self, task: Task[T], deadline: float | None, *arguments: object) -> "Future[T]":
        return self._pool.submit(_perform, task, deadline, *arguments)

    def close(self) -> None:
        for process in set(multiprocessing.active_children()) - self._others:
            process.kill()
        # The pool would wait for ever for the rest of a result that a job was killed while sending,
        # unless our own copy of the sending end is closed too.
        with contextlib.suppress(AttributeError):
            self._pool._result_queue._writer.close()  # type: ignore[attr-defined]
        self._pool.shutdown(cancel_futures=True)
