"""A corpus: a folder of case files, some of which record the defects that they show."""

import datetime
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from opwitness.errors import OpwitnessError
from opwitness.fuzz.op import Op
from opwitness.fuzz.ops import NoRecordError, find_schema
from opwitness.fuzz.shrink.witness import Suspect, make_finding
from opwitness.model.case import Case
from opwitness.model.case_file import CaseFile, format_case_file, read_case_file
from opwitness.model.expectation import Expectation
from opwitness.model.finding import Finding
from opwitness.oracles.confirmation import examine_afresh
from opwitness.oracles.examiner import Examiner
from opwitness.system.files import write_atomically


@dataclass
class Corpus:
    cases: dict[Path, CaseFile] = field(default_factory=dict)
    without_record: dict[Path, str] = field(default_factory=dict)
    errors: dict[Path, str] = field(default_factory=dict)  # One bad file does not hide the rest.

    def require_readable(self) -> None:
        if self.errors:
            raise OpwitnessError("\n".join(self.errors.values()))


def case_paths(place: Path) -> list[Path]:
    """The file itself, or the case files in a corpus or a run's folder."""
    if not place.is_dir():
        return [place]
    # A case may be called run.json too, and must not hide its neighbours.
    if (run := place / "run.json").is_file() and b'"findings":' in run.read_bytes():
        return sorted(place.glob("findings/*/case.json"))
    return sorted(
        path
        for path in place.rglob("*")
        if path.suffix.lower() == ".json"
        and not any(part.startswith(".") for part in path.relative_to(place).parts)
    )


def read_cases(places: Iterable[Path]) -> Corpus:
    corpus = Corpus()
    for path in (path for place in places for path in case_paths(place)):
        try:
            corpus.cases[path] = read_case_file(path, find_schema)
        except NoRecordError as error:
            corpus.without_record[path] = f"{path}: {error}"
        except OpwitnessError as error:
            corpus.errors[path] = str(error)
    return corpus


def read_corpus(folder: Path) -> Corpus:
    if not folder.is_dir():
        raise OpwitnessError(f"{folder}: no such corpus folder")
    return read_cases([folder])


def identity(case: Case) -> object:
    """Equal for cases that are equal to the bit."""
    return case.op, case.plan, repr([tuple(args.values()) for args in case.calls])


def with_expectations(stored: CaseFile, more: Iterable[Expectation]) -> CaseFile:
    expect = list(stored.expect)
    for entry in more:
        bare = [old.without_remarks() for old in expect]
        if entry.without_remarks() not in bare:
            expect.append(entry)
        else:  # Whatever the newer one says replaces what the older did.
            at = bare.index(entry.without_remarks())
            said = {key: getattr(entry, key) for key in ("reason", "link", "expires")}
            expect[at] = replace(expect[at], **{key: v for key, v in said.items() if v})
    return replace(stored, expect=tuple(expect))


def add_case(
    corpus: Corpus, folder: Path, stored: CaseFile, *, replace_expectations: bool
) -> tuple[Path, bool]:
    """Store a case, or add its expectations to its twin. Returns the file, and if it changed."""
    key = identity(stored.case)
    path = next((at for at, old in corpus.cases.items() if identity(old.case) == key), None)
    if path is None:
        path = _free_path(folder, stored)
    else:
        twin = corpus.cases[path]
        stored = with_expectations(
            replace(twin, expect=()) if replace_expectations else twin, stored.expect
        )
        if stored.expect == twin.expect:
            return path, False
    write_atomically(path, format_case_file(stored))
    corpus.cases[path] = stored
    return path, True


def forget_defects(corpus: Corpus, path: Path, fixed: Sequence[Expectation]) -> None:
    """What the records said of them moves to the case's note."""
    stored = corpus.cases[path]
    remarks = [f"Fixed: {each}" for entry in fixed for each in (entry.reason, entry.link) if each]
    note = "\n".join(filter(None, (stored.note, *remarks)))
    kept = tuple(entry for entry in stored.expect if entry not in fixed)
    corpus.cases[path] = replace(stored, note=note, expect=kept)
    write_atomically(path, format_case_file(corpus.cases[path]))


def find_repeats(corpus: Corpus) -> dict[Path, Path]:
    """Each file whose case an earlier file holds too, with that file."""
    originals: dict[object, Path] = {}
    pairs = {at: originals.setdefault(identity(each.case), at) for at, each in corpus.cases.items()}
    return {path: original for path, original in pairs.items() if path != original}


def merge_repeat(corpus: Corpus, repeat: Path, original: Path, *, dry_run: bool = False) -> None:
    kept, gone = corpus.cases[original], corpus.cases.pop(repeat)
    note = "\n".join(dict.fromkeys(filter(None, (kept.note, gone.note))))
    merged = replace(with_expectations(kept, gone.expect), note=note)
    corpus.cases[original] = merged
    if dry_run:
        return
    if (merged.note, merged.expect) != (kept.note, kept.expect):
        write_atomically(original, format_case_file(merged))
    repeat.unlink()


def _free_path(folder: Path, stored: CaseFile) -> Path:
    _, packet, overload = stored.case.op.split(".")
    op = packet.lstrip("_") + ("" if overload == "default" else f"-{overload}")
    what = f"{stored.expect[0].path}-{stored.expect[0].kind}" if stored.expect else "passes"
    stem = re.sub(r"[^\w-]", "_", f"{op}--{what}")
    path, number = folder / f"{stem}.json", 1
    while path.exists():
        number += 1
        path = folder / f"{stem}-{number}.json"
    return path


class KnownDefects:
    """Tells whether the corpus holds a witness of a finding.

    A case that records no defect is a regression test: if it fails again, that is news.
    """

    def __init__(self, cases: Iterable[CaseFile] = ()) -> None:
        self._cases = [stored for stored in cases if stored.expect]
        self._findings: dict[tuple[int, str, str], Sequence[Finding]] = {}

    def mark(self, examiner: Examiner, op: Op, finding: Finding) -> Finding:
        symptom, environment = finding.signature.symptom, examiner.target.environment
        for at, stored in enumerate(self._cases):
            if stored.case.op != op.name:
                continue
            current = (e for e in stored.expect if not e.has_expired(datetime.date.today()))
            if any(e.matches(symptom) and e.applies(environment) for e in current):
                key = (at, symptom.path, symptom.kind)
                if key not in self._findings:
                    self._findings[key] = _replay(examiner, op, stored.case, *key[1:])
                if any(recorded.absorbs(finding) for recorded in self._findings[key]):
                    return replace(finding, known=True)
        return finding


def _replay(examiner: Examiner, op: Op, case: Case, path: str, kind: str) -> list[Finding]:
    problems = examine_afresh(examiner, op.semantics, case, path).problems
    suspects = [
        Suspect.of(op, case, problem, None)
        for problem in problems
        if (problem.symptom.path, problem.symptom.kind) == (path, kind)
    ]
    return [found for suspect in suspects if (found := make_finding(examiner, op, suspect))]
