"""Shows on stderr how far a long build has come."""

import contextlib
import threading
import time
from collections.abc import Iterator

from rich.console import Console
from rich.live import Live
from rich.text import Text

from opwitness.kernels_c.source_files import as_one_line

QUIET_SECONDS = 2.0
SECONDS_BETWEEN_LOG_LINES = 10.0
_SECONDS_BETWEEN_REFRESHES = 0.2


class BuildProgress:
    """A status line: updated in place on a terminal, and printed now and then to a log.

    Its clock starts with the first file that is compiled, so a cached build shows nothing. Its
    thread ends with the `with` block, because this process forks later.
    """

    def __init__(self, subject: str, total: int, *, is_quiet: bool = False) -> None:
        self._subject, self._total, self._is_quiet = subject, total, is_quiet
        self._done = 0
        self._current: list[str] = []
        self._lock, self._is_over = threading.Lock(), threading.Event()
        self._thread: threading.Thread | None = None

    def __enter__(self) -> "BuildProgress":
        return self

    def __exit__(self, *_: object) -> None:
        self._is_over.set()
        if self._thread:
            self._thread.join()

    @contextlib.contextmanager
    def compiling(self, name: str) -> Iterator[None]:
        with self._lock:
            self._current.append(name)
            if not (self._thread or self._is_quiet):
                self._thread = threading.Thread(target=self._show, daemon=True)
                self._thread.start()
        try:
            yield
        finally:
            with self._lock:
                self._current.remove(name)

    def count_file(self) -> None:
        """Count a file as done, whether it was compiled or cached."""
        with self._lock:
            self._done += 1

    def _show(self) -> None:
        start = time.monotonic()
        if self._is_over.wait(QUIET_SECONDS):
            return
        console = Console(stderr=True, highlight=False)
        with contextlib.suppress(OSError):  # A closed stderr is no reason to end the build.
            if console.is_terminal and not console.is_dumb_terminal:
                self._update_in_place(console, start)
            else:
                self._log(console, start)

    def _update_in_place(self, console: Console, start: float) -> None:
        with Live(
            console=console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        ) as live:
            live.update(self._status(start), refresh=True)
            while not self._is_over.wait(_SECONDS_BETWEEN_REFRESHES):
                live.update(self._status(start), refresh=True)

    def _log(self, console: Console, start: float) -> None:
        while not self._is_over.is_set():
            print(self._status(start).plain, file=console.file, flush=True)
            self._is_over.wait(SECONDS_BETWEEN_LOG_LINES)

    def _status(self, start: float) -> Text:
        with self._lock:
            done, current = self._done, self._current[:1]
        status = f"building {self._subject}: {done} of {self._total} files done"
        if current:
            status += f", compiling {current[0]}"
        elif done == self._total:
            status += ", linking"
        line = f"{time.monotonic() - start:6.1f} s  {as_one_line(status)}"
        return Text(line, no_wrap=True, overflow="ellipsis")
