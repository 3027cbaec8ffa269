"""Edits a corpus without losing a case, a record or a remark, or changing a verdict unasked.

Twins are files that hold the same case, to the bit. Remarks are a record's reason and link.
"""

import contextlib
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from opwitness.errors import FieldError, OpwitnessError
from opwitness.fuzz.corpus.files import Summary, case_paths, list_cases, read_case_text, was_run_on
from opwitness.fuzz.ops.case_files import parse_case
from opwitness.model.case_file import rewrite_case_file
from opwitness.model.expectation import Expectation
from opwitness.model.target_names import as_stored_in, is_same_target, located
from opwitness.system.files import folder_lock, write_atomically


class MustPassError(OpwitnessError):
    """A record would excuse a regression case."""


@contextlib.contextmanager
def editing(folder: Path) -> Iterator["CorpusEditor"]:
    """Lock the folder, so that other commands that would change it wait until the block ends."""
    with folder_lock(folder):
        yield CorpusEditor(folder)


class CorpusEditor:
    def __init__(self, folder: Path) -> None:
        self._folder, self.listing = folder, list_cases([folder])
        self._twins: dict[str, list[Path]] = {}
        for path, summary in self.listing.cases.items():
            self._twins.setdefault(summary.digest, []).append(path)
        self._numbers: Counter[str] = Counter()

    def has(self, given: Summary) -> bool:
        return given.digest in self._twins

    def twins_beside(self, path: Path, summary: Summary) -> list[Path]:
        """The file that held this case or, if a prune has merged it meanwhile, its twins."""
        twins = [each for each in self._twins.get(summary.digest, ()) if each.parent == path.parent]
        return [path] if path in twins else twins

    def add(self, source: Path, given: Summary, *, may_excuse: bool) -> tuple[Path, bool]:
        """Store a case, or add its records to its twin. Returns the file, and if it changed."""
        given = self._renamed(source, given)
        twins = self._twins.get(given.digest, [])
        if not twins:
            return self._create(source, given), True
        path = min(twins, key=lambda each: len(self._unrecorded(each, given)))
        twin = self.listing.cases[path]
        for entry in () if may_excuse else self._unrecorded(path, given):
            if _must_pass(twin, path, entry.target):
                raise MustPassError(
                    f"{path} must pass on {entry.target}, and shows a {entry.path} {entry.kind} "
                    "defect; --excuse records that all the same"
                )
        return path, self.change(path, lambda old: _with_records(_joined(old, given), path, given))

    def add_regression(self, source: Path, given: Summary, target: str) -> tuple[Path, bool]:
        """Store a case, or change its twins, so that it must pass on the target."""
        given = self._renamed(source, replace(given, expect=()))
        if not (twins := self._twins.get(given.digest)):
            return self._create(source, given), True
        changed = False
        for path in twins:
            expect = self.listing.cases[path].expect
            own = [entry for entry in expect if is_same_target(entry.target, target, path)]
            changed |= self.change(path, lambda old: _without(_joined(old, given), own, "Was"))  # noqa: B023
        return twins[0], changed

    def forget(self, path: Path, fixed: Sequence[Expectation]) -> bool:
        return self.change(path, lambda old: _without(old, fixed, "Fixed"))

    def pin(
        self, path: Path, target: str, precise: Sequence[tuple[Expectation, list[Expectation]]]
    ) -> bool:
        """Note that the target has run the case, and put precise records in place of vague ones."""

        def pinned(old: Summary) -> Summary:
            targets = old.targets
            if not any(is_same_target(each, target, path) for each in targets):
                targets += (as_stored_in(self._folder, target),)
            expect: list[Expectation] = []
            for entry in old.expect:
                expect += next((new for vague, new in precise if vague == entry and new), [entry])
            return replace(old, targets=targets, expect=tuple(expect))

        return self.change(path, pinned)

    def change(self, path: Path, edit: Callable[[Summary], Summary]) -> bool:
        """Edit a file, and say if it changed. It is read again, since a link may have edited it."""
        text = read_case_text(path)
        old = Summary.of(parse_case(text))
        if (new := edit(old)) != old:
            write_atomically(path, _rewritten(path, text, new))
        self.listing.cases[path] = new
        return new != old

    def repeats(self, linked: Collection[Path]) -> Iterator[tuple[Path, Path]]:
        """Each file that adds nothing to a twin in its folder, paired with that twin.

        Twins in different folders both stay, since each folder may be gated by itself. So do twins
        with different records, which give different verdicts, and files in `linked`.
        """
        for twins in self._twins.values():
            originals: dict[object, Path] = {}
            for path in sorted(twins, key=lambda each: (each.is_symlink(), each not in linked)):
                summary = self.listing.cases[path]
                conditions = sorted(repr(_without_remarks(entry)) for entry in summary.expect)
                original = originals.setdefault((path.parent, *conditions), path)
                is_shared = original in linked or original.is_symlink()
                gains_targets = not {*summary.targets} <= {*self.listing.cases[original].targets}
                if not (path == original or path in linked or (is_shared and gains_targets)):
                    yield path, original

    def merge(self, repeat: Path, original: Path, *, dry_run: bool) -> None:
        """Raises `OpwitnessError`, and changes nothing, if one file cannot hold both notes."""
        gone = self.listing.cases[repeat]

        def merged(kept: Summary) -> Summary:
            return _with_remarks_of(gone, _joined(kept, gone))

        if dry_run:
            summary = self.listing.cases[original] = merged(self.listing.cases[original])
            _rewritten(original, read_case_text(original), summary)
        else:
            self.change(original, merged)
            repeat.unlink()
        del self.listing.cases[repeat]

    def _renamed(self, source: Path, given: Summary) -> Summary:
        """The summary, with each target's path made relative to this corpus."""

        def name(target: str) -> str:
            return as_stored_in(self._folder, located(target, source))

        expect = tuple(replace(entry, target=name(entry.target)) for entry in given.expect)
        return replace(given, expect=expect, targets=tuple(dict.fromkeys(map(name, given.targets))))

    def _unrecorded(self, path: Path, given: Summary) -> list[Expectation]:
        old = self.listing.cases[path].expect
        return [new for new in given.expect if not any(_is_same(e, new, path) for e in old)]

    def _create(self, source: Path, given: Summary) -> Path:
        path = self._free_path(given)
        write_atomically(path, _rewritten(source, read_case_text(source), given))
        self.listing.cases[path], self._twins[given.digest] = given, [path]
        return path

    def _free_path(self, summary: Summary) -> Path:
        _, packet, overload = summary.op.split(".")
        op = packet.lstrip("_") + ("" if overload == "default" else f"-{overload}")
        what = f"{summary.expect[0].path}-{summary.expect[0].kind}" if summary.expect else "passes"
        stem = re.sub(r"[^\w-]", "_", f"{op}--{what}")
        while True:
            self._numbers[stem] += 1
            number = self._numbers[stem]
            path = self._folder / (f"{stem}.json" if number == 1 else f"{stem}-{number}.json")
            if not (path.exists() or path.is_symlink()):
                return path


def linked_files(folder: Path, corpus: Path) -> set[Path]:
    """The folder's case files that lie elsewhere, or that a link in the corpus leads to."""

    def place(path: Path) -> Path:
        return path.parent.resolve() / path.name

    paths, ends = case_paths(folder), set()
    for link in (*paths, *(case_paths(corpus) if corpus.is_dir() else ())):
        while link.is_symlink() and (link := place(link.parent / link.readlink())) not in ends:
            ends.add(link)
    home = folder.resolve()
    return {p for p in paths if place(p) in ends or place(p) != home / p.relative_to(folder)}


def _rewritten(path: Path, text: str, summary: Summary) -> str:
    stored = parse_case(text)
    stored = replace(stored, note=summary.note, expect=summary.expect, targets=summary.targets)
    try:
        return rewrite_case_file(text, stored)
    except FieldError as error:
        raise OpwitnessError(f"{path}: the result could not be read back: {error}") from None


def _must_pass(summary: Summary, path: Path, target: str) -> bool:
    is_excused = any(is_same_target(entry.target, target, path) for entry in summary.expect)
    return not summary.expect or (was_run_on(summary, path, target) and not is_excused)


def _is_same(old: Expectation, new: Expectation, path: Path) -> bool:
    """Whether two records are of one defect. What either leaves unstated does not count."""
    return (
        (old.path, old.kind) == (new.path, new.kind)
        and is_same_target(old.target, located(new.target, path), path)
        and (new.versions, new.cpu) in (({}, ()), (old.versions, old.cpu))
        and (not old.arch or old.arch == new.arch)
        and not (old.shows and new.shows and old.shows.place != new.shows.place)
    )


def _without_remarks(entry: Expectation) -> Expectation:
    return replace(entry, reason="", link="")


def _joined(kept: Summary, other: Summary) -> Summary:
    is_noted = other.note in kept.note
    note = kept.note if is_noted else "\n".join(filter(None, (kept.note, other.note)))
    return replace(kept, note=note, targets=tuple(dict.fromkeys(kept.targets + other.targets)))


def _noting(summary: Summary, label: str, remarks: Iterable[str]) -> Summary:
    lines = [f"{label}: {each}" for each in remarks if each]
    return _joined(summary, replace(summary, note="\n".join(lines)))


def _with_records(summary: Summary, path: Path, given: Summary) -> Summary:
    """Add the given records. Each updates an older one of its defect, whose remarks are noted."""
    expect = list(summary.expect)
    for new in given.expect:
        at = next((at for at, old in enumerate(expect) if _is_same(old, new, path)), None)
        if at is None:
            expect.append(new)
            continue
        old = expect[at]
        trigger = new.trigger.joined(old.trigger) if new.trigger and old.trigger else new.trigger
        said = {key: getattr(new, key) for key in ("reason", "link", "expires", "shows")}
        expect[at] = replace(old, **{k: v for k, v in (said | {"trigger": trigger}).items() if v})
        gone = {old.reason, old.link} - {expect[at].reason, expect[at].link}
        summary = _noting(summary, "Was", sorted(gone))
    return replace(summary, expect=tuple(expect))


def _with_remarks_of(gone: Summary, kept: Summary) -> Summary:
    """Copy the remarks of `gone` into `kept`, a twin whose records are otherwise the same."""
    expect = list(kept.expect)
    for entry in gone.expect:
        at = [_without_remarks(each) for each in expect].index(_without_remarks(entry))
        old = expect[at]
        expect[at] = replace(old, reason=old.reason or entry.reason, link=old.link or entry.link)
        others = {entry.reason, entry.link} - {expect[at].reason, expect[at].link}
        kept = _noting(kept, "Also", sorted(others))
    return replace(kept, expect=tuple(expect))


def _without(summary: Summary, gone: Sequence[Expectation], label: str) -> Summary:
    """Drop records. Their remarks move to the note, and their targets stay in `targets`."""
    gone = [entry for entry in gone if entry in summary.expect]
    summary = _noting(summary, label, (each for e in gone for each in (e.reason, e.link)))
    targets = tuple(dict.fromkeys((*summary.targets, *(entry.target for entry in gone))))
    expect = tuple(entry for entry in summary.expect if entry not in gone)
    return replace(summary, expect=expect, targets=targets)
