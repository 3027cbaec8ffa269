"""What earlier runs found, in an SQLite file that runs may share while they are at work."""

import contextlib
import datetime
import json
import sqlite3
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec

from opwitness.errors import OpwitnessError
from opwitness.model.problem import Symptom
from opwitness.model.run import Entry, Fixed, Night, Run

FORMAT = 1
_SECONDS_TO_WAIT_FOR_OTHERS = 60
_NIGHTS_IN_A_REPORT = 60
_TABLES = (
    """CREATE TABLE runs (
        token TEXT PRIMARY KEY, target TEXT NOT NULL, started TEXT NOT NULL,
        versions TEXT NOT NULL)""",
    """CREATE TABLE findings (
        target TEXT NOT NULL, id TEXT NOT NULL, symptom TEXT NOT NULL, trigger TEXT NOT NULL,
        case_file TEXT NOT NULL, state TEXT NOT NULL,
        changed_in TEXT NOT NULL REFERENCES runs, first_seen_in TEXT NOT NULL REFERENCES runs,
        last_seen_in TEXT NOT NULL REFERENCES runs, PRIMARY KEY (target, id))""",
    "CREATE TABLE counts (token TEXT PRIMARY KEY REFERENCES runs, open INT, new INT, fixed INT)",
)
# Only hints, which an earlier version ignores, so the format is the same with and without them.
_GENOMES = """CREATE TABLE IF NOT EXISTS genomes (
    target TEXT NOT NULL, op TEXT NOT NULL, genomes TEXT NOT NULL, PRIMARY KEY (target, op))"""


class Record(msgspec.Struct, frozen=True):
    target: str
    id: str
    symptom: Symptom
    trigger: str
    state: str  # new, known, fixed or regressed
    first_seen: str
    first_versions: dict[str, str]
    last_seen: str
    last_versions: dict[str, str]


def now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")


class History:
    def __init__(self, path: Path) -> None:
        self._path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        with self._transaction() as database:
            (found,) = database.execute("PRAGMA user_version").fetchone()
            if found > FORMAT:
                raise OpwitnessError(f"{path}: format {found} needs a newer opwitness")
            if not found and database.execute("SELECT 1 FROM sqlite_master").fetchone():
                raise OpwitnessError(f"{path} is another program's database")
            for statement in () if found else (*_TABLES, f"PRAGMA user_version = {FORMAT}"):
                database.execute(statement)
            database.execute(_GENOMES)

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        """With a connection of its own, since one must not be open when this process forks."""
        try:
            database = sqlite3.connect(
                self._path, _SECONDS_TO_WAIT_FOR_OTHERS, isolation_level=None
            )
            with contextlib.closing(database), database:
                database.execute("BEGIN IMMEDIATE")
                yield database
        except sqlite3.Error as error:
            raise OpwitnessError(f"{self._path}: {error}") from None

    def begin(self, run: Run) -> None:
        row = (run.token, run.target, run.started, json.dumps(run.versions))
        with self._transaction() as database:
            database.execute("INSERT OR IGNORE INTO runs VALUES (?, ?, ?, ?)", row)

    def witnesses(self, run: Run) -> list[tuple[str, Symptom, str]]:
        """The id, symptom and case file of each finding on its target that the run lacks."""
        query = """SELECT id, symptom, case_file FROM findings
            WHERE target = ? AND last_seen_in != ? ORDER BY id"""
        with self._transaction() as database:
            rows = database.execute(query, (run.target, run.token)).fetchall()
        return [
            (key, msgspec.json.decode(symptom, type=Symptom), text) for key, symptom, text in rows
        ]

    def genomes(self, run: Run) -> dict[str, str]:
        """By op: the draws that reached something new in earlier runs on its target."""
        with self._transaction() as database:
            query = "SELECT op, genomes FROM genomes WHERE target = ?"
            return dict(database.execute(query, (run.target,)))

    def keep_genomes(self, run: Run, genomes: Mapping[str, str]) -> None:
        rows = [(run.target, op, text) for op, text in genomes.items() if text]
        with self._transaction() as database:
            database.executemany("INSERT OR REPLACE INTO genomes VALUES (?, ?, ?)", rows)

    def record(self, run: Run, entry: Entry, case_file: str, replaces: tuple[str, ...]) -> None:
        """Note that the run has found this, and tell the entry its state."""
        symptom = msgspec.json.encode(entry.signature.symptom).decode()
        with self._transaction() as database:
            for old in replaces:  # It is the same defect, and so keeps the older date.
                key = (run.target, old)
                database.execute(
                    "UPDATE OR IGNORE findings SET id = ? WHERE target = ? AND id = ?",
                    (entry.id, *key),
                )
                database.execute("DELETE FROM findings WHERE target = ? AND id = ?", key)
            database.execute(
                "INSERT INTO findings VALUES (?, ?, ?, ?, ?, 'new', ?, ?, ?) "
                "ON CONFLICT DO UPDATE SET symptom = excluded.symptom, "
                "trigger = excluded.trigger, case_file = excluded.case_file",
                (run.target, entry.id, symptom, entry.trigger, case_file, *[run.token] * 3),
            )
            self._see(database, run, entry.id)
            query = """SELECT state, started FROM findings JOIN runs ON token = first_seen_in
                WHERE findings.target = ? AND id = ?"""
            entry.history, entry.first_seen = database.execute(
                query, (run.target, entry.id)
            ).fetchone()

    def revisited(self, run: Run, key: str, *, still_fails: bool) -> None:
        with self._transaction() as database:
            if still_fails:
                self._see(database, run, key)
            else:
                database.execute(
                    "UPDATE findings SET state = 'fixed', changed_in = :run "
                    "WHERE target = :target AND id = :id "
                    "AND state != 'fixed' AND last_seen_in != :run",
                    {"run": run.token, "target": run.target, "id": key},
                )

    @staticmethod
    def _see(database: sqlite3.Connection, run: Run, key: str) -> None:
        # A defect whose old witness passes, but which this very run finds again, was never fixed.
        database.execute(
            """UPDATE findings SET last_seen_in = :run, changed_in = :run, state = CASE
                WHEN state = 'fixed' AND changed_in != :run THEN 'regressed'
                WHEN state != 'fixed' AND changed_in = :run THEN state
                WHEN first_seen_in = :run THEN 'new'
                ELSE 'known' END
            WHERE target = :target AND id = :id""",
            {"run": run.token, "target": run.target, "id": key},
        )

    def finish(self, run: Run) -> None:
        """Tell the run what it found fixed, and how the counts have gone over the nights."""
        mine = {"run": run.token, "target": run.target, "most": _NIGHTS_IN_A_REPORT}
        with self._transaction() as database:
            database.execute(
                """INSERT OR REPLACE INTO counts SELECT :run, total(state != 'fixed'),
                    total(state IN ('new', 'regressed') AND changed_in = :run),
                    total(state = 'fixed' AND changed_in = :run)
                FROM findings WHERE target = :target""",
                mine,
            )
            fixed = database.execute(
                "SELECT id, symptom, trigger FROM findings "
                "WHERE state = 'fixed' AND changed_in = :run ORDER BY id",
                mine,
            ).fetchall()
            nights = database.execute(
                "SELECT started, open, new, fixed FROM counts JOIN runs USING (token) "
                "WHERE target = :target ORDER BY runs.rowid DESC LIMIT :most",
                mine,
            ).fetchall()
        symptoms = (msgspec.json.decode(row[1], type=Symptom) for row in fixed)
        run.fixed = [
            Fixed(row[0], s.op, s.path, s.kind, row[2])
            for row, s in zip(fixed, symptoms, strict=True)
        ]
        run.nights = [Night(*row) for row in reversed(nights)]

    def records(self) -> list[Record]:
        with self._transaction() as database:
            rows = database.execute(
                """SELECT f.target, id, symptom, trigger, state,
                    first.started, first.versions, last.started, last.versions
                FROM findings AS f JOIN runs AS first ON first.token = first_seen_in
                    JOIN runs AS last ON last.token = last_seen_in
                ORDER BY f.target, first.rowid, id"""
            ).fetchall()
        parsed = (
            [json.loads(v) if at in (2, 6, 8) else v for at, v in enumerate(row)] for row in rows
        )
        return [
            msgspec.convert(dict(zip(Record.__struct_fields__, row, strict=True)), Record)
            for row in parsed
        ]
