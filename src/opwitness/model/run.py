"""`run.json`: what a run covered and what it found."""

import json
from pathlib import Path

import msgspec

from opwitness.errors import OpwitnessError
from opwitness.model.limits import MAX_FILE_BYTES
from opwitness.model.problem import KINDS, Symptom
from opwitness.model.signature import Route, Signature
from opwitness.model.tally import Tally
from opwitness.model.trace import FileCoverage
from opwitness.system.files import read_text

FORMAT = 1


class Entry(msgspec.Struct):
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
    under_test: bool = True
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

    @property
    def is_news(self) -> bool:
        return self.history != "known" if self.history else self.status == "new"

    def absorbs(self, other: "Entry") -> bool:
        is_alike = (self.op, self.path, self.kind) == (other.op, other.path, other.kind)
        return self.id == other.id or (
            is_alike and self.signature.absorbs(other.signature, other.features)
        )

    @property
    def signature(self) -> Signature:
        symptom = Symptom(self.op, self.path, self.kind, self.output, self.site, self.rule)
        return Signature(symptom, self.routes)

    @property
    def rank(self) -> tuple[object, ...]:
        """Sorts the most urgent first."""
        seriousness = KINDS.index(self.kind) if self.kind in KINDS else len(KINDS)
        return (
            not self.under_test,
            not self.is_news,
            not self.blocking,
            seriousness,
            self.op,
            self.id,
        )


class Fixed(msgspec.Struct, frozen=True):
    id: str
    op: str
    path: str
    kind: str
    trigger: str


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
    nights: list[Night] = []
    comparison: Comparison | None = None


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
        return msgspec.convert(raw, Run, str_keys=True)
    except (msgspec.DecodeError, RecursionError) as error:
        raise OpwitnessError(f"{path}: {error}") from None
