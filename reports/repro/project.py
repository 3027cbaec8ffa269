"""Names the user's files without absolute paths, so that a repro works wherever they move."""

import os
import re
import shlex
import sysconfig
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

SUPPORT = "repro-support"  # The folder of a run that holds what its repros share.
PLACES = "project.txt"  # In it: where the project was, from the run's folder and then in full.
OVERRIDE = "OPWITNESS_PROJECT"
PYTHON_HEADERS = "PYTHON_HEADERS"

_PYTHONS = Path(sysconfig.get_path("include"))
_HEADERS = Path(str(resources.files("opwitness.kernels_c"))).resolve() / "include"
_TOP_FILES = ("opwitness.toml", "pyproject.toml", ".git")
_SYSTEM = re.compile(r"/(usr/include|(usr/)?(bin|lib|lib64)|usr/\w+-linux-gnu\w*)/")
_LEAST_SHARED_PARTS = 3  # Files that share only / or /home are not one project.
# A word of a command that holds a path: alone, after a flag, or as a C string in a define.
_WORD = re.compile(r'(|-[ILB]|-isystem|-iquote|-idirafter|-.*?[=,]"?)(/.*)', re.DOTALL)
_OCTAL = re.compile(rb"\\([0-3][0-7]{2})")
_PACKAGE = re.compile(r"(.*/(?:site|dist)-packages/([A-Za-z_]\w*))(?:/|$)", re.ASCII | re.DOTALL)


@dataclass(frozen=True)
class Word:
    """A word of a build command. `variable`, if set, names a folder that stands in its middle."""

    start: str
    variable: str = (
        ""  # PROJECT, SUPPORT, PYTHON_HEADERS, or an installed package's name in capitals.
    )
    end: str = ""
    package: str = ""

    @property
    def template(self) -> str:
        """The word for `string.Template`."""
        start, end = (each.replace("$", "$$") for each in (self.start, self.end))
        return f"{start}${{{self.variable}}}{end}" if self.variable else start

    @property
    def for_shell(self) -> str:
        if not self.variable:
            return shlex.quote(self.start)
        start, end = (re.sub(r'([\\"$`])', r"\\\1", each) for each in (self.start, self.end))
        return f'"{start}${self.variable}{end}"'


@dataclass(frozen=True)
class Project:
    """The folder that holds the user's files."""

    root: Path
    started_in: Path  # The run's current folder, from which it imported modules by name.

    @classmethod
    def holding(cls, words: Iterable[str], here: Path) -> "Project":
        """The project of the files that these paths, or words of commands, name."""
        files = [path for each in dict.fromkeys(words) if (path := _users_path(each))]
        near = list(_up_to_the_top(here))
        if own := [each for each in files if each.is_relative_to(near[-1])]:
            return cls(next(up for up in near if all(f.is_relative_to(up) for f in own)), here)
        if not (folders := [each if each.is_dir() else each.parent for each in files]):
            return cls(here, here)
        shared = Path(os.path.commonpath(folders))
        return cls(shared if len(shared.parts) >= _LEAST_SHARED_PARTS else folders[0], here)

    def word(self, text: str) -> Word:
        if not (parts := _split(text)):
            return Word(text)
        start, path, end = parts
        if path.is_relative_to(_HEADERS):
            variable, home, package = "SUPPORT", _HEADERS, ""
        elif path == _PYTHONS:
            variable, home, package = PYTHON_HEADERS, _PYTHONS, ""
        elif found := _PACKAGE.match(str(path)):
            variable, home, package = f"{found[2].upper()}_DIR", Path(found[1]), found[2]
        elif _users_path(text) and path.is_relative_to(self.root):
            variable, home, package = "PROJECT", self.root, ""
        else:
            return Word(text)
        rest = "".join(f"/{each}" for each in path.relative_to(home).parts)
        return Word(start, variable, (_escaped(rest) if end else rest) + end, package)

    def relative(self, path: str | Path) -> str | None:
        """The path from the project's folder, or `None` if it lies outside."""
        is_inside = Path(path).is_relative_to(self.root)
        return str(Path(path).relative_to(self.root)) if is_inside else None

    def file_of(self, module: str) -> Path | None:
        """The file or folder of a module that is the user's own, and not an installed one."""
        top = module.partition(".")[0]
        places = (self.started_in / name for name in (f"{top}.py", top))
        return next((each for each in places if each.exists()), None)

    def landmark(self, words: Iterable[str]) -> str | None:
        """One of the project's files among these, by which a repro knows its folder."""
        paths = [path for each in words if (path := _users_path(each)) and self.relative(path)]
        best = min(paths, key=lambda path: not path.is_file(), default=None)
        return self.relative(best) if best else None

    def places(self, run_folder: Path) -> str:
        """The text of `PLACES`."""
        return f"{os.path.relpath(self.root, run_folder.resolve())}\n{self.root}\n"


def headers() -> dict[str, str]:
    """The text of each header that a C repro, or the user's adapter, may include."""
    return {each.name: each.read_text() for each in sorted(_HEADERS.glob("*.h"))}


def _up_to_the_top(here: Path) -> Iterator[Path]:
    """The folder, and its parents up to the nearest that looks like a project's top, if any."""
    folders = [here, *here.parents[:-1]]
    tops = (at for at, up in enumerate(folders) if any(os.path.lexists(up / n) for n in _TOP_FILES))
    yield from folders[: next(tops, 0) + 1]


def _split(word: str) -> tuple[str, Path, str] | None:
    if not (found := _WORD.fullmatch(word)):
        return None
    start, path = found.groups()
    if not (start.endswith('"') and path.endswith('"')):
        return start, Path(path), ""
    unescaped = _OCTAL.sub(lambda code: bytes([int(code[1], 8)]), os.fsencode(path[:-1]))
    return start, Path(os.fsdecode(unescaped)), '"'


def _escaped(path: str) -> str:
    """The path as the inside of a C string."""
    text = os.fsencode(path).decode("latin-1")
    return re.sub(r"[^A-Za-z0-9/._-]", lambda found: f"\\{ord(found[0]):03o}", text)


def _users_path(word: str) -> Path | None:
    """The path in a word, unless it is the system's, an installed package's or our headers'."""
    if not (parts := _split(word)):
        return None
    path = parts[1]
    is_installed = _SYSTEM.match(f"{path}/") or _PACKAGE.match(str(path)) or path == _PYTHONS
    return None if is_installed or path.is_relative_to(_HEADERS) else path
