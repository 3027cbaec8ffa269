"""Removes absolute paths and the values of C defines from a report, so that it can be shared."""

import ast
import re
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from opwitness.model.run import Entry

_FOLDER, _VALUE = "PATH_TO", "..."
# A path starts a word or follows a flag. It may hold a space only if it is quoted or known.
_START = r"(?:(?<![\w.)\]}/*<~])|(?<=-[ILB])|(?<=file://)|(?<=-isystem))(?!/(?:dev|proc|sys)/|/usr/\w+-linux-gnu)"
_REST = r"""[^\s'"`,:;()<>\[\]]*"""
_BARE = rf"/[\w.@+~-]+/{_REST}"
_QUOTED = re.compile(rf"""(['"])[\w,=:-]*?{_START}(/[\w.](?:(?!\1).)*)\1""")
_FILE_NAME = re.compile(r"\.(c|cc|cpp|cxx|h|hh|hpp|py|json|a|o|so(\.\d+)*)\.?$")
_PYTHON_STEPS = re.compile(r"^COMPILE = (\[.*\])$", re.MULTILINE)
_SHELL_STEPS = re.compile(r"^ \* .* && .*\./repro$", re.MULTILINE)
# A shell's word, which may be made of quoted and bare parts, with any `-D` before it.
_SHELL_WORD = re.compile(r"""(?:-D )?(?:'[^']*'|"(?:\\.|[^"\\])*"|\S)+""")
# Where a repro or a case file retells the finding's detail, wrapped or escaped.
_RETELLING = re.compile(
    r'^(?:#| \*)\n(?:(?:#| \*) .*\n)*?(?=(?:#| \*) Seen with )|^  "note": .*,\n', re.MULTILINE
)
_DEFINE = re.compile(
    r"^((?:-Wp,)?-D|--define-macro=)(?!TORCH_EXTENSION_NAME=)([^=]+)=(.*)", re.DOTALL
)
# A shorter value, such as 4 or `float`, would be found where it does not come from the define.
_LEAST_VALUE_LENGTH = 6


class Redactor:
    """`repros` are the generated programs, whose build commands say what there is to hide."""

    def __init__(self, repros: Iterable[str] = (), places: Iterable[str] = ()) -> None:
        paths = {*places, str(Path.cwd())}
        values: set[str] = set()
        for repro in repros:
            paths.update(path for _, path in _QUOTED.findall(repro))
            for steps in _PYTHON_STEPS.findall(repro):
                values.update(_define_values(_python_commands(steps)))
        folders = {
            str(folder)
            for path in map(PurePosixPath, paths)
            for folder in (path, *path.parents)
            if path.is_absolute() and (" " in str(folder) or (folder == path and path.name))
        }
        known = [rf"{each}(?!\w){_REST}" for each in _longest_first(folders)]
        self._path = re.compile(f"{_START}(?:{'|'.join([*known, _BARE])})")
        hidden = _longest_first(each for each in values if len(each) >= _LEAST_VALUE_LENGTH)
        self._value = re.compile(rf"(?<!\w)(?:{'|'.join(hidden)})(?!\w)") if hidden else None

    def without_paths(self, text: str) -> str:
        return self._path.sub(_placeholder, text) if "/" in text else text

    def message(self, text: str) -> str:
        """Redact what a kernel or a sanitizer said, which may quote a define."""
        return self.without_paths(self._value.sub(_VALUE, text) if self._value else text)

    def entry(self, entry: Entry) -> Entry:
        worst = entry.worst and replace(entry.worst, detail=self.message(entry.worst.detail))
        return replace(
            entry, detail=self.message(entry.detail), log=self.message(entry.log), worst=worst
        )

    def file(self, text: str, detail: str = "") -> str:
        """Redact a repro or a case file of the finding that has this `detail`."""

        def in_python(found: re.Match[str]) -> str:
            return f"COMPILE = {list(map(_without_values, _python_commands(found[1])))!r}"

        def in_shell(found: re.Match[str]) -> str:
            return _SHELL_WORD.sub(_shell_word_without_value, found[0])

        text = _SHELL_STEPS.sub(in_shell, _PYTHON_STEPS.sub(in_python, text))
        if self.message(detail) != detail:
            text = _RETELLING.sub("", text, count=1)
        return self.without_paths(text)


def _longest_first(texts: Iterable[str]) -> list[str]:
    return [re.escape(each) for each in sorted(texts, key=len, reverse=True)]


def _placeholder(found: re.Match[str]) -> str:
    """Replace a path. A file's name stays, but a folder's may name a person or a project."""
    path = PurePosixPath(found[0])
    is_telling = path.name in ("include", "lib") or _FILE_NAME.search(path.name)
    return f"{_FOLDER}/{path.name}" if is_telling else _FOLDER


def _python_commands(literal: str) -> list[list[str]]:
    try:
        return [list(map(str, command)) for command in ast.literal_eval(literal)]
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return []


def _joined(command: Sequence[str]) -> list[str]:
    """The command, with each `-D NAME=1` joined into one word."""
    words: list[str] = []
    for word in command:
        words.append(words.pop() + word if words[-1:] == ["-D"] else word)
    return words


def _define_values(commands: Iterable[Sequence[str]]) -> Iterable[str]:
    defines = (_DEFINE.fullmatch(word) for command in commands for word in _joined(command))
    values = (found[3].strip("\"'") for found in defines if found)
    return (each for value in values for each in {value, value.replace("$$", "$")})


def _without_values(command: Sequence[str]) -> list[str]:
    return [_DEFINE.sub(rf"\1\2={_VALUE}", word) for word in _joined(command)]


def _shell_word_without_value(found: re.Match[str]) -> str:
    try:
        words = _joined(shlex.split(found[0]))
    except ValueError:
        return ""
    hidden = _without_values(words)
    # What is quoted back must not close the comment.
    return found[0] if hidden == words else shlex.join(hidden).replace("*/", "*''/")
