"""Keeps a run's folder up to date as events come in."""

import contextlib
import copy
import fcntl
import itertools
import json
import os
import shutil
import time
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import msgspec

from opwitness.errors import OpwitnessError
from opwitness.model.case_file import CaseFile, format_case_file
from opwitness.model.events import Event, Found, Progress, Revisited
from opwitness.model.finding import Pending
from opwitness.model.run import Run, format_json, read_run, regroup
from opwitness.reports.entries import case_file_for, entry_for
from opwitness.reports.evidence import evidence_for
from opwitness.reports.formats import FORMATS
from opwitness.reports.formats.issue import issue_text
from opwitness.reports.formats.run_files import RunFiles
from opwitness.reports.formats.sharing import Redactor
from opwitness.reports.repro.common import ReproContext
from opwitness.reports.repro.native import native_repro, native_test
from opwitness.reports.repro.project import SUPPORT
from opwitness.reports.repro.python import python_repro
from opwitness.reports.repro.support import support_files
from opwitness.reports.store.history import History
from opwitness.system.files import write_atomically

DEFAULT_PARENT = Path("opwitness-runs")

_SECONDS_BETWEEN_SAVES = 1.0
# A run of thousands of ops is slow to write, and no job is given work meanwhile.
_MOST_SHARE_FOR_SAVING, _QUICK_SAVE_SECONDS = 0.03, 0.03
_TRIES_TO_LOCK = 20
_PENDING = "pending.json"
_REPORTS = {each.file: each for each in FORMATS.values() if each.file}
_OUR_FILES = (_PENDING, "run.json", *_REPORTS, "findings")


def new_folder() -> Path:
    stamp = time.strftime("%Y%m%d-%H%M%S")
    for number in itertools.count(1):
        folder = DEFAULT_PARENT / (stamp if number == 1 else f"{stamp}-{number}")
        with contextlib.suppress(FileExistsError):
            folder.mkdir(parents=True)
            return folder
    raise AssertionError


class RunFolder:
    def __init__(
        self,
        path: Path,
        run: Run,
        context: ReproContext,
        *,
        resume: bool = False,
        history: History | None = None,
    ) -> None:
        """Claim `path` for `run` or, with `resume`, for the run that is already there."""
        if path.exists() and not path.is_dir():
            raise OpwitnessError(f"{path} is a file; --out needs a folder")
        path.mkdir(parents=True, exist_ok=True)
        self.path, self._context, self._history = path, context, history
        self._history_writes: deque[Callable[[], None]] = deque()
        self._is_history_locked = self._has_support = False
        self.warnings: list[str] = []
        self._lock()
        try:
            self.run = _run_to_keep(path, run, resume)
        except OpwitnessError:
            self._unlock()
            raise
        self._earlier_seconds = self.run.seconds
        for leftover in path.rglob(".*.partial") if resume else ():
            leftover.unlink()
        self._seconds_to_save = 0.0  # As the last save took.
        self._counted_at = time.monotonic()
        self.pending = _read_pending(path) if resume else []
        self._save()
        self._tell_history(lambda history: history.begin(self.run))

    def _lock(self) -> None:
        self._descriptor = os.open(self.path, os.O_RDONLY)
        # The workers of a run that was killed hold its lock for the moment that they take to die.
        for _ in range(_TRIES_TO_LOCK):
            try:
                fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(0.1)
                continue
            except OSError:
                pass  # Some network file systems cannot lock a folder.
            return
        raise OpwitnessError(f"another run is writing to {self.path}")

    def _unlock(self) -> None:
        # Closing is not enough while a worker that inherited the descriptor is still dying.
        with contextlib.suppress(OSError):
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)
        os.close(self._descriptor)

    def handle(self, event: Event) -> None:
        self.run.seconds = round(self._earlier_seconds + event.seconds, 2)
        if isinstance(event, Found):
            self._store(event)
        elif isinstance(event, Revisited):
            self._tell_history(lambda history: history.revisited(self.run, event.id, event.state))
        elif event.is_last or self._is_save_due():
            started = time.monotonic()
            self._count(event)
            self._seconds_to_save = time.monotonic() - started

    def _is_save_due(self) -> bool:
        interval = max(_SECONDS_BETWEEN_SAVES, self._seconds_to_save / _MOST_SHARE_FOR_SAVING)
        return time.monotonic() - self._counted_at > interval

    def _count(self, progress: Progress) -> None:
        """Save the counts, after the pending failures, since a counted case never runs again."""
        if (pending := progress.pending()) != self.pending:
            self.pending = pending
            if pending:
                write_atomically(self.path / _PENDING, format_json(pending))
            else:
                (self.path / _PENDING).unlink(missing_ok=True)
        self.run.ops.update({op: copy.copy(tally) for op, tally in progress.tallies.items()})
        self.run.unexamined = progress.unexamined
        self._save()
        self._counted_at = time.monotonic()

    def finish(self, *, complete: bool) -> None:
        self.run.complete = complete
        try:
            self._save()
            self._is_history_locked = False
            self._tell_history(lambda history: history.finish(self.run))
            self.run.findings.sort(key=lambda each: each.rank)
            self._save()
            for file, form in _REPORTS.items():
                write_atomically(self.path / file, form.write(self.run, RunFiles(self.path)))
        finally:
            self._unlock()

    def keep_choices(self, saved_choices: Mapping[str, str]) -> None:
        self._tell_history(lambda history: history.keep_choices(self.run, saved_choices))

    def _tell_history(self, write: Callable[[History], None]) -> None:
        """If history cannot be written, the run goes on, and tries once more as it ends."""
        if self._history is None:
            return
        self._history_writes.append(partial(write, self._history))
        while self._history_writes and not self._is_history_locked:
            try:
                self._history_writes[0]()
            except OpwitnessError as error:
                self._is_history_locked = True
                self.warnings = [f"history lacks some of this run: {error}"]
                return
            self._history_writes.popleft()
            self.warnings = []

    def _store(self, event: Found) -> None:
        finding, context = event.finding, self._context
        home = f"findings/{finding.signature.id}"
        entry = entry_for(finding, f"{home}/case.json", f"{home}/repro.py")
        entry.evidence, entry.issue = f"{home}/evidence.json", f"{home}/issue.md"
        entry.blocking = entry.blocks_at(self.run.fail_on)
        files = {
            entry.evidence: format_json(evidence_for(finding, context.origin or context.extension)),
            entry.case: format_case_file(case_file_for(finding, context.environment)),
            f"{home}/repro.py": python_repro(finding, context),
        }
        places = [str(context.project.root), self.run.target.partition(":")[2]]
        redactor = Redactor([files[f"{home}/repro.py"]], places)
        support = context.project.relative(self.path.resolve() / SUPPORT)
        files[entry.issue] = issue_text(finding, entry, context, redactor, support)
        if (origin := context.origin_of(finding)) and origin.SOURCE:
            entry.repro_c = f"{home}/{origin.SOURCE}"
            files[entry.repro_c] = native_repro(finding, context, origin)
            if test := native_test(finding, context, origin):
                entry.test = f"{home}/test.cpp"
                files[entry.test] = test
        if finding.worst and entry.worst:
            name = f"{home}/worst.json"
            entry.worst = msgspec.structs.replace(entry.worst, case=name)
            files[name] = format_case_file(CaseFile(finding.worst.case, finding.schema))
        else:
            (self.path / home / "worst.json").unlink(missing_ok=True)
        if not self._has_support:
            files = support_files(context, self.path) | files
        for name, text in files.items():
            write_atomically(self.path / name, text)
        self._has_support = True

        gone = (entry.id, *event.replaces)
        earlier = [old for old in self.run.findings if old.id in gone]
        entry.seconds = min((old.seconds for old in earlier), default=self.run.seconds)
        former = [event.remembered_as, *(key for old in earlier for key in old.former_ids)]
        entry.former_ids = tuple(dict.fromkeys(key for key in former if key and key != entry.id))
        self.run.findings = [*(old for old in self.run.findings if old.id not in gone), entry]
        regroup(self.run.findings)
        if event.replaces or self._seconds_to_save < _QUICK_SAVE_SECONDS:
            self._save()
        ids = [*event.replaces, *filter(None, [event.remembered_as])]
        self._tell_history(
            lambda history: history.record(
                self.run, entry, files[entry.case], ids, finding.description
            )
        )
        self.run.findings.sort(key=lambda each: each.rank)
        for replaced in event.replaces:
            shutil.rmtree(self.path / "findings" / replaced, ignore_errors=True)

    def _save(self) -> None:
        write_atomically(self.path / "run.json", format_json(self.run))


def _read_pending(path: Path) -> list[Pending]:
    if not (file := path / _PENDING).exists():
        return []
    try:
        return msgspec.convert(json.loads(file.read_bytes()), list[Pending])
    except ValueError as error:
        raise OpwitnessError(f"{file}: {error}") from None


def _run_to_keep(path: Path, wanted: Run, resume: bool) -> Run:
    taken = [name for name in _OUR_FILES if (path / name).exists()]
    if not taken:
        return wanted
    if not resume:
        advice = "choose another --out, or go on with --resume"
        raise OpwitnessError(f"{path} already holds a run ({taken[0]}); {advice}")
    stored = read_run(path)
    if stored.subject != wanted.subject:
        raise OpwitnessError(
            f"cannot resume a run on {stored.subject} with --target {wanted.subject}"
        )
    if stored.shard != wanted.shard:
        raise OpwitnessError("cannot resume shard {}/{} as another".format(*stored.shard))
    stored.token, stored.started = stored.token or wanted.token, stored.started or wanted.started
    stored.ops, stored.learned = wanted.ops | stored.ops, stored.learned | wanted.learned
    stored.complete, stored.checker, stored.declined = False, wanted.checker, []
    stored.fail_on, stored.contracts = wanted.fail_on, stored.contracts | wanted.contracts
    for entry in stored.findings:
        entry.blocking = entry.blocks_at(stored.fail_on)
    return stored
