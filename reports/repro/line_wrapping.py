"""Breaks long lines of generated source without changing what they mean."""

import re
from collections.abc import Iterator, Sequence

_TOKEN = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|(?:\#|//).*|/\*.*?\*/|, |.""")
_STATEMENT = re.compile(r"  (?!for |if )\w[^/]*;")


def wrapped_source(source: str, width: int) -> str:
    """Python, C or C++, with each long line broken after commas that are inside brackets."""
    lines: list[str] = []
    is_in_string = False
    for line in source.splitlines():
        quotes = line.count('"""') + line.count("'''")
        is_left = is_in_string or quotes or len(line) <= width
        indent = line[: len(line) - len(line.lstrip())] + "    "
        lines += [line] if is_left else filled(list(_pieces(line)), width, indent)
        is_in_string ^= quotes % 2 == 1
    return "\n".join(lines)


def with_statements_joined(source: str, width: int) -> str:
    """C or C++, with as many of a block's simple statements on each line as fit."""
    lines = [""]
    for line in source.splitlines():
        both = f"{lines[-1]} {line.lstrip()}"
        if len(both) <= width and all(map(_STATEMENT.fullmatch, (lines[-1], line))):
            lines[-1] = both
        else:
            lines.append(line)
    return "\n".join(lines[1:])


def wrapped_command(words: Sequence[str], width: int) -> str:
    return " \\\n".join(filled([f"{word} " for word in words], width - 2, "    "))


def filled(pieces: Sequence[str], width: int, indent: str) -> list[str]:
    lines = [pieces[0]]
    for piece in pieces[1:]:
        if len(lines[-1]) + len(piece.rstrip()) > width:
            lines.append(indent)
        lines[-1] += piece
    return [line.removesuffix(" ") for line in lines]


def _pieces(line: str) -> Iterator[str]:
    depth = start = 0
    for token in _TOKEN.finditer(line):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if token[0] == ", " and depth > 0:
            yield line[start : token.end()]
            start = token.end()
    yield line[start:]
