"""A sandbox whose memory is checked, by ASan, by guard pages or by both."""

import itertools
import os
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from opwitness.kernels_c import sanitizer_log, stacks
from opwitness.kernels_c.protocol import Placement
from opwitness.model.outcome import Outcome
from opwitness.model.problem import NULL
from opwitness.oracles.sandbox.process import Batch, Sandbox

# Python never frees everything, so leaks are off. We symbolize afterwards, once per stack.
_SANITIZER_OPTIONS = {
    "ASAN_OPTIONS": (
        "detect_leaks=0:symbolize=0:print_legend=0:color=never:handle_abort=1:handle_sigill=1:"
        "handle_sigtrap=1:redzone=64:quarantine_size_mb=8:malloc_context_size=8:"
        "allocator_may_return_null=1"
    ),
    "UBSAN_OPTIONS": "print_stacktrace=1:symbolize=0:color=never",
}
# A right kernel may crash under these: it may need alignment, or have a library free its memory.
_TENTATIVE = Placement.FLUSH_END | Placement.GUARDED_MALLOC
# Each such crash costs two processes. After this many, a search tries only some of an op's batches.
_MOST_NEEDLESS_CRASHES, _BATCHES_PER_TRY = 8, 16


def sanitizer_environment(preloaded: Sequence[Path] = ()) -> dict[str, str]:
    """The environment for a process whose reports we can read."""
    preload = {"LD_PRELOAD": ":".join(map(str, preloaded))} if preloaded else {}
    return {**os.environ, **_SANITIZER_OPTIONS, **preload}


class CheckedSandbox:
    """Runs each item once in each placement, and turns the checkers' reports into outcomes.

    The child's function is given `(shared, placements)` in place of a batch's `shared`. It runs
    the placement on the heap last, unless it `starts_on_heap`. Unless it `guards_every_payload`,
    a search runs only the first of a batch's items with guard pages.
    """

    def __init__(
        self,
        sandbox: Sandbox,
        symbolizer: stacks.Symbolizer,
        changed_an_input: Callable[[Any], bool] = lambda _: False,
        *,
        starts_on_heap: bool = False,
        guards_every_payload: bool = True,
    ) -> None:
        self.sandbox, self._symbolizer = sandbox, symbolizer
        self._changed_an_input, self._starts_on_heap = changed_an_input, starts_on_heap
        self._guards_every_payload = guards_every_payload
        self._needless_crashes: Counter[str] = Counter()
        self._batches = 0

    def run(self, batches: Sequence[Batch], placements: Placement, op: str = "") -> list[list[Any]]:
        """As `Sandbox.run`. Needless crashes are counted for each `op`."""
        parts = [self._parts_of(each, placements) for each in batches]
        results = iter(self._run(list(itertools.chain(*parts)), op, placements))
        return [[answer for _ in own for answer in next(results)] for own in parts]

    def _parts_of(self, batch: Batch, placements: Placement) -> list[tuple[Batch, Placement]]:
        """Most overruns follow from a structure, so a search may guard only its first payload.

        The others then run on the heap alone.
        """
        has_both = Placement.ON_HEAP in placements and placements != Placement.ON_HEAP
        if self._guards_every_payload or not (has_both and batch.epoch and batch.items[1:]):
            return [(batch, placements)]
        first, rest = (batch._replace(items=each) for each in (batch.items[:1], batch.items[1:]))
        return [(first, placements), (rest, Placement.ON_HEAP)]

    def _run(
        self, parts: Sequence[tuple[Batch, Placement]], op: str, every: Placement
    ) -> list[list[Any]]:
        placed = [_placed(batch, self._first_try(op, batch, where)) for batch, where in parts]
        results = self.sandbox.run(placed)
        for at, (batch, placements) in enumerate(parts):
            if placements & _TENTATIVE:
                results[at] = self._without_needless_crash(op, batch, placements, results[at])
            if Placement.ON_HEAP | Placement.GUARDED in every and not self._starts_on_heap:
                results[at] = self._as_asan_reports(batch, results[at])
        return [
            [self._explain(each) if isinstance(each, Outcome) else each for each in answers]
            for answers in results
        ]

    def _first_try(self, op: str, batch: Batch, placements: Placement) -> Placement:
        is_costly = placements & _TENTATIVE and self._needless_crashes[op] >= _MOST_NEEDLESS_CRASHES
        if not (batch.epoch and is_costly):
            return placements
        self._batches += 1
        return _cautious(placements) if self._batches % _BATCHES_PER_TRY else placements

    def _without_needless_crash(
        self, op: str, batch: Batch, placements: Placement, answers: list[Any]
    ) -> list[Any]:
        """Retry a crash that touched no guard, since the placement may have been its cause."""
        at = next((at for at, each in enumerate(answers) if _is_crash(each)), None)
        if at is None:
            return answers
        report = sanitizer_log.parse_report(answers[at].log)
        if report and (report.touched_guard or report.is_of_shadow):
            return answers
        if report and report.is_of_values and self._starts_on_heap:
            return answers  # The run on the heap had the same values, and so was the one to die.
        alone = batch._replace(items=[batch.items[at]])
        untried = ~Placement.ON_HEAP if self._starts_on_heap else _TENTATIVE
        (flush,) = self._rerun(alone, placements & untried)
        if _touched_guard(flush):  # What it read or wrote past an end led to the crash.
            return [*answers[:at], flush, *answers[at + 1 :]]
        if not _is_crash(flush) and Placement.GUARDED_MALLOC not in placements:
            return answers
        again = self._rerun(batch, _cautious(placements))
        self._needless_crashes[op] += not any(map(_is_crash, again))
        return again

    def _as_asan_reports(self, batch: Batch, answers: list[Any]) -> list[Any]:
        """Retry a touch of a guard page under ASan alone, whose report says more."""
        at = next((at for at, each in enumerate(answers) if _touched_guard(each)), None)
        if at is None:
            return answers
        (alone,) = self._rerun(batch._replace(items=[batch.items[at]]), Placement.ON_HEAP)
        self.sandbox.stop()  # Code that ASan does not see may have damaged the heap.
        if isinstance(alone, Outcome):
            # Any other death may only follow from the damage that the guard has stopped.
            report = sanitizer_log.parse_report(alone.log)
            is_at_access = report is not None and report.is_of_shadow
            is_placed = self._explain(answers[at]).site is not None
            is_better = (is_at_access or not is_placed) and self._explain(alone).site is not None
        else:
            is_better = self._changed_an_input(alone)
        return [*answers[:at], alone, *answers[at + 1 :]] if is_better else answers

    def _rerun(self, batch: Batch, placements: Placement) -> list[Any]:
        return self.sandbox.run([_placed(batch, placements)])[0]

    def _explain(self, death: Outcome) -> Outcome:
        report = sanitizer_log.parse_report(death.log)
        if report is None:
            return death
        stack = self._symbolizer.stack(report.frames)
        site, log = stacks.blamed_site(stack), [report.summary, *stacks.format_stack(stack)]
        freed, allocated = map(self._symbolizer.stack, (report.freed, report.allocated))
        lines = site.lines
        for heading, frames in (("It was freed", freed), ("It was allocated", allocated)):
            if any(not frame.is_support for frame in frames):  # Else it is a tensor of ours.
                log += [heading, *stacks.format_stack(frames)]
                lines += stacks.blamed_site(frames).lines[:1]
        return Outcome(
            "memory" if report.is_memory_error else "crash",
            message=f"{report.summary} at {site.place}" if site.place else report.summary,
            site=site.place,
            function=site.function,
            lines=lines,
            pointer=NULL if report.is_null else stacks.allocation_of(allocated, stack),
            log="\n".join(log),
            was_stopped=report.is_memory_error and not (report.is_null or "SEGV" in report.summary),
        )


def _placed(batch: Batch, placements: Placement) -> Batch:
    return batch._replace(shared=(batch.shared, int(placements)))


def _cautious(placements: Placement) -> Placement:
    return placements & ~_TENTATIVE | Placement.ALIGNED_END


def _is_crash(answer: object) -> bool:
    return isinstance(answer, Outcome) and answer.status == "crash"


def _touched_guard(answer: object) -> bool:
    report = sanitizer_log.parse_report(answer.log) if isinstance(answer, Outcome) else None
    return report is not None and report.touched_guard
