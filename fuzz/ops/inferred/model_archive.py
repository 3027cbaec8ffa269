"""Reads the graph in a file from `torch.export.save` as plain data.

Torch's own loader unpickles, evaluates the text of sizes, and looks up whatever a node names.
"""

import ast
import json
import math
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

Json = dict[str, Any]

_MAX_GRAPH_BYTES = 512 << 20
_OLDER_GRAPH = "serialized_exported_program.json"  # Up to torch 2.7.
_SCHEMA_VERSION = 8
_USUAL_SIZE = 2  # For one that depends on the data.
_FUNCTIONS: dict[str, Callable[..., int]] = {
    "Integer": int,
    "Add": lambda *terms: sum(terms),
    "Mul": lambda *factors: math.prod(factors),
    "Pow": lambda base, power: int(math.pow(base, power)),
    "Max": max,
    "Min": min,
    "FloorDiv": lambda a, b: a // b,
    "CleanDiv": lambda a, b: a // b,
    "CeilDiv": lambda a, b: -(-a // b),
    "Mod": lambda a, b: a % b,
    "PythonMod": lambda a, b: a % b,
}


def read_program(path: Path) -> Json:
    """Only the graph's member of the archive is opened: no weights, constants or sample inputs."""
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if _is_graph(PurePosixPath(name))]
        if not names:
            raise ValueError("the archive holds no exported program")
        with archive.open(names[0]) as member:
            text = member.read(_MAX_GRAPH_BYTES + 1)
    if len(text) > _MAX_GRAPH_BYTES:
        raise ValueError(f"its graph is past the limit of {_MAX_GRAPH_BYTES >> 20} MiB")
    program: Json = json.loads(text)
    if (version := program["schema_version"]["major"]) != _SCHEMA_VERSION:
        raise ValueError(f"its format is {version!r}, and opwitness reads {_SCHEMA_VERSION}")
    return program


def _is_graph(member: PurePosixPath) -> bool:
    return member.parts[-2:] == ("models", "model.json") or member.name == _OLDER_GRAPH


def variant(union: Json) -> tuple[str, Any]:
    """A union is stored as an object with one key, such as `{"as_int": 3}`."""
    ((kind, value),) = union.items()
    return kind, value


class Sizes:
    """Gives each symbolic size the value that it had when the model was exported."""

    def __init__(self, ranges: Mapping[str, Json]) -> None:
        self._ranges = ranges
        self._symbols: dict[str, int] = {}

    def value(self, size: Json) -> int:
        kind, stored = variant(size)
        if kind == "as_int":
            return int(stored)
        formula = ast.parse(stored["expr_str"], mode="eval").body
        if stored.get("hint"):
            hint = int(stored["hint"]["as_int"])
            if name := _symbol_name(formula):
                self._symbols[name] = hint
            return hint
        try:
            return self._computed(formula)
        except (ArithmeticError, TypeError, ValueError):
            return _USUAL_SIZE

    def _computed(self, formula: ast.expr) -> int:
        if name := _symbol_name(formula):
            return self._symbols.get(name, self._usual(name))
        match formula:
            case ast.Constant(int(number)):
                return number
            case ast.UnaryOp(ast.USub(), operand):
                return -self._computed(operand)
            case ast.Call(ast.Name(function), operands) if function in _FUNCTIONS:
                return _FUNCTIONS[function](*map(self._computed, operands))
        raise ValueError("not a formula that we compute")

    def _usual(self, symbol: str) -> int:
        limits = self._ranges.get(symbol, {})
        least, most = limits.get("min_val"), limits.get("max_val")
        size = _USUAL_SIZE if least is None else max(int(least), _USUAL_SIZE)
        return size if most is None else min(size, int(most))


def _symbol_name(formula: ast.expr) -> str | None:
    match formula:
        case ast.Name(name) | ast.Call(ast.Name("Symbol"), [ast.Constant(str(name))]):
            return name
    return None
