"""The run's side of a cluster. Dask itself retries a lost worker's tasks a few times."""

import contextlib
import pickle
import threading
import time
from collections.abc import Mapping
from concurrent.futures import BrokenExecutor, CancelledError, Future
from functools import cache, partial
from typing import Any, TypeVar

from opwitness.errors import OpwitnessError
from opwitness.fuzz.engine.cluster import relay, sources
from opwitness.fuzz.engine.cluster.shipment import Shipment, differs
from opwitness.fuzz.engine.jobs import Task, WorkerContext
from opwitness.fuzz.engine.target_options import TargetOptions
from opwitness.oracles.loading.import_log import digest_or_none
from opwitness.system import extras

T = TypeVar("T")

_SECONDS_TO_CONNECT = 20
_SECONDS_BETWEEN_COUNTS = 2.0


class DaskJobs:
    def __init__(self, address: str, context: WorkerContext, setup: TargetOptions) -> None:
        try:
            from distributed import Client
        except ImportError:
            advice = extras.how_to_install("dask")
            raise OpwitnessError(f"--scheduler needs Dask: {advice}") from None
        context.runner.close()
        shipment = Shipment.of(context, setup)
        self._find = cache(partial(sources.find_module, context.runner.target))
        self._digest = cache(digest_or_none)
        self._counted_at, self._count = 0.0, 1
        self._tokens: list[str] = []
        self._lock = threading.Lock()  # Results arrive in a thread of Dask's.
        try:
            self._client: Any = Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
        except (OSError, RuntimeError, TypeError, ValueError) as error:
            hint = "; docs/cluster.md shows how to set up TLS" if "tls" in address else ""
            cause = f"cannot reach a Dask scheduler at {address}: {error}{hint}"
            raise OpwitnessError(cause) from None
        try:
            self._client.wait_for_workers(1, timeout=3 * _SECONDS_TO_CONNECT)
        except TimeoutError:
            self._client.close()
            raise OpwitnessError(f"the Dask scheduler at {address} has no workers") from None
        self._send(shipment)

    def _send(self, shipment: Shipment) -> None:
        # Submit it as a task, since Dask cannot recreate scattered data when a worker is lost.
        self._sent = self._client.submit(bytes, pickle.dumps(shipment), pure=False)
        self._shipment = shipment
        self._tokens.append(shipment.token)

    @property
    def count(self) -> int:
        """The workers' threads, which come and go. At least 1, so that a task awaits a worker."""
        if time.monotonic() - self._counted_at > _SECONDS_BETWEEN_COUNTS:
            self._count = max(sum(self._client.nthreads().values()), 1)
            self._counted_at = time.monotonic()
        return self._count

    def submit(self, task: Task[T], deadline: float | None, *arguments: object) -> "Future[T]":
        """Queue a task. If the cluster loses it, the future raises `BrokenExecutor`."""
        future: Future[T] = Future()
        self._start(future, task, deadline, arguments)
        return future

    def _start(
        self, future: "Future[Any]", task: Task[Any], deadline: float | None, arguments: object
    ) -> None:
        # Machines' clocks differ, so a deadline travels as the time that is left.
        body = pickle.dumps((task, None if deadline is None else deadline - time.time(), arguments))
        with self._lock:
            try:
                if self._sent.status in ("error", "cancelled"):
                    self._send(self._shipment)
                shipment = self._shipment
                remote = self._client.submit(
                    relay.perform, shipment.token, self._sent, body, pure=False
                )
            except Exception as error:
                raise OpwitnessError(f"the Dask scheduler is lost: {error!r:.300}") from None

        def deliver(finished: Any) -> None:
            try:
                result, modules = _answer(finished)
                if self._send_missing_modules(shipment, modules):
                    self._start(future, task, deadline, arguments)
                elif isinstance(result, Exception):
                    future.set_exception(result)
                else:
                    future.set_result(result)
            except Exception as error:
                future.set_exception(error)

        remote.add_done_callback(deliver)

    def _send_missing_modules(self, shipment: Shipment, modules: Mapping[str, str | None]) -> bool:
        """Add the modules that a task lacked to the shipment, and return whether there were any.

        A kernel may import a module only when it is called. Raises `OpwitnessError` if the worker
        has a different copy of a module that cannot be sent.
        """
        ours = {name: self._find(name) for name in modules}
        wrong = {name: file for name, file in ours.items() if self._digest(file) != modules[name]}
        sendable = (file for file in wrong.values() if file and sources.is_sendable(file))
        lacking = [file for file in sendable if not shipment.has(file)]
        if wrong and not lacking:
            raise OpwitnessError(differs(f"module {min(wrong)}"))
        with self._lock:
            if not all(map(self._shipment.has, lacking)):
                self._send(self._shipment.with_files(lacking))
        return bool(lacking)

    def close(self) -> None:
        with contextlib.suppress(Exception):
            self._client.run(relay.stop_all, self._tokens, on_error="ignore")
        self._client.close()


def _answer(finished: Any) -> tuple[object, dict[str, str | None]]:
    """A task's result, and the digest of each module that the user's code has imported there."""
    from distributed import KilledWorker

    try:
        answer: tuple[object, dict[str, str | None]] = pickle.loads(finished.result())
    except (BrokenExecutor, CancelledError, KilledWorker) as error:
        raise BrokenExecutor(f"the cluster lost a task: {error!r:.300}") from None
    except BaseException as error:
        raise OpwitnessError(f"the cluster could not run a task: {error!r:.300}") from None
    return answer
