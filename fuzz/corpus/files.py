"""Reads a corpus: a folder of case files, some of which record the defects that they show."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from opwitness.errors import OpwitnessError
from opwitness.fuzz.ops.case_files import read_case
from opwitness.fuzz.ops.registry import NoRecordError
from opwitness.model.case import content_digest
from opwitness.model.case_file import CaseFile
from opwitness.model.expectation import Expectation
from opwitness.model.limits import MAX_FILE_BYTES
from opwitness.model.target_names import is_same_target
from opwitness.system.files import read_text

T = TypeVar("T")


class Summary(msgspec.Struct, frozen=True):
    """A case file without its tensors, so that a corpus of any size fits in memory."""

    op: str
    digest: str  # Equal for cases that are equal to the bit.
    note: str
    expect: tuple[Expectation, ...]
    targets: tuple[str, ...]

    @classmethod
    def of(cls, stored: CaseFile) -> "Summary":
        case = stored.case
        return cls(case.op, content_digest(case), stored.note, stored.expect, stored.targets)


@dataclass
class Corpus(Generic[T]):
    cases: dict[Path, T] = field(default_factory=dict)
    without_record: dict[Path, str] = field(default_factory=dict)
    errors: dict[Path, str] = field(default_factory=dict)  # One bad file does not hide the rest.

    def require_readable(self) -> None:
        if self.errors:
            raise OpwitnessError(*self.errors.values())


Listing = Corpus[Summary]


def was_run_on(stored: CaseFile | Summary, path: Path, target: str) -> bool:
    names = (*stored.targets, *(entry.target for entry in stored.expect))
    return any(is_same_target(name, target, path) for name in names)


def is_run_folder(folder: Path) -> bool:
    """Whether a run wrote the folder. The content decides, since a case may be named run.json."""
    return (run := folder / "run.json").is_file() and b'"findings":' in run.read_bytes()


def case_paths(place: Path) -> list[Path]:
    """The file itself, or the case files in a corpus or a run's folder."""
    if not place.is_dir():
        return [place]
    if is_run_folder(place):
        return sorted(place.glob("findings/*/case.json"))
    return sorted(_files_under(place, frozenset()))


def _files_under(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    """The case files, following links. A broken link is listed, so that reading it is an error."""
    if (real := folder.resolve()) in above:
        return
    for path in folder.iterdir():
        if path.name.startswith("."):
            continue
        if path.is_dir():
            yield from _files_under(path, above | {real})
        elif path.suffix.lower() == ".json" or (path.is_symlink() and not path.exists()):
            yield path


def read_case_text(path: Path) -> str:
    return read_text(path, max_bytes=MAX_FILE_BYTES)


def _read(places: Iterable[Path], keep: Callable[[CaseFile], T]) -> Corpus[T]:
    corpus = Corpus[T]()
    for path in (path for place in places for path in case_paths(place)):
        try:
            corpus.cases[path] = keep(read_case(path))
        except NoRecordError as error:
            corpus.without_record[path] = f"{path}: {error}"
        except OpwitnessError as error:
            corpus.errors[path] = str(error)
    return corpus


def read_cases(places: Iterable[Path]) -> Corpus[CaseFile]:
    return _read(places, lambda stored: stored)


def list_cases(places: Iterable[Path]) -> Listing:
    return _read(places, Summary.of)


def read_corpus(folder: Path) -> Corpus[CaseFile]:
    return read_cases([existing(folder)])


def list_corpus(folder: Path) -> Listing:
    return list_cases([existing(folder)])


def existing(folder: Path) -> Path:
    if not folder.is_dir():
        raise OpwitnessError(f"{folder}: no such corpus folder")
    return folder
