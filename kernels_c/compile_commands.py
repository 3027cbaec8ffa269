"""Reads each source's flags from the `compile_commands.json` of the user's own build."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import msgspec

from opwitness.errors import OpwitnessError
from opwitness.system.files import read_text

NAME = "compile_commands.json"

_MAX_BYTES = 256 << 20
_DEEPEST_RESPONSE_FILE = 8
_WITH_A_FOLDER = ("-isystem", "-iquote", "-idirafter", "-I")
_WITH_A_FILE = ("-include", "-imacros")
_WITH_A_NAME = ("-D", "-U")
_DROPPED_WITH_A_WORD = ("-o", "-x", "-MF", "-MT", "-MQ", "-Xclang", "-mllvm", "-include-pch")
# What changes the code. Warnings, outputs, debug formats and instrumentation are ours to choose.
_KEPT = re.compile(r"-std=|-O|-m|-f|-pthread$|-ansi$|-nostdinc")
_OURS_TO_CHOOSE = re.compile(
    r"-f(no-)?(sanitize|lto|fat-lto|profile|coverage|test-coverage|plugin|pass-plugin|PIE|pie|pch"
    r"|modules?-|deps-|(color-)?diagnostics|(debug|file|macro)-prefix-map|syntax-only|dump|use-ld"
    r"|(asynchronous-)?unwind-tables)"
)
_LAUNCHERS = ("ccache", "sccache", "distcc", "icecc")


class _Entry(msgspec.Struct):
    directory: str
    file: str
    arguments: list[str] | None = None
    command: str = ""


class CompileCommands:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            entries = msgspec.json.decode(read_text(path, max_bytes=_MAX_BYTES), type=list[_Entry])
        except (msgspec.DecodeError, RecursionError) as error:
            raise OpwitnessError(f"{path} is not a compilation database: {error}") from None
        self._entries: dict[Path, _Entry] = {}
        for entry in entries:  # Of a file's several commands, the first counts.
            entry.directory = str(path.parent / entry.directory)
            self._entries.setdefault(Path(entry.directory, entry.file).resolve(), entry)
        if not self._entries:
            raise OpwitnessError(f"{path} lists no source")

    def lists(self, source: Path) -> bool:
        return source in self._entries

    def model_for(self, source: Path, others: Iterable[Path]) -> Path:
        """The listed source whose command stands for this one's.

        An adapter is in no build. It needs the includes and defines of the kernels beside it.
        """
        if self.lists(source):
            return source
        listed = [each for each in others if self.lists(each)] or self._entries
        return max(listed, key=lambda each: len(Path(os.path.commonpath([source, each])).parts))

    def compiler_of(self, source: Path) -> str:
        words = (word for word in self._words(source) if Path(word).name not in _LAUNCHERS)
        return next(words, "")

    def flags_of(self, source: Path) -> list[str]:
        """The flags that change its code, with absolute paths."""
        folder, flags = Path(self._entries[source].directory), []
        words = self._words(source)
        for word in words:
            if word in _DROPPED_WITH_A_WORD:
                next(words, "")
            elif flag := next(filter(word.startswith, _WITH_A_FOLDER), None):
                flags.append(
                    flag + os.path.normpath(folder / (word[len(flag) :] or next(words, "")))
                )
            elif word in _WITH_A_FILE:
                file = next(words, "")  # Like any header, it may lie on the include path.
                flags += [word, str(folder / file) if (folder / file).is_file() else file]
            elif word.startswith(_WITH_A_NAME):
                flags.append(word if word[2:] else word + next(words, ""))
            elif _KEPT.match(word) and not _OURS_TO_CHOOSE.match(word):
                flags.append(word)
        return flags

    def _words(self, source: Path) -> Iterator[str]:
        entry = self._entries[source]
        words = entry.arguments or self._split(entry.command)
        if not words:
            raise OpwitnessError(f"{self.path} has no `command` or `arguments` for {entry.file}")
        return self._expanded(words, Path(entry.directory), _DEEPEST_RESPONSE_FILE)

    def _expanded(self, words: Sequence[str], folder: Path, depth: int) -> Iterator[str]:
        for word in words:
            if word.startswith("@") and depth:
                text = read_text(folder / word[1:], max_bytes=_MAX_BYTES)
                yield from self._expanded(self._split(text), folder, depth - 1)
            else:
                yield word

    def _split(self, command: str) -> list[str]:
        try:
            return shlex.split(command)
        except ValueError as error:
            raise OpwitnessError(f"{self.path}: {error} in {command:.80}") from None
