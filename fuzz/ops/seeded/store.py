"""The cache of seed calls, which is made once for each build of torch."""

import contextlib
import hashlib
import pickle
import sqlite3
import subprocess
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch

from opwitness import __version__
from opwitness.errors import OpwitnessError
from opwitness.kernels_c.build_cache import partial_file
from opwitness.model.case import Args
from opwitness.system.files import cache_folder, folder_lock

_HARVEST = f"{__package__}.harvest"


class Seeds(NamedTuple):
    source: str  # Where the calls come from, in words.
    calls: Sequence[Args]


@cache
def sources() -> dict[str, str]:
    """The ops that have seed calls, each with where those come from."""
    return dict(_query("SELECT op, source FROM seeds"))


def calls_of(op: str) -> Sequence[Args]:
    rows = _query("SELECT calls FROM seeds WHERE op = ?", op)
    return pickle.loads(rows[0][0]) if rows else ()


def write(file: Path, seeds: Mapping[str, Seeds]) -> None:
    rows = [(op, each.source, pickle.dumps(each.calls)) for op, each in seeds.items()]
    with contextlib.closing(sqlite3.connect(file)) as database, database:
        database.execute("CREATE TABLE seeds (op TEXT PRIMARY KEY, source TEXT, calls BLOB)")
        database.executemany("INSERT INTO seeds VALUES (?, ?, ?)", rows)


def _query(statement: str, *values: str) -> list[tuple]:  # type: ignore[type-arg]
    file = _file()
    try:
        # A connection must not cross a fork, so each query has its own.
        with contextlib.closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True)) as database:
            return database.execute(statement, values).fetchall()
    except sqlite3.DatabaseError as error:
        raise OpwitnessError(f"{file}: {error}; delete it, and it will be made again") from None


@cache
def _file() -> Path:
    home = Path(__file__).parent
    code = [each.read_bytes() for each in (home / "catalog.py", *sorted(home.glob("harvest/*.py")))]
    key = hashlib.sha256(repr((__version__, torch.version.git_version, code)).encode()).hexdigest()
    file = cache_folder("seeds") / f"torch-{torch.__version__}-{key[:16]}.sqlite"
    if not file.exists():
        with folder_lock(file.parent):
            if not file.exists():  # Another process may have made it while this one waited.
                _harvest(file)
    return file


def _harvest(file: Path) -> None:
    print(f"Collecting seed calls from torch {torch.__version__}, once.", file=sys.stderr)
    with partial_file(file.parent) as partial:
        command = [sys.executable, "-m", _HARVEST, str(partial)]
        done = subprocess.run(command, capture_output=True, text=True, check=False, cwd=file.parent)
        if done.returncode:
            said = done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}"
            raise OpwitnessError(f"cannot collect seed calls from torch's OpInfo samples: {said}")
        partial.replace(file)
