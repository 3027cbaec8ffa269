"""What earlier runs found, in an SQLite file that runs may share while they are at work."""

import contextlib
import datetime
import json
import random
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import msgspec

from opwitness.errors import OpwitnessError
from opwitness.model.events import WitnessState
from opwitness.model.finding import Description, Remembered
from opwitness.model.priority import Level, is_at_least
from opwitness.model.problem import Symptom
from opwitness.model.run import Entry, Fixed, Night, Run, StillOpen
from opwitness.reports.store import history_schema
from opwitness.reports.words import NOW_UNSUPPORTED

_SECONDS_TO_WAIT_FOR_OTHERS = 10
_NIGHTS_IN_A_REPORT = 60
_ROWS_OF_TARGET = "FROM findings WHERE target = :target"
_IS_OPEN = "state NOT IN ('fixed', 'allowed')"


class Record(msgspec.Struct, frozen=True):
    target: str
    id: str
    symptom: Symptom
    trigger: str
    state: str  # new, known, regressed, unsupported, fixed or allowed
    first_seen: str
    first_versions: dict[str, str]
    last_seen: str
    last_versions: dict[str, str]


def now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")


@contextlib.contextmanager
def _transaction(path: Path, *, writes: bool = True) -> Iterator[sqlite3.Connection]:
    """A transaction on a connection of its own, since none may be open when this process forks."""
    history_schema.require_recent_sqlite()
    try:
        database = sqlite3.connect(path, _SECONDS_TO_WAIT_FOR_OTHERS, isolation_level=None)
        with contextlib.closing(database), database:
            database.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            yield database
    except sqlite3.Error as error:
        raise OpwitnessError(f"{path}: {error}") from None


def read_records(path: Path) -> list[Record]:
    """Every finding in a history of any format, which is left as it is."""
    query = """SELECT f.target, id, symptom, trigger, state,
            first.started, first.versions, last.started, last.versions
        FROM findings AS f JOIN runs AS first ON first.token = first_seen_in
            JOIN runs AS last ON last.token = last_seen_in
        ORDER BY f.target, first.rowid, id"""
    with _transaction(path, writes=False) as database:
        if not history_schema.format_of(database, path):
            return []
        rows = database.execute(query).fetchall()
    return [
        Record(
            target,
            key,
            _symptom(symptom),
            trigger,
            state,
            first,
            json.loads(old),
            last,
            json.loads(new),
        )
        for target, key, symptom, trigger, state, first, old, last, new in rows
    ]


class History:
    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        path.parent.mkdir(parents=True, exist_ok=True)
        with _transaction(path) as database:
            history_schema.bring_up_to_date(database, path)

    def begin(self, run: Run) -> None:
        row = (run.token, run.subject, run.started, json.dumps(run.versions))
        with _transaction(self._path) as database:
            database.execute("INSERT OR IGNORE INTO runs VALUES (?, ?, ?, ?)", row)

    def witnesses(self, run: Run) -> list[Remembered]:
        """The stored witnesses for the run's target and ops, less those that it has seen already.

        Each seed orders them differently, so short runs come to all of them in time.
        """
        query = f"""SELECT id, symptom, case_file, {_IS_OPEN}, blocking, description
            {_ROWS_OF_TARGET} AND last_seen_in != :run ORDER BY id"""
        with _transaction(self._path, writes=False) as database:
            rows = database.execute(query, _about(run)).fetchall()
        found = []
        for key, stored, text, is_open, blocks, more in rows:
            symptom = _symptom(stored)
            description = msgspec.json.decode(more, type=Description) if more else None
            found.append(Remembered(key, symptom, text, bool(is_open), bool(blocks), description))
        random.Random(run.seed).shuffle(found)
        return [each for each in found if each.symptom.op in run.ops]

    def saved_choices(self, run: Run) -> dict[str, str]:
        """For each op, the choices that reached something new in earlier runs on this target."""
        with _transaction(self._path, writes=False) as database:
            query = "SELECT op, genomes FROM genomes WHERE target = ?"
            return dict(database.execute(query, (run.subject,)))

    def keep_choices(self, run: Run, saved_choices: Mapping[str, str]) -> None:
        rows = [(run.subject, op, text) for op, text in saved_choices.items() if text]
        with _transaction(self._path) as database:
            database.executemany("INSERT OR REPLACE INTO genomes VALUES (?, ?, ?)", rows)

    def record(
        self,
        run: Run,
        entry: Entry,
        case_file: str,
        former_ids: Sequence[str] = (),
        description: Description | None = None,
    ) -> None:
        """Note that the run has found this, and tell the entry its state."""
        row = _about(run) | {
            "id": entry.id,
            "symptom": msgspec.json.encode(entry.signature.symptom).decode(),
            "trigger": entry.trigger,
            "case_file": case_file,
            "blocking": entry.blocks_at("low"),
            "description": description and msgspec.json.encode(description).decode(),
        }
        with _transaction(self._path) as database:
            _join(database, run, entry.id, former_ids)
            database.execute(
                """INSERT INTO findings VALUES (:target, :id, :symptom, :trigger, :case_file, 'new',
                    :run, :run, :run, :blocking, :description)
                ON CONFLICT (target, id) DO UPDATE SET symptom = :symptom, trigger = :trigger,
                    case_file = :case_file, blocking = :blocking, description = :description""",
                row,
            )
            _see(database, run, entry.id)
            query = """SELECT state, started FROM findings JOIN runs ON token = first_seen_in
                WHERE findings.target = :target AND id = :id"""
            entry.history, entry.first_seen = database.execute(query, row).fetchone()

    def revisited(self, run: Run, key: str, state: WitnessState) -> None:
        with _transaction(self._path) as database:
            if state == "fails":
                _see(database, run, key)
                return
            database.execute(
                f"""UPDATE findings SET state = :state, changed_in = :run
                WHERE target = :target AND id = :id AND last_seen_in != :run
                    AND ({_IS_OPEN} OR (state = 'allowed' AND :state = 'fixed'))""",
                _about(run) | {"id": key, "state": "fixed" if state == "passes" else state},
            )

    def finish(self, run: Run) -> None:
        """Tell the run what it closed, what else is open, and the counts over the nights."""
        mine = _about(run) | {"most": _NIGHTS_IN_A_REPORT}
        with _transaction(self._path) as database:
            database.execute(
                f"""INSERT OR REPLACE INTO counts SELECT :run, total({_IS_OPEN}),
                    total(state IN ('new', 'regressed') AND changed_in = :run),
                    total(state = 'fixed' AND changed_in = :run) {_ROWS_OF_TARGET}""",
                mine,
            )
            rows = database.execute(
                f"""SELECT id, symptom, trigger, state, changed_in = :run, blocking, description
                {_ROWS_OF_TARGET} ORDER BY id""",
                mine,
            ).fetchall()
            nights = database.execute(
                "SELECT started, open, new, fixed FROM counts JOIN runs USING (token) "
                "WHERE target = :target ORDER BY runs.rowid DESC LIMIT :most",
                mine,
            ).fetchall()
        run.nights = [Night(*row) for row in reversed(nights)]
        run.fixed, run.allowed, run.still_open = [], [], []
        closed = {"fixed": run.fixed, "allowed": run.allowed}
        reported = {entry.id for entry in run.findings}
        for key, symptom, trigger, state, has_changed, has_blocked, more in rows:
            op, path, kind = _symptom(symptom).key
            if state in closed and has_changed:
                closed[state].append(Fixed(key, op, path, kind, trigger))
            elif state not in closed and key not in reported:
                reason, blocks = _why_open(state, op in run.ops)
                is_blocking = blocks and bool(has_blocked) and _matters(more, run.fail_on)
                run.still_open.append(StillOpen(key, op, path, kind, trigger, reason, is_blocking))


def _matters(description: str | None, fail_on: Level) -> bool:
    """Whether a stored defect has this priority or more. One with none may have any."""
    priority = msgspec.json.decode(description, type=Description).priority if description else None
    return priority is None or is_at_least(priority.level, fail_on)


def _why_open(state: str, was_fuzzed: bool) -> tuple[str, bool]:
    """Why a finding is still open, and whether it still blocks if it did before."""
    if state == "unsupported":
        return NOW_UNSUPPORTED, False
    if not was_fuzzed:
        return "its op was not fuzzed", False
    return "its witness was not replayed", True


def _about(run: Run, **others: object) -> dict[str, object]:
    """The named parameters of a query."""
    return {"run": run.token, "target": run.subject, **others}


def _symptom(text: str) -> Symptom:
    return msgspec.json.decode(text, type=Symptom)


def _join(database: sqlite3.Connection, run: Run, key: str, former_ids: Sequence[str]) -> None:
    """Rows that turn out to be one defect become one, with the id `key` and the oldest date."""
    ids = list(dict.fromkeys((key, *former_ids)))
    rows = database.execute(
        f"""SELECT id FROM findings JOIN runs ON token = first_seen_in
        WHERE findings.target = ? AND id IN ({", ".join("?" * len(ids))})
        ORDER BY runs.rowid""",
        (run.subject, *ids),
    ).fetchall()
    delete = "DELETE FROM findings WHERE target = ? AND id = ?"
    database.executemany(delete, [(run.subject, later) for (later,) in rows[1:]])
    rename = "UPDATE findings SET id = ? WHERE target = ? AND id = ?"
    database.executemany(rename, [(key, run.subject, oldest) for (oldest,) in rows[:1]])


def _see(database: sqlite3.Connection, run: Run, key: str) -> None:
    # A defect whose old witness passes, but which this very run finds again, was never fixed.
    database.execute(
        f"""UPDATE findings SET last_seen_in = :run, changed_in = :run, state = CASE
            WHEN NOT {_IS_OPEN} AND changed_in != :run THEN 'regressed'
            WHEN state IN ('new', 'regressed') AND changed_in = :run THEN state
            WHEN first_seen_in = :run THEN 'new'
            ELSE 'known' END
        WHERE target = :target AND id = :id""",
        _about(run) | {"id": key},
    )
