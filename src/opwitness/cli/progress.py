"""Live progress on stderr."""

from rich.live import Live
from rich.text import Text

from opwitness.model.events import Event, Found, Progress
from opwitness.model.run import Run
from opwitness.reports.formats.terminal import console, headline
from opwitness.reports.words import cases_and_structures, plural

_SECONDS_BETWEEN_LOG_LINES = 10.0


class ProgressDisplay:
    """Shows a status line: updated in place on a terminal, and printed now and then to a log."""

    def __init__(self, run: Run, seconds: float | None) -> None:
        self._run, self._seconds = run, seconds
        self._console = console(stderr=True)
        # Use no refresh thread and no redirection, because this process forks.
        self._live = Live(
            console=self._console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._announced = {entry.id for entry in run.findings}
        self._logged_at, self._tallies = 0.0, run.ops

    def __enter__(self) -> "ProgressDisplay":
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def handle(self, event: Event) -> None:
        """Call this after the run has recorded the event."""
        if isinstance(event, Progress):
            self._tallies = self._run.ops | event.tallies
        if isinstance(event, Found):
            for entry in self._run.findings:
                if entry.under_test and entry.id not in self._announced:
                    self._announced.add(entry.id)
                    self._console.print(Text.assemble(f"{event.seconds:6.1f} s  ", headline(entry)))
        elif self._console.is_terminal:
            self._live.update(self._status(event.seconds), refresh=True)
        elif event.seconds - self._logged_at >= _SECONDS_BETWEEN_LOG_LINES:
            self._logged_at = event.seconds
            self._console.print(self._status(event.seconds))

    def _status(self, seconds: float) -> str:
        tallies = self._tallies.values()
        rate = sum(tally.structures for tally in tallies) / max(self._run.seconds, 0.01)
        left = f", {max(self._seconds - seconds, 0):.0f} s left" if self._seconds else ""
        findings = plural(len(self._run.findings), "finding")
        done = f"{cases_and_structures(tallies)} ({rate:,.0f} structures/s)"
        return f"{seconds:6.1f} s  {done}, {findings}{left}"
