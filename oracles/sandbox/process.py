"""Runs code in a child process, and turns the child's death into an outcome."""

import contextlib
import os
import pickle
import select
import signal
import socket
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import psutil
from msgspec.structs import replace

from opwitness.errors import OpwitnessError
from opwitness.model.limits import MAX_CALL_MEMORY
from opwitness.model.outcome import OUT_OF_MEMORY, SKIPPED, Outcome
from opwitness.model.paths import KERNEL
from opwitness.oracles.sandbox import time_limits
from opwitness.oracles.sandbox.fork_server import POLL_SECONDS, ForkServer, describe_exit, has_died
from opwitness.system import child, deadline
from opwitness.system.call_clock import CallClock
from opwitness.system.child_log import ChildLog

# The limit after one call has hung, since others probably will. A hang that is found under it
# must be confirmed under the full limit.
SHORT_TIME_LIMIT = 0.2

SANITIZER_HEADINGS = (b"==ERROR: ", b": runtime error: ")

_KILLED = Outcome("crash", message="died with SIGKILL")
_TRIES_TO_START = 3
_SECONDS_TO_JUDGE = 2.0  # Extra time past the deadline, to finish judging a hang.

_leaks: Counter[str] = Counter()


def take_leaks() -> dict[str, int]:
    """Return and reset the bytes leaked on each path, in sandboxes that have been replaced."""
    taken = dict(_leaks)
    _leaks.clear()
    return taken


class Batch(NamedTuple):
    """Items that share a structure. Each may take `seconds`, and add `memory` bytes."""

    shared: object
    items: Sequence[object]
    seconds: float
    memory: int = MAX_CALL_MEMORY
    epoch: int = 0  # As in a `Request`. It is 0 outside a search.


class Runs(Protocol):
    """What an executor needs of a `Sandbox`."""

    def start(self, batches: Sequence[Batch]) -> None: ...
    def run(self, batches: Sequence[Batch]) -> list[list[Any]]: ...
    def stop(self) -> object: ...
    def close(self) -> None: ...


class Sandbox:
    """A child process that is started on demand, and replaced when it dies or has grown too much.

    With `may_compile`, a call may exceed its time limit as long as a repeat of it does not. Growth
    is reported as a leak on the path `leaks_as`, if given. When the child dies, its log keeps the
    last report that starts with one of `headings`.
    """

    def __init__(
        self,
        server: ForkServer,
        *,
        may_compile: bool = True,
        leaks_as: str | None = KERNEL.name,
        headings: Sequence[bytes] = SANITIZER_HEADINGS,
    ) -> None:
        self._server, self._leaks_as, self._headings = server, leaks_as, headings
        self._limits = time_limits.TimeLimits(may_compile=may_compile)
        self._pid: int | None = None
        self._is_busy = False

    def run(self, batches: Sequence[Batch]) -> list[list[Any]]:
        """The result for each item of each batch.

        An item that kills the child gives an `Outcome` that says how. The rest of its batch gives
        `SKIPPED`, since each would most likely cost another process.
        """
        results: list[list[Any]] = []
        was_killed_at = None
        while len(results) < len(batches):
            waiting = batches[len(results) :]
            answered, death = self._attempt(waiting)
            results += answered
            if answered and len(answered[-1]) < len((last := batches[len(results) - 1]).items):
                results[-1] += self.run([last._replace(items=last.items[len(answered[-1]) :])])[0]
            elif death and len(results) < len(batches):
                batch = batches[len(results)]
                # A SIGKILL may come from outside, so retry once before blaming the call. Do not
                # retry a call with a raised memory limit, which is killed when memory runs out.
                is_first_kill = death.message == _KILLED.message and was_killed_at != len(results)
                if is_first_kill and batch.memory <= MAX_CALL_MEMORY:
                    was_killed_at = len(results)
                    continue
                is_late = death.status == "hang" and deadline.has_passed()
                results.append(self._results_with_death(death, batch, reruns=not is_late))
                if death.status == "hang":
                    return results + self._after_a_hang(batches[len(results) :])
        return results

    def _after_a_hang(self, batches: Sequence[Batch]) -> list[list[Any]]:
        if not deadline.has_passed():
            with contextlib.suppress(deadline.OutOfTime), time_limits.without_grace():
                return self.run([each._replace(seconds=SHORT_TIME_LIMIT) for each in batches])
        deadline.postpone(_SECONDS_TO_JUDGE)
        return [[SKIPPED] * len(each.items) for each in batches]

    def _results_with_death(self, death: Outcome, batch: Batch, *, reruns: bool) -> list[Any]:
        """The results of the batch that killed the child. Earlier items' answers were lost."""
        culprit = min(max(self._position[1], 0), len(batch.items) - 1)
        earlier = [SKIPPED] * culprit
        if culprit and reruns:
            (earlier,) = self.run([batch._replace(items=batch.items[:culprit])])
        return [*earlier, death, *[SKIPPED] * (len(batch.items) - culprit - 1)]

    def prepare(self) -> None:
        if self._pid is None:
            self._start()

    def start(self, batches: Sequence[Batch]) -> None:
        """Send the batches that the next `run` will ask for, so that the child starts on them."""
        if self._is_busy:  # The last caller raised before it read its results.
            self.stop()
        if not batches:
            return
        self.prepare()
        self._position[0] = self._position[1] = 0
        self._position[2] = child.ON_TIME
        self._is_busy = True
        with contextlib.suppress(OSError):  # If it has died, `_wait` will notice.
            request = [(batch.shared, batch.items) for batch in batches]
            child.send_bytes(self._channel, self._server.codec.encode_request(request))

    def _attempt(self, batches: Sequence[Batch]) -> tuple[list[list[Any]], Outcome | None]:
        if not self._is_busy:
            self.start(batches)
        self._is_busy = False
        exceeded = leaked = None
        try:
            exceeded = self._wait(batches)
            if exceeded is None:
                leaked = self._server.codec.decode_number(child.receive_bytes(self._channel))
        except (EOFError, OSError, psutil.Error, pickle.UnpicklingError):
            pass
        except BaseException:  # The child is still working, and nobody will read its answers.
            self.stop()
            raise
        answered = self._read_results()
        if leaked:
            if self._leaks_as:
                _leaks[self._leaks_as] += leaked
            self.stop()
        elif leaked is None or len(answered) < len(batches):
            return answered, self._explain_death(exceeded)
        else:
            self._log.forget()
        return answered, None

    def _read_results(self) -> list[list[Any]]:
        results = os.pread(self._results, os.fstat(self._results).st_size, 0)
        os.ftruncate(self._results, 0)
        os.lseek(self._results, 0, os.SEEK_SET)
        return self._server.codec.decode_answers(results)

    def stop(self) -> int | None:
        """End the child, so that the next call gets a fresh one. Returns its wait status."""
        pid, self._pid, self._is_busy = self._pid, None, False
        if pid is None:
            return None
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
        self._close_files()
        return self._server.reap(pid)

    def close(self) -> None:
        """End the child and its fork server. A later `run` starts both again."""
        try:
            self.stop()
        finally:
            self._server.stop()

    def _close_files(self) -> None:
        self._channel.close()
        os.close(self._results)
        self._log.close()

    def _start(self) -> None:
        for _ in range(_TRIES_TO_START):  # A fork server that was killed is replaced.
            if (pid := self._launch()) is not None:
                break
        else:
            raise OpwitnessError("the process that starts the kernels keeps dying")
        self._pid = pid
        try:
            self._server.await_ready(self._channel, pid)
        except BaseException:
            self.stop()
            raise

    def _launch(self) -> int | None:
        # Start it first, or it would inherit the child's end of the channel and keep it open.
        self._server.start()
        self._channel, far_end = socket.socketpair()
        progress, self._results = map(os.memfd_create, ("progress", "results"))
        self._log = ChildLog(self._headings)
        os.ftruncate(progress, child.PROGRESS_BYTES)
        self._position = child.open_progress(progress)
        self._poll = select.poll()
        self._poll.register(self._channel, select.POLLIN)
        with far_end:
            files = [far_end.fileno(), progress, self._results, self._log.descriptor]
            pid = self._server.launch(files)
        os.close(progress)
        if pid is None:
            self._close_files()
        return pid

    def _wait(self, batches: Sequence[Batch]) -> Outcome | None:
        """Wait for the child to finish or die. If it exceeds a limit first, return that outcome."""
        pid, timed, seconds, is_stalled = self._pid, None, 0.0, False
        assert pid is not None
        while not self._poll.poll(POLL_SECONDS * 1000):
            # Ignore the deadline during a likely hang, or a short run would never report one.
            if not is_stalled:
                deadline.check()
            if has_died(pid):  # A process that it started may hold its channel open.
                raise EOFError
            self._log.trim()
            number, item, state = self._position.tolist()
            batch = batches[min(max(number, 0), len(batches) - 1)]
            if timed != (call := (number, item, state == child.REPEATING)):
                self._limits.note_finished(seconds)
                process = psutil.Process(pid)
                timed, clock, held = call, CallClock(process), process.memory_info().rss
            # Memory is watched from outside, since resource limits do not work under ASan.
            if process.memory_info().rss - held > batch.memory:
                return OUT_OF_MEMORY
            seconds, is_stalled = clock.seconds(), False
            if seconds <= self._limits.adjusted(batch.seconds):
                continue
            if state == child.REPEATING or not self._limits.may_be_compiling(clock, batch.seconds):
                return Outcome("hang", message=f"did not return within {batch.seconds:.3g} s")
            is_stalled = not clock.last_sign_of_building(seconds)
            if self._position.tolist() == [number, item, child.ON_TIME]:
                self._position[2] = child.OVERDUE
        self._limits.note_finished(seconds)
        return None

    def _explain_death(self, exceeded: Outcome | None) -> Outcome:
        log, status = self._log.excerpt(), self.stop()
        if exceeded or status is None:  # With no status, it died with its fork server.
            return replace(exceeded or _KILLED, log=log)
        return Outcome("crash", message=describe_exit(status), log=log)


def per_call(result: Outcome | tuple[Outcome, ...], calls: int) -> tuple[Outcome, ...]:
    """A case's outcomes, given its result from `Sandbox.run`. A death is put on the first call."""
    outcomes = (result,) if isinstance(result, Outcome) else result
    return outcomes if len(outcomes) == calls else outcomes + (SKIPPED,) * (calls - len(outcomes))
