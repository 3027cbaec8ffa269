"""Notes each module that a user's code imports, also from inside a kernel's call."""

import json
import sys
from collections.abc import Iterable, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import FrameType, ModuleType

from opwitness.oracles.triton import activation
from opwitness.system.files import digest_of, naming

# A cluster compares these packages by version, and not file by file.
_FRAMEWORK = frozenset({"opwitness", "torch", "numpy", *sys.stdlib_module_names})


def digest_or_none(file: Path | None) -> str | None:
    return digest_of(file) if file and file.is_file() else None


def is_framework(module: str) -> bool:
    return module.partition(".")[0] in _FRAMEWORK


def find_spec(name: str, path: Sequence[str] | None) -> ModuleSpec | None:
    """Find a module as an import would, but without running anything."""
    finders = (each for each in sys.meta_path if not isinstance(each, ImportLog))
    return next(filter(None, (finder.find_spec(name, path) for finder in finders)), None)


def file_in(spec: ModuleSpec | None) -> Path | None:
    return Path(spec.origin) if spec and spec.has_location and spec.origin else None


def _is_importing(frame: FrameType) -> bool:
    """Whether it is Python's import machinery, or our hook around that."""
    file = frame.f_code.co_filename
    return "importlib" in file or file == activation.__file__


class ImportLog:
    """An import hook that only logs. It writes to a file, since kernels run in other processes.

    The user's code is `packages`, the files under `folder`, and whatever those import.
    """

    def __init__(self, file: Path, folder: Path, packages: Iterable[str]) -> None:
        self._file, self._folder, self._packages = file, folder, set(packages)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> None:
        package = name.partition(".")[0]
        if is_framework(name) or not (package in self._packages or self._is_asked_by_user()):
            return
        self._packages.add(package)
        with naming(self._file), self._file.open("a") as log:
            log.write(json.dumps([name, digest_or_none(file_in(find_spec(name, path)))]) + "\n")

    def _is_asked_by_user(self) -> bool:
        frame: FrameType | None = sys._getframe(2)
        while frame and _is_importing(frame):
            frame = frame.f_back
        if frame is None:
            return False
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        is_theirs = package in self._packages and not is_framework(package)
        return is_theirs or Path(frame.f_code.co_filename).is_relative_to(self._folder)

    def take(self) -> dict[str, str | None]:
        """The digest of each module asked for since the last take; `None` if it has no file."""
        if not self._file.exists():
            return {}
        lines = self._file.read_text().splitlines()
        self._file.unlink()
        return dict(map(json.loads, lines))
