"""Reads from a reference's code, parameters and weights what its answers cannot show."""

import inspect
import re
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from opwitness.errors import listing
from opwitness.fuzz.ops.inferred.learning.options import Hints
from opwitness.model.schema import Schema
from opwitness.oracles.op_spec import Function
from opwitness.oracles.pytorch import internals

_DEPTH_OF_HELPERS, _MOST_WORDS, _MOST_WEIGHTS = 3, 40, 6


def hints_from(reference: Function | None, schema: Schema, *, takes_float64: bool) -> Hints:
    weights: dict[str, torch.Tensor] = {}
    if isinstance(reference, torch.nn.Module):
        weights = dict([*reference.named_parameters(), *reference.named_buffers()])
    also_held = [*_on_defaults(reference, schema), *_on_weights(weights)]
    return Hints(_words_in(reference), takes_float64, bool(weights), also_held)


def signature_of(function: Function) -> inspect.Signature | None:
    """`None` for a function in C, which has none."""
    try:
        return inspect.signature(getattr(function, "forward", internals.as_written(function)))
    except (TypeError, ValueError):
        return None


def defaults_of(function: Function) -> dict[str, Any]:
    signature = signature_of(function)
    parameters = signature.parameters if signature else {}
    return {name: p.default for name, p in parameters.items() if p.default is not p.empty}


def _on_defaults(reference: Function | None, schema: Schema) -> Iterator[str]:
    defaults = {} if reference is None else defaults_of(reference)
    if unused := [name for name in defaults if name not in schema.names]:
        yield f"Left at the default, since no example gives one: {listing(unused)}."


def _on_weights(weights: Mapping[str, torch.Tensor]) -> Iterator[str]:
    if weights:
        yield "The module's weights were held fixed."
    floats = {name: each for name, each in weights.items() if each.is_floating_point()}
    if plain := [name for name, each in floats.items() if (each == 0).all() or (each == 1).all()]:
        names = [*plain[:_MOST_WEIGHTS], *["others"] * (len(plain) > _MOST_WEIGHTS)]
        yield f"A kernel may ignore those that are all 0 or all 1, and pass: {listing(names)}."


def _words_in(reference: Function | None) -> list[str]:
    """The short strings in a reference and its helpers, which may be the values of an option."""
    functions = [reference]
    for _ in range(_DEPTH_OF_HELPERS):
        functions += [each for function in functions for each in _called_by(function)]
    codes = (getattr(each, "__code__", None) for each in functions)
    constants = [each for code in codes if code for each in code.co_consts]
    items = (each if isinstance(each, tuple | frozenset) else [each] for each in constants)
    words = (word for each in items for word in each if isinstance(word, str))
    return sorted({word for word in words if re.fullmatch(r"\w{1,24}", word)})[:_MOST_WORDS]


def _called_by(function: Any) -> list[Any]:
    """What a module or a partial wraps, or the functions of its own file that a function names."""
    if not inspect.isroutine(function):
        return [getattr(function, "forward", None) or getattr(function, "func", None)]
    names, code = getattr(function, "__globals__", {}), getattr(function, "__code__", None)
    named = (names.get(name) for name in (code.co_names if code else ()))
    return [each for each in named if getattr(each, "__globals__", None) is names]
