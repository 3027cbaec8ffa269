"""Reading and writing files so that nothing is lost or misread."""

import contextlib
import fcntl
import hashlib
import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from opwitness.errors import OpwitnessError


def read_text(path: Path, *, max_bytes: int) -> str:
    """Read a file in whichever Unicode encoding an editor saved it."""
    try:
        with path.open("rb") as file:
            raw = file.read(max_bytes + 1)
    except OSError as error:
        raise OpwitnessError(f"{path}: {error.strerror}") from None
    if len(raw) > max_bytes:
        raise OpwitnessError(f"{path}: larger than the limit of {max_bytes >> 20} MiB")
    try:
        return raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise OpwitnessError(f"{path}: line {line} is not UTF-8; save the file as UTF-8") from None


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """Put `path` into the block's errors. That of a write to a full disk names no file."""
    try:
        yield
    except OSError as error:
        error.filename = str(path)
        raise


def write_atomically(path: Path, text: str) -> None:
    """Write a file so that readers see the old content or the new, even if we are killed."""
    if path.exists() and not path.is_file():  # Such as /dev/stdout, which must not be replaced.
        with naming(path):
            path.write_text(text, encoding="utf-8")
        return
    path = path.resolve() if path.is_symlink() else path
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with naming(path):
            partial.write_text(text, encoding="utf-8", errors="backslashreplace")
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def folder_lock(folder: Path) -> Iterator[None]:
    """Lock a folder, without creating a file. A lock on a parent or a subfolder blocks it too."""
    folder = folder.resolve()
    with contextlib.ExitStack() as stack:
        for each in (*reversed(folder.parents), folder):
            # Some folders cannot be read, and some network file systems cannot lock one.
            with contextlib.suppress(OSError):
                descriptor = os.open(each, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX if each == folder else fcntl.LOCK_SH)
                # Closing is not enough while a child that inherited the descriptor lives.
                stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
        yield


def cache_folder(name: str) -> Path:
    """A writable folder for things that can be rebuilt, outside any source tree."""
    chosen = os.environ.get("OPWITNESS_CACHE")
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "opwitness"
    spare = Path(tempfile.gettempdir()) / f"opwitness-{os.getuid()}"
    roots = [Path(chosen).absolute()] if chosen else [usual, spare]
    for root in roots:
        try:
            root.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Code is loaded from the cache, so it must not be a folder that another user planted.
            if root is spare and root.stat().st_uid != os.getuid():
                continue
            (root / name).mkdir(exist_ok=True)
        except OSError:
            continue
        if os.access(root / name, os.W_OK):
            return root / name
    raise OpwitnessError(f"cannot write to {roots[0]}; set OPWITNESS_CACHE to a writable folder")
