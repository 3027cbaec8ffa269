"""The run's side of a cluster. Dask itself runs a lost worker's tasks again."""

import contextlib
import pickle
import time
from concurrent.futures import Future
from typing import Any, TypeVar

from opwitness.errors import OpwitnessError
from opwitness.fuzz.cluster import relay
from opwitness.fuzz.cluster.shipment import Shipment
from opwitness.fuzz.jobs import Bench, Task
from opwitness.fuzz.setup import Setup

T = TypeVar("T")

_SECONDS_TO_CONNECT = 20
_SECONDS_BETWEEN_COUNTS = 2.0


class DaskJobs:
    def __init__(self, address: str, bench: Bench, setup: Setup) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise OpwitnessError(
                "--scheduler needs Dask: `pip install '.[dask]'` from a checkout"
            ) from None
        bench.examiner.close()
        shipment = Shipment.of(bench, setup)
        self._token, self._counted_at, self._count = shipment.token, 0.0, 1
        try:
            self._client: Any = Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
        except (OSError, ValueError) as error:
            raise OpwitnessError(f"cannot reach a Dask scheduler at {address}: {error}") from None
        try:
            self._client.wait_for_workers(1, timeout=3 * _SECONDS_TO_CONNECT)
        except TimeoutError:
            self._client.close()
            raise OpwitnessError(f"the Dask scheduler at {address} has no workers") from None
        # A task and not scattered data, so that it can be made again if its worker is lost.
        self._shipment = self._client.submit(bytes, pickle.dumps(shipment), pure=False)

    @property
    def count(self) -> int:
        """Workers may come and go. With none, one task waits for the next to come."""
        if time.monotonic() - self._counted_at > _SECONDS_BETWEEN_COUNTS:
            self._count = max(sum(self._client.nthreads().values()), 1)
            self._counted_at = time.monotonic()
        return self._count

    def submit(self, task: Task[T], deadline: float | None, *arguments: object) -> "Future[T]":
        # Machines' clocks differ, so a deadline travels as the time that is left.
        request = pickle.dumps(
            (task, None if deadline is None else deadline - time.time(), arguments)
        )
        remote = self._client.submit(
            relay.perform, self._token, self._shipment, request, pure=False
        )
        local: Future[T] = Future()

        def deliver(finished: Any) -> None:
            try:
                result = pickle.loads(finished.result())
            except BaseException as error:
                result = OpwitnessError(f"the cluster could not run a task: {error!r:.300}")
            (local.set_exception if isinstance(result, Exception) else local.set_result)(result)

        remote.add_done_callback(deliver)
        return local

    def close(self) -> None:
        with contextlib.suppress(Exception):
            self._client.run(relay.stop_all, self._token, on_error="ignore")
        self._client.close()
