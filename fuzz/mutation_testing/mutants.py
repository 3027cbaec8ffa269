"""Every way of making one small mistake in a C or C++ source. Some do not compile."""

import random
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

_ARGUMENTS = r"\((?:[^()]|\((?:[^()]|\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\))*\))*\)"
# Comments, literals, directives, and what a kernel says of itself: its name and what it supports.
_LEFT_ALONE = re.compile(
    r"/\*.*?\*/|//[^\n]*|\"(?:\\.|[^\"\\])*\"|'(?:\\.|[^'\\])*'|^[ \t]*#(?:\\\n|[^\n])*"
    rf"|\bOW_(?:SUPPORT|\w*KERNEL\w*){_ARGUMENTS}",
    re.DOTALL | re.MULTILINE,
)
_STATEMENT = r"(?:(?<=[;{})])|(?<=else))\s+"
_OPERAND = r"(?<=[\w)\]])"
_BOUND, _OPERATOR, _STRIDE = "off by one", "swapped operator", "swapped stride"
_CHECK, _TYPE, _WRITE = "dropped check", "narrowed type", "skipped write"


def _binary(symbol: str) -> str:
    """Match an operator with a space on both sides or neither, so that `int *p` is no product."""
    symbol = re.escape(symbol)
    return rf"{_OPERAND}(?:\s+({symbol})(?=\s)|({symbol})(?=[\w(]))"


# The kind of mistake, a pattern whose one matching group is replaced, and what replaces it.
_MISTAKES = (
    *((_BOUND, _binary(a), b) for a, b in (("<", "<="), ("<=", "<"), (">", ">="), (">=", ">"))),
    (_BOUND, r"\bfor\s*\([^;=]*=\s*(0)\b", "1"),
    (_BOUND, rf"{_OPERAND}\s*[-+]\s*(1)\b(?!\.)", "0"),
    *((_OPERATOR, _binary(a), b) for a, b in ("+-", "-+", "*+", "/*", "%/")),
    *((_OPERATOR, _binary(a), b) for a, b in (("==", "!="), ("!=", "=="), ("+=", "="))),
    *((_OPERATOR, _binary(a), b) for a, b in (("&&", "||"), ("||", "&&"))),
    (_STRIDE, r"\b((?:\w+(?:->|\.))*\w*stride\w*\[[^\[\]]+\])(?!\s*=[^=])", "1"),
    (_STRIDE, r"\b\w*stride\w*\[(0)\](?!\s*=[^=])", "1"),
    (_STRIDE, r"\b\w*stride\w*\[(1)\](?!\s*=[^=])", "0"),
    (_STRIDE, r"(?:->|\.)(strides)\b", "shape"),
    (_CHECK, rf"\b((?:\w*(?:REQUIRE|CHECK)\w*|assert){_ARGUMENTS})\s*;", "(void)0"),
    (_CHECK, rf"\bif\s*({_ARGUMENTS})\s*(?:return|continue|break)\b", "(0)"),
    (_TYPE, r"\b(int64_t|int32_t|size_t|long)\s+\w+\s*=", "signed char"),
    (_TYPE, r"\b(double)\s+\w+\s*=", "float"),
    (_WRITE, rf"{_STATEMENT}((?:\w*(?:store|copy|set)\w*|memcpy){_ARGUMENTS})\s*;", "(void)0"),
    (_WRITE, rf"{_STATEMENT}([\w.>-]+\[[^;=\n]*\]\s*[-+*]?=[^=;][^;]*);", "(void)0"),
)


@dataclass(frozen=True)
class Mutant:
    file: Path
    kind: str
    start: int
    end: int
    replacement: str
    line: int
    column: int
    before: str  # The line as it was, and as it is now.
    after: str

    @property
    def name(self) -> str:
        return f"{self.file.name}:{self.line}:{self.column}:{self.replacement}"

    def source(self) -> bytes:
        text = _read(self.file)
        # The lines after it keep their numbers.
        put = self.replacement + "\n" * text.count("\n", self.start, self.end)
        return (text[: self.start] + put + text[self.end :]).encode(errors="surrogateescape")


def _read(file: Path) -> str:
    return file.read_bytes().decode(errors="surrogateescape")


def mutants_of(files: Iterable[Path], seed: int) -> list[Mutant]:
    """All the mutants, shuffled by the seed, so that any first part is a fair sample."""
    mutants = [mutant for file in sorted(files) for mutant in _mutants_in(file)]
    random.Random(seed).shuffle(mutants)
    return mutants


def _mutants_in(file: Path) -> Iterator[Mutant]:
    text = _read(file)
    code = _LEFT_ALONE.sub(lambda found: re.sub(r"[^\n]", " ", found[0]), text)
    for kind, pattern, replacement in _MISTAKES:
        for found in re.finditer(pattern, code):
            start, end = found.span(found.lastindex or 0)
            opening = text[text.rfind("\n", 0, start) + 1 : start]
            closing = text[end : end + 200].partition("\n")[0]
            before, after = (
                " ".join((opening + middle + closing).split())
                for middle in (text[start:end], replacement)
            )
            line, column = text.count("\n", 0, start) + 1, len(opening) + 1
            yield Mutant(file, kind, start, end, replacement, line, column, before, after)
