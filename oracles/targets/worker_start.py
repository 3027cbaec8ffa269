"""Starts a process under a sanitizer or an emulator, and says why if it does not start."""

import contextlib
import os
import re
import select
import signal
import socket
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence

from opwitness.errors import OpwitnessError
from opwitness.kernels_c import asan_start, sanitizer_log
from opwitness.kernels_c.toolchain import INSTALL_HINT
from opwitness.system import child

START_SECONDS = 30.0  # For the process to start, and again for the library to load.
_LOG_BYTES = 16_384

MISSING_INSTRUCTION = (
    "The emulated processor may lack an extension that -march or -mcpu allows: give the emulator "
    "`-cpu max`, with `runner` in [c]"
)
_ILLEGAL_INSTRUCTION = re.compile(r"\b(SIG)?ILL\b|Illegal instruction")


def is_illegal_instruction(message: str) -> bool:
    return bool(_ILLEGAL_INSTRUCTION.search(message))


class StartingWorker:
    """A new process. It sends one message before it loads the kernels, and one after.

    Its last argument is the descriptor of `far_end`.
    """

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        control: socket.socket,
        far_end: socket.socket,
    ) -> None:
        self._control, self._log = control, tempfile.TemporaryFile()  # noqa: SIM115
        far_end.set_inheritable(True)
        redirections = [(os.POSIX_SPAWN_DUP2, self._log.fileno(), stream) for stream in (1, 2)]
        arguments = [*command, str(far_end.fileno())]
        # In its own group, so that Ctrl-C cannot reach it before it ignores that.
        self.pid = os.posix_spawnp(
            command[0], arguments, environment, file_actions=redirections, setpgroup=0
        )
        far_end.close()

    @contextlib.contextmanager
    def ended_on_error(self) -> Iterator[None]:
        with self._log:
            try:
                yield
            except BaseException:
                os.killpg(self.pid, signal.SIGKILL)
                os.waitpid(self.pid, 0)
                raise

    def await_start(self, *, patience: float = 1) -> None:
        self._await(patience * START_SECONDS, is_loading=False)

    def await_kernels(self, hint: str = "") -> bytes:
        """Its second message. `hint` is the advice if it dies instead."""
        return self._await(START_SECONDS, is_loading=True, hint=hint)

    def _await(self, seconds: float, *, is_loading: bool, hint: str = "") -> bytes:
        self._control.settimeout(seconds)
        try:
            if not is_loading:
                self._await_asan(seconds)
            return child.receive_bytes(self._control)
        except TimeoutError:
            how = f"stalled for {seconds:g} s"
            advice = "A constructor or a static initializer has not returned." if is_loading else ""
        except (EOFError, ConnectionError):
            how, advice = "died", hint
        finally:
            self._control.settimeout(None)
        said = self._end_of_log()
        if re.search(r"lib(a|ub)san\S* .*(cannot be preloaded|cannot open)", said):
            advice = INSTALL_HINT
        elif is_illegal_instruction(said) and hint == MISSING_INSTRUCTION:
            advice = f"{hint}."
        elif advice == MISSING_INSTRUCTION:
            advice = ""
        stage = "while it loaded the kernels" if is_loading else "before it loaded the kernels"
        headline = f"the kernels' worker did not start: it {how} {stage}."
        raise OpwitnessError(*filter(None, (headline, *said.splitlines(), advice)))

    def _await_asan(self, seconds: float) -> None:
        """Watch the log until the worker speaks or dies. An ASan that loops would do neither."""
        poll, end = select.poll(), time.monotonic() + seconds
        poll.register(self._control, select.POLLIN)
        while True:
            is_ready = poll.poll(asan_start.POLL_SECONDS * 1000)
            asan_start.require_no_failure(self._log)
            if is_ready:
                return
            if time.monotonic() > end:
                raise TimeoutError

    def _end_of_log(self) -> str:
        size = os.fstat(self._log.fileno()).st_size
        end = os.pread(self._log.fileno(), _LOG_BYTES, max(size - _LOG_BYTES, 0))
        report = sanitizer_log.parse_report(text := end.decode(errors="replace"))
        return report.summary if report else "\n".join(text.splitlines()[-3:])
