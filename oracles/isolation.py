"""Runs code in a child process, and turns the child's death into an outcome."""

import contextlib
import io
import mmap
import os
import pickle
import select
import signal
import socket
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from opwitness.model.limits import MAX_CALL_MEMORY
from opwitness.model.outcome import OUT_OF_MEMORY, SKIPPED, Outcome
from opwitness.oracles.nursery import Nursery
from opwitness.system import child, deadline

# Once one call has hung, others probably will. What this catches must be confirmed with patience.
SHORT_TIME_LIMIT = 0.2

_LOG_TAIL_BYTES = 16_384
_POLL_MILLISECONDS = 50


class Batch(NamedTuple):
    """Items that share a structure. Each may take `seconds`, and add `memory` bytes."""

    shared: object
    items: Sequence[object]
    seconds: float
    memory: int = MAX_CALL_MEMORY


class Sandbox:
    """A child process that is started on demand and replaced when it dies."""

    def __init__(self, nursery: Nursery) -> None:
        self._nursery = nursery
        self._pid: int | None = None
        self._is_busy = False

    def run(self, batches: Sequence[Batch]) -> list[list[Any]]:
        """The result for each item of each batch.

        An item that kills the child gives an `Outcome` that says how. The rest of its batch gives
        `SKIPPED`, since each would most likely cost another process.
        """
        results: list[list[Any]] = []
        while len(results) < len(batches):
            waiting = batches[len(results) :]
            answered, death = self._attempt(waiting)
            results += answered
            if death and len(answered) < len(waiting):
                batch = waiting[len(answered)]
                culprit = min(max(self._position[1], 0), len(batch.items) - 1)
                # The answers before it died with the child.
                again = [batch._replace(items=batch.items[:culprit])] if culprit else []
                earlier = [answer for answers in self.run(again) for answer in answers]
                results.append([*earlier, death, *[SKIPPED] * (len(batch.items) - culprit - 1)])
                if death.status == "hang":
                    batches = [each._replace(seconds=SHORT_TIME_LIMIT) for each in batches]
        return results

    def start(self, batches: Sequence[Batch]) -> None:
        """Set the child to work at once on what the next `run` will ask for."""
        if self._is_busy:  # An error kept the last caller from its results.
            self.stop()
        if self._pid is None:
            self._start()
        self._position[0] = self._position[1] = 0
        self._is_busy = True
        with contextlib.suppress(OSError):  # It has died, which waiting for it will show.
            child.send(self._channel, [(batch.shared, batch.items) for batch in batches])

    def _attempt(self, batches: Sequence[Batch]) -> tuple[list[list[Any]], Outcome | None]:
        if not self._is_busy:
            self.start(batches)
        self._is_busy = False
        try:
            exceeded = self._wait(batches)
            if exceeded is None:
                child.receive(self._channel)
                self._trim_log()
                answered = self._collect()
                if len(answered) == len(batches):
                    return answered, None
                return answered, self._autopsy(None)
        except (EOFError, OSError, pickle.UnpicklingError):
            exceeded = None
        return self._collect(), self._autopsy(exceeded)

    def _collect(self) -> list[list[Any]]:
        stream = io.BytesIO(os.pread(self._results, os.fstat(self._results).st_size, 0))
        _empty(self._results)
        answered = []
        # The stream ends at the last batch, or in whatever a dying child left there.
        with contextlib.suppress(Exception):
            while True:
                answered.append(pickle.load(stream))
        return answered

    def stop(self) -> int:
        """End the child, so that the next call gets a fresh one. Returns its wait status."""
        pid, self._pid, self._is_busy = self._pid, None, False
        if pid is None:
            return 0
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
        self._channel.close()
        os.close(self._results)
        os.close(self._log)
        return self._nursery.reap(pid)

    def close(self) -> None:
        """End the nursery too. A later `run` starts both again."""
        try:
            self.stop()
        finally:
            self._nursery.stop()

    def _start(self) -> None:
        # First, or it would inherit the child's end of the channel and keep it open.
        self._nursery.start()
        self._channel, far_end = socket.socketpair()
        progress, self._results, self._log = map(os.memfd_create, ("progress", "results", "log"))
        os.ftruncate(progress, child.PROGRESS_BYTES)
        self._position = child.open_progress(progress)
        self._poll = select.poll()
        self._poll.register(self._channel, select.POLLIN)
        with far_end:
            self._pid = self._nursery.launch([far_end.fileno(), progress, self._results, self._log])
        os.close(progress)

    def _wait(self, batches: Sequence[Batch]) -> Outcome | None:
        """Wait for the child to finish or die. If it passes a limit first, returns which."""
        position, since, held = [0, 0], time.monotonic(), None
        while not self._poll.poll(_POLL_MILLISECONDS):
            deadline.check()
            self._trim_log()
            held = self._resident() if held is None else held
            _, _, limit, memory = batches[min(max(position[0], 0), len(batches) - 1)]
            if self._resident() - held > memory:
                return OUT_OF_MEMORY
            if self._position.tolist() != position:
                position, since = self._position.tolist(), time.monotonic()
            elif time.monotonic() - since > limit:
                return Outcome("hang", message=f"did not return within {limit:.3g} s")
        return None

    def _resident(self) -> int:
        """Watched from outside, since no resource limit can be set on a process under ASan."""
        return int(Path(f"/proc/{self._pid}/statm").read_text().split()[1]) * mmap.PAGESIZE

    def _trim_log(self) -> None:
        if os.lseek(self._log, 0, os.SEEK_CUR) > 64 * _LOG_TAIL_BYTES:
            _empty(self._log)

    def _autopsy(self, exceeded: Outcome | None) -> Outcome:
        size = os.fstat(self._log).st_size
        tail = os.pread(self._log, _LOG_TAIL_BYTES, max(size - _LOG_TAIL_BYTES, 0))
        log = tail.decode(errors="replace")
        code = os.waitstatus_to_exitcode(self.stop())
        if exceeded:
            return replace(exceeded, log=log)
        if code < 0:
            name = signal.Signals(-code).name if -code < signal.SIGRTMIN else f"signal {-code}"
            return Outcome("crash", message=f"died with {name}", log=log)
        return Outcome("crash", message=f"exited with status {code}", log=log)


def _empty(descriptor: int) -> None:
    os.ftruncate(descriptor, 0)
    os.lseek(descriptor, 0, os.SEEK_SET)


def per_call(result: Outcome | tuple[Outcome, ...], calls: int) -> tuple[Outcome, ...]:
    """A case's outcomes, given its result from `Sandbox.run`. A death is put on the first call."""
    outcomes = (result,) if isinstance(result, Outcome) else result
    return outcomes if len(outcomes) == calls else outcomes + (SKIPPED,) * (calls - len(outcomes))
