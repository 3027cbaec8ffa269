"""Jobs are the processes that run cases. The main process only collects their results."""

import multiprocessing
import queue
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any, Protocol, TypeVar

from opwitness.errors import OpwitnessError
from opwitness.fuzz.corpus.known import KnownDefects
from opwitness.fuzz.generation.op import Op
from opwitness.model.case import Args
from opwitness.model.paths import PATHS
from opwitness.model.search_space import SearchSpace
from opwitness.oracles.runner import Runner
from opwitness.system.child import end_openmp_threads, follow_parent

T = TypeVar("T")

# Torch's caches grow with every new shape, and kernels leak when they are cut short.
_SECONDS_PER_PROCESS = 20.0
_RECENT_CALLS = 256
# A job may be killed for lack of memory, which the next one may have.
TRIES_PER_TASK = 3


@dataclass
class WorkerContext:
    """The state that a job's tasks share. It is inherited by forking, so need not be picklable."""

    runner: Runner
    ops: Mapping[str, Op]
    known: KnownDefects = field(default_factory=KnownDefects)
    space: SearchSpace | None = None  # `None` means the target's own.
    _fresh_since: float = 0.0
    _recent: dict[str, deque[Args]] = field(default_factory=dict)

    def recent_calls(self, op: str) -> deque[Args]:
        """The calls that the current sandboxes have run, which may have left state in them."""
        return self._recent.setdefault(op, deque(maxlen=_RECENT_CALLS))

    def refresh(self, *, now: bool) -> None:
        """Restart every path's sandbox if they have been running for long, or if `now` is set."""
        if now or time.monotonic() - self._fresh_since > _SECONDS_PER_PROCESS:
            self._fresh_since = time.monotonic()
            self._recent.clear()
            for path in PATHS:
                self.runner.restart(path)


# A module-level function. It takes a worker context, a deadline by the job's own clock, and any
# other picklable arguments.
Task = Callable[..., T]


class Jobs(Protocol):
    @property
    def count(self) -> int:
        """How many tasks can run at once."""

    def submit(self, task: Task[T], deadline: float | None, *arguments: object) -> "Future[T]":
        """Queue a task. If its job is killed, the future raises `BrokenExecutor`."""

    def close(self) -> None:
        """Kill the jobs. Their own children die with them."""


class _Job:
    def __init__(self, context: WorkerContext) -> None:
        forking = multiprocessing.get_context("fork")
        self.connection, far_end = forking.Pipe()
        self.process = forking.Process(target=_serve, args=(context, far_end))
        end_openmp_threads()
        self.process.start()
        far_end.close()


def _serve(context: WorkerContext, connection: Connection) -> None:
    follow_parent()
    while True:
        task, arguments = connection.recv()
        try:
            connection.send((task(context, *arguments), None))
        except (OpwitnessError, OSError) as error:
            connection.send((None, error))
        except Exception:
            connection.send((None, RuntimeError(traceback.format_exc())))


class LocalJobs:
    """Jobs that are forks of this process. While one works, a thread here waits for its result."""

    def __init__(self, context: WorkerContext, count: int) -> None:
        context.runner.close()  # Each job must start processes of its own.
        self.count, self._context = count, context
        self._jobs: set[_Job] = set()
        self._idle: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        self._threads = ThreadPoolExecutor(count)
        self._start_missing()

    def _start_missing(self) -> None:
        """Replace dead jobs. The waiting threads must not: a job dies with its forking thread."""
        while len(self._jobs) < self.count:
            self._jobs.add(job := _Job(self._context))
            self._idle.put(job)

    def submit(self, task: Task[T], deadline: float | None, *arguments: object) -> "Future[T]":
        self._start_missing()
        return self._threads.submit(self._perform, task, (deadline, *arguments))

    def _perform(self, task: Task[T], arguments: tuple[object, ...]) -> Any:
        try:
            job = self._idle.get_nowait()
        except queue.Empty:
            raise BrokenExecutor("a job was killed, and has not been replaced yet") from None
        try:
            job.connection.send((task, arguments))
            result, error = job.connection.recv()
        except (EOFError, OSError):
            self._jobs.discard(job)
            job.process.kill()
            raise BrokenExecutor("a job was killed, perhaps for lack of memory") from None
        self._idle.put(job)
        if error:
            raise error
        return result

    def close(self) -> None:
        jobs = list(self._jobs)
        for job in jobs:
            job.process.kill()
        self._threads.shutdown(cancel_futures=True)
        for job in jobs:
            job.process.join()
            job.connection.close()


def results_in_order(jobs: Jobs, task: Task[T], items: Iterable[object]) -> Iterator[T]:
    """Run the task on each item, and yield the results. An item whose job is killed is retried."""
    futures = deque((item, jobs.submit(task, None, item)) for item in items)
    while futures:
        item, future = futures.popleft()
        for tries in range(1, TRIES_PER_TASK + 1):
            try:
                result = future.result()
                break
            except BrokenExecutor as error:
                if tries == TRIES_PER_TASK:
                    raise OpwitnessError(str(error)) from None
                future = jobs.submit(task, None, item)
        yield result
