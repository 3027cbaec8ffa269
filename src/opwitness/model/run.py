"""`run.json`: what a run covered and what it found."""

import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import msgspec

from opwitness.errors import OpwitnessError
from opwitness.model.causes import group_names
from opwitness.model.error_size import ErrorSize
from opwitness.model.extent import Extent, Occurrence
from opwitness.model.kinds import seriousness
from opwitness.model.limits import MAX_FILE_BYTES
from opwitness.model.priority import LEVELS, UNRATED, Level, is_at_least
from opwitness.model.problem import Symptom
from opwitness.model.routes import TRAIT, Route, aspect_of
from opwitness.model.signature import Signature
from opwitness.model.support import cells_of
from opwitness.model.tally import Tally
from opwitness.model.target_names import on_device
from opwitness.model.trace import FileCoverage
from opwitness.system.files import read_text

T = TypeVar("T")

FORMAT = 1


class WorstEntry(msgspec.Struct, frozen=True):
    """A failure of the same defect that errs far more than the witness, or matters more."""

    detail: str
    witness: str
    error: ErrorSize | None = None
    case: str | None = None


class ContractEntry(msgspec.Struct, frozen=True):
    """The contract that one op's kernel was held to."""

    reason: str = ""
    terms: dict[str, str] = {}  # Each key, with its value in TOML.


class Entry(msgspec.Struct, dict=True):
    """One finding. Paths are relative to the run's folder."""

    id: str
    op: str
    path: str
    kind: str
    status: str
    blocking: bool
    elements: int
    case: str
    repro: str | None
    repro_c: str | None = None  # In C or C++.
    test: str | None = None  # For the test suite of the code under test.
    issue: str | None = None  # The text of a bug report.
    under_test: bool = True
    in_reference: bool = False  # The defect is in a reference that the user wrote.
    group: str = ""
    detail: str = ""
    trigger: str = ""
    diagnosis: tuple[str, ...] = ()
    witness: str = ""
    output: int | None = None
    site: str | None = None
    rule: str | None = None
    routes: tuple[Route, ...] = ({},)
    shrunk: bool = True
    seconds: float = 0.0  # Into the run, when it was first reported.
    log: str = ""
    features: dict[str, str] = {}
    reachable: bool | None = None  # From an exported model, if that was asked.
    flaky: bool = False
    rate: float = 1.0  # The share of fresh processes in which the witness shows it.
    evidence: str | None = None  # The file with what each path gave.
    history: str | None = None  # Against earlier runs: new, known or regressed.
    first_seen: str | None = None
    function: str | None = None  # The one that holds `site`.
    pointer: str | None = None  # Of a memory error: null, or where the code allocated it.
    error: ErrorSize | None = None
    extent: Extent | None = None
    marks: tuple[str, ...] = ()
    former_ids: tuple[str, ...] = ()  # Under which history had it.
    priority: Level = UNRATED.level
    priority_reason: str = UNRATED.reason
    worst: WorstEntry | None = None
    other_cells: tuple[str, ...] = ()  # Of the support matrix, from merged runs' witnesses.
    causes: tuple[str, ...] = ()  # The keys that it shares with the others of its group.
    offer: dict[str, str] = {}  # The terms of a contract that would settle it, in TOML.

    @property
    def culprit(self) -> str:
        """Its path, or "reference" where the user's reference takes eager's place."""
        return "reference" if self.in_reference else self.path

    @property
    def is_news(self) -> bool:
        return self.history == "regressed" or (self.status == "new" and self.history != "known")

    @property
    def cells(self) -> set[str]:
        """The cells of its op's support matrix in which it was seen."""
        return cells_of(self.features, self.extent).union(self.other_cells)

    def blocks_at(self, fail_on: Level) -> bool:
        """One that its run did not rate may have any priority."""
        matters = is_at_least(self.priority, fail_on) or self.priority_reason == UNRATED.reason
        return self.under_test and self.status == "new" and matters

    def absorbs(self, other: "Entry") -> bool:
        witness = Occurrence(other.signature.symptom, other.features, other.error)
        return self.id == other.id or self.signature.absorbs(other.signature, witness)

    @cached_property
    def signature(self) -> Signature:
        place = self.output, self.site, self.rule, self.function, self.pointer
        symptom = Symptom(self.op, self.path, self.kind, *place)
        return Signature(symptom, self.routes, self.extent, self.marks)

    @property
    def rank(self) -> tuple[object, ...]:
        """A sort key that puts the most urgent first."""
        error = (self.worst or self).error
        return (
            not self.under_test,
            not self.is_news,
            not self.blocking,
            LEVELS.index(self.priority),
            seriousness(self),
            error is not None and not error.is_gross,
            len(self.routes[0]),  # The fewer conditions a defect has, the more calls it spoils.
            self.op,
            self.id,
        )


def regroup(entries: Sequence[Entry]) -> None:
    """Name each entry's group. One from a run that kept no causes has its group for a key."""
    causes = [entry.causes or (entry.group or entry.id,) for entry in entries]
    for entry, name in zip(entries, group_names(causes), strict=True):
        entry.group = name


class Fixed(msgspec.Struct, frozen=True):
    id: str
    op: str
    path: str
    kind: str
    trigger: str


class StillOpen(Fixed, frozen=True):
    """A defect of history or of a baseline, which this run neither found nor showed to be fixed."""

    reason: str
    blocking: bool = False
    cells: tuple[str, ...] = ()  # Of the support matrix, where they are known.


class Night(msgspec.Struct, frozen=True):
    """How many findings history held after one run, and how many that run added and closed."""

    started: str
    open: int
    new: int
    fixed: int


class Comparison(msgspec.Struct, frozen=True):
    """The ids of findings, against another run."""

    baseline: str
    fixed: list[str]
    new: list[str]
    unchanged: list[str]
    is_of_another_target: bool = False
    allowed: list[str] = []


class Run(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    target: str
    seed: int
    seconds: float = 0.0
    complete: bool = False
    unexamined: int = 0  # Symptoms that there was no time to confirm and shrink.
    versions: dict[str, str] = {}
    cpu: str = ""
    ops: dict[str, Tally]
    findings: list[Entry]
    token: str = ""  # Its name in history.
    started: str = ""
    shard: tuple[int, int] = (1, 1)
    left_out: dict[str, str] = {}  # A model's ops that could not be fuzzed, each with the reason.
    lines: dict[str, FileCoverage] = {}  # Of an instrumented C target, by file.
    fixed: list[Fixed] = []
    allowed: list[Fixed] = []  # Earlier defects that a contract has settled, and no fix.
    nights: list[Night] = []
    comparison: Comparison | None = None
    checker: str = ""  # What checked the kernels' use of memory.
    imports: tuple[str, ...] = ()
    missing_shards: list[tuple[int, int]] = []  # Those that a report was not given.
    still_open: list[StillOpen] = []
    declined: list[str] = []  # Ops whose kernel ran no legal call.
    fail_on: Level = "low"  # The least priority that blocks.
    learned: dict[str, tuple[str, ...]] = {}  # What each op's examples showed, in sentences.
    contracts: dict[str, ContractEntry] = {}  # By op.
    arch: str = ""  # The one that the kernels were built for, if that is not the host's.
    device: str = ""  # Where the kernel path ran, if not on the CPU.
    device_model: str = ""

    @property
    def target_on_device(self) -> str:
        return on_device(self.target, self.device)

    @property
    def subject(self) -> str:
        """The target with its architecture or device. Only runs of one subject share findings."""
        return f"{self.target} --arch {self.arch}" if self.arch else self.target_on_device

    @property
    def is_blocked(self) -> bool:
        is_left_open = any(each.blocking for each in self.still_open)
        return bool(self.declined) or is_left_open or any(e.blocking for e in self.findings)

    @property
    def has_passed(self) -> bool:
        tallies = self.ops.values()
        is_whole = self.complete and not (
            self.missing_shards or any(t.lost_chunks for t in tallies)
        )
        return is_whole and not self.is_blocked and any(tally.compared for tally in tallies)


def format_json(value: object) -> str:
    return json.dumps(msgspec.to_builtins(value), indent=2) + "\n"


def read_run(folder: Path) -> Run:
    path = folder if folder.is_file() else folder / "run.json"
    if not path.is_file():
        raise OpwitnessError(f"{folder} is not a run's folder: it has no run.json")
    try:
        raw = msgspec.json.decode(read_text(path, max_bytes=MAX_FILE_BYTES))
        if isinstance(raw, dict) and raw.get("format", FORMAT) != FORMAT:
            raise OpwitnessError(f"{path}: format {raw['format']!r:.20} needs a newer opwitness")
        run = msgspec.convert(raw, Run, str_keys=True)
    except (msgspec.DecodeError, RecursionError) as error:
        raise OpwitnessError(f"{path}: {error}") from None
    for entry in run.findings:
        entry.routes = tuple(map(_with_trait_keys, entry.routes or ({},)))
        entry.features = _with_trait_keys(entry.features)
    return run


def _with_trait_keys(named: dict[str, T]) -> dict[str, T]:
    """Convert the first release's names of traits, which were words, to their keys."""
    return {k.replace(" ", "-") if aspect_of(k) == TRAIT else k: v for k, v in named.items()}
