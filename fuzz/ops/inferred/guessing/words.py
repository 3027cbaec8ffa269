"""Finds the words that an op knows, in its Python source and in its refusals."""

import ast
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from opwitness.model.schema import Schema
from opwitness.oracles.loading import user_code

_MOST_WORDS = 24


def words_in_message(message: str) -> list[str]:
    """The quoted words of a refusal, and then the others. Only the op can tell which it takes."""
    text = message.partition(": ")[2]
    quoted = re.findall(r"""['"`]([\w.+-]+)['"`]""", text)
    return list(dict.fromkeys([*quoted, *re.findall(r"[A-Za-z]\w+", text)]))[:_MOST_WORDS]


def words_in_source(schema: Schema, parameter: str) -> list[str]:
    """The strings that the op's Python functions compare a parameter with, or look it up among."""
    own, others = [], []
    for tree in _sources(schema):
        tables = {
            target.id: node.value
            for node in tree.body
            if isinstance(node, ast.Assign)
            for target in node.targets
            if isinstance(target, ast.Name)
        }
        for function in ast.walk(tree):
            if isinstance(function, ast.FunctionDef | ast.Lambda):
                names = [each.arg for each in (*function.args.args, *function.args.kwonlyargs)]
                if parameter in names:
                    met = (_strings(node, tables) for node in _partners(function, parameter))
                    words: list[str] = [word for strings in met for word in strings]
                    # Another op in the same file may have a parameter of this name.
                    own += words if names == schema.names else []
                    others += words
    return list(dict.fromkeys(own or others))[:_MOST_WORDS]


def _sources(schema: Schema) -> Iterator[ast.Module]:
    """The loaded files that name the op, among the user's own and those of the op's package."""
    namespace, name, _ = schema.op.split(".")
    files: set[Path] = set()
    for module_name, module in sys.modules.copy().items():
        package, file = module_name.partition(".")[0], user_code.file_of(module)
        is_source = file and file.suffix == ".py" and package != "opwitness"
        if file and is_source and (package == namespace or not user_code.is_installed(file)):
            files.add(file)
    for file in sorted(files):
        try:
            if name.encode() in (text := file.read_bytes()):
                yield ast.parse(text)
        except (OSError, SyntaxError, ValueError):  # It has changed since it was loaded.
            continue


def _partners(function: ast.AST, parameter: str) -> Iterator[ast.AST]:
    """What the parameter is compared with, matched against or used to index."""

    def is_it(node: ast.AST) -> bool:
        return isinstance(node, ast.Name) and node.id == parameter

    for node in ast.walk(function):
        if isinstance(node, ast.Compare) and any(map(is_it, (node.left, *node.comparators))):
            yield from (node.left, *node.comparators)
        elif isinstance(node, ast.Subscript) and is_it(node.slice):
            yield node.value
        elif isinstance(node, ast.Match) and is_it(node.subject):
            yield from (case.pattern for case in node.cases)


def _strings(node: ast.AST, tables: dict[str, ast.expr]) -> list[str]:
    node = tables.get(node.id, node) if isinstance(node, ast.Name) else node
    parts = filter(None, node.keys) if isinstance(node, ast.Dict) else [node]
    constants = (each for part in parts for each in ast.walk(part))
    return [c.value for c in constants if isinstance(c, ast.Constant) and isinstance(c.value, str)]
