"""The tables of a history, and how those of an earlier format become today's."""

import json
import sqlite3
from pathlib import Path

from opwitness.errors import OpwitnessError

# The statements that lead from each format to the next, starting from an empty file.
_MIGRATIONS = (
    (
        """CREATE TABLE runs (
            token TEXT PRIMARY KEY, target TEXT NOT NULL, started TEXT NOT NULL,
            versions TEXT NOT NULL)""",
        """CREATE TABLE findings (
            target TEXT NOT NULL, id TEXT NOT NULL, symptom TEXT NOT NULL, trigger TEXT NOT NULL,
            case_file TEXT NOT NULL, state TEXT NOT NULL,
            changed_in TEXT NOT NULL REFERENCES runs, first_seen_in TEXT NOT NULL REFERENCES runs,
            last_seen_in TEXT NOT NULL REFERENCES runs, PRIMARY KEY (target, id))""",
        """CREATE TABLE counts (
            token TEXT PRIMARY KEY REFERENCES runs, open INT, new INT, fixed INT)""",
    ),
    # A row with no description gets one, and its present id, when a run replays its witness.
    (
        """CREATE TABLE IF NOT EXISTS genomes (
            target TEXT NOT NULL, op TEXT NOT NULL, genomes TEXT NOT NULL,
            PRIMARY KEY (target, op))""",
        "ALTER TABLE findings ADD COLUMN blocking INT NOT NULL DEFAULT 0",
        "UPDATE findings SET blocking = path_of(symptom) = 'kernel'",
        "ALTER TABLE findings ADD COLUMN description TEXT",
    ),
)
OLDEST_SQLITE = (3, 24)  # The first with ON CONFLICT ... DO UPDATE.
FORMAT = len(_MIGRATIONS)
_COLUMNS = {"runs": "token", "findings": "first_seen_in", "counts": "fixed"}


def require_recent_sqlite() -> str:
    """The version of the SQLite that Python uses, unless it is too old."""
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        oldest = ".".join(map(str, OLDEST_SQLITE))
        raise OpwitnessError(
            f"history needs SQLite {oldest} or later, and this Python has {sqlite3.sqlite_version}"
        )
    return sqlite3.sqlite_version


def format_of(database: sqlite3.Connection, path: Path) -> int:
    """0 for an empty file. Other programs number their formats too, so the tables must be ours."""
    (found,) = database.execute("PRAGMA user_version").fetchone()
    if not found and not database.execute("SELECT 1 FROM sqlite_master").fetchone():
        return 0
    query = "SELECT 1 FROM pragma_table_info(?) WHERE name = ?"
    if found < 1 or not all(database.execute(query, each).fetchone() for each in _COLUMNS.items()):
        raise OpwitnessError(f"{path} is another program's database")
    if found > FORMAT:
        raise OpwitnessError(f"{path}: format {found} needs a newer opwitness")
    return int(found)


def bring_up_to_date(database: sqlite3.Connection, path: Path) -> None:
    found = format_of(database, path)
    # SQLite's own JSON functions may be left out of a build before 3.38.
    database.create_function("path_of", 1, lambda symptom: json.loads(symptom)["path"])
    for reached, statements in enumerate(_MIGRATIONS[found:], found + 1):
        for statement in (*statements, f"PRAGMA user_version = {reached}"):
            database.execute(statement)
