"""Gives a schema to a plain function, from its parameters and from the calls that it is given."""

import inspect
import numbers
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from msgspec.structs import replace

from opwitness.errors import OpwitnessError
from opwitness.fuzz.ops.declared.errors import cause_of
from opwitness.fuzz.ops.declared.hints import defaults_of, signature_of
from opwitness.fuzz.ops.declared.records import call_on_contiguous
from opwitness.model.schema import Schema
from opwitness.oracles.op_spec import Function
from opwitness.oracles.pytorch import internals
from opwitness.oracles.pytorch.nested import mapped, tensors_of
from opwitness.oracles.pytorch.writes import Watched

_Kind = inspect.Parameter
_TYPES: tuple[tuple[type, str], ...] = (
    (torch.Tensor, "Tensor"),
    (bool, "bool"),
    (numbers.Integral, "int"),
    (numbers.Real, "float"),
    (str, "str"),
    (torch.dtype, "ScalarType"),
)
_TAKEN = "tensors, numbers, strings, dtypes, None and lists of those"


class Example(NamedTuple):
    """A call's arguments by name. The first `positional` are passed by position."""

    values: dict[str, Any]
    positional: int

    def call(self, function: Function) -> Any:
        items = list(self.values.items())
        by_position = [value for _, value in items[: self.positional]]
        return function(*by_position, **dict(items[self.positional :]))


def bound_examples(kernel: Function, reference: Function, given: Sequence[object]) -> list[Example]:
    """The examples under the reference's names, each with every argument that any of them has.

    An option to which both functions give the same default is added, so that it can vary too.
    """
    own, theirs = signature_of(kernel), signature_of(reference)
    examples = [_bound(each, theirs, own) for each in given]
    defaults = defaults_of(reference)
    shared = [
        name
        for name, default in defaults.items()
        if own
        and name in own.parameters
        and (
            isinstance(default, bool | int | float | str) or _optional_number(own.parameters[name])
        )
        and own.parameters[name].default == default
        and _Kind.POSITIONAL_ONLY
        not in (own.parameters[name].kind, theirs and theirs.parameters[name].kind)
    ]
    longest = max(examples, key=lambda each: each.positional)
    names = dict.fromkeys(list(longest.values)[: longest.positional])
    names |= dict.fromkeys([*(name for each in examples for name in each.values), *shared])
    if any(name not in each.values | defaults for each in examples for name in names):
        raise OpwitnessError("the examples must all have the same number of arguments")
    examples = [
        Example({name: (defaults | each.values)[name] for name in names}, longest.positional)
        for each in examples
    ]
    if own:
        try:
            examples[0].call(own.bind)
        except TypeError as error:
            call = f"the reference is called with ({', '.join(names)})"
            raise OpwitnessError(f"the kernel takes {_shown(own)}, but {call}: {error}") from None
    return examples


def _optional_number(parameter: inspect.Parameter | None) -> list[object]:
    """A value of its type, if its annotation is that of a number which may be None."""
    spelled = str(parameter.annotation) if parameter and parameter.default is None else ""
    found = re.fullmatch(r"(?:(?:typing\.)?Optional\[)?(int|float)(?:\]| \| None)", spelled)
    return [0 if found[1] == "int" else 0.0] if found else []


def _shown(signature: inspect.Signature) -> str:
    return f"({', '.join(signature.parameters)})"


def _bound(
    given: object, theirs: inspect.Signature | None, own: inspect.Signature | None
) -> Example:
    given = (given,) if isinstance(given, torch.Tensor) else given
    if not isinstance(given, tuple | list | Mapping):
        raise OpwitnessError(f"an example must be a tuple of arguments, not {given!r:.40}")
    args, kwargs = ((), dict(given)) if isinstance(given, Mapping) else (tuple(given), {})
    if theirs:
        try:
            bound = theirs.bind(*args, **kwargs)
        except TypeError as error:
            cause = f"the reference takes {_shown(theirs)}, which does not fit an example: {error}"
            form = "Each example is a tuple of arguments, as in `examples=[(x, weight)]`."
            raise OpwitnessError(cause, form) from None
        args, kwargs = bound.args, bound.kwargs
    named = max(
        _positional_names(theirs), _positional_names(own), key=lambda n: len(n[: len(args)])
    )
    names = [*named, *(f"arg{at}" for at in range(len(named), len(args)))]
    return Example(dict(zip(names, args, strict=False)) | kwargs, len(args))


def _positional_names(signature: inspect.Signature | None) -> list[str]:
    kinds = (_Kind.POSITIONAL_ONLY, _Kind.POSITIONAL_OR_KEYWORD)
    parameters = signature.parameters.values() if signature else ()
    named = (p.name for p in parameters if p.kind in kinds)
    return [name if name.isascii() else f"arg{at}" for at, name in enumerate(named)]


class Behaviour(NamedTuple):
    """What the reference did with an example."""

    returned: str  # As a schema spells it.
    written: frozenset[str]


def behaviour_on(reference: Function, example: Example) -> Behaviour:
    """Run the reference, in this process. Its exceptions pass through."""
    copied = mapped(example.values, lambda v: v.detach().clone() if torch.is_tensor(v) else v)
    watched = [(name, Watched(t)) for name, value in copied.items() for t in tensors_of(value)]
    with torch.random.fork_rng(devices=[]):
        result = Example(copied, example.positional).call(
            lambda *args, **kwargs: call_on_contiguous(reference, *args, **kwargs)
        )
    written = (name for name, each in watched if each.is_written())
    return Behaviour(_returned(result), frozenset(written))


def behaviour_or_error(reference: Function, example: Example, what: str) -> Behaviour:
    try:
        return behaviour_on(reference, example)
    except OpwitnessError:
        raise
    except Exception as error:
        raise OpwitnessError(f"the reference fails on {what}: {cause_of(error)}") from None


def _returned(result: object) -> str:
    if result is None or isinstance(result, torch.Tensor):
        return "()" if result is None else "Tensor"
    if isinstance(result, int | float):
        return "Scalar"
    if isinstance(result, tuple | list) and all(t is None or torch.is_tensor(t) for t in result):
        is_fixed = isinstance(result, tuple) and len(result) > 1
        return f"({', '.join(['Tensor'] * len(result))})" if is_fixed else "Tensor[]"
    kinds = "a tensor, a flat tuple or list of tensors, or a number"
    raise OpwitnessError(f"the reference returns a {type(result).__name__}; it must return {kinds}")


def schema_for(
    name: str,
    examples: Sequence[Example],
    behaviours: Sequence[Behaviour],
    functions: Sequence[Function],
) -> Schema:
    """The schema of `user.NAME`. `functions` are the kernel and the reference."""
    written = frozenset().union(*(each.written for each in behaviours))
    returned = {each.returned for each in behaviours}
    if returned == {"()"} and not written:
        raise OpwitnessError("the reference returns nothing and writes no argument")
    signatures = [each.parameters if each else {} for each in map(signature_of, functions)]
    parts = []
    for at, key in enumerate(examples[0].values):
        declared = [each.get(key) for each in signatures]
        values = [each.values[key] for each in examples]
        values += [None] if all(p and p.default is None for p in declared) else []
        values += (
            [0.0]
            if any(p and p.annotation in (float, "float") for p in declared)
            and type(values[0]) is int
            else []
        )
        kind = _type_of(key, values + _optional_number(declared[0]))
        kind = kind.replace("Tensor", f"Tensor(w{at}!)") if key in written else kind
        parts += ["*"] * (at == examples[0].positional) + [f"{kind} {key}"]
    results = returned.pop() if len(returned) == 1 else "Tensor[]"
    text = f"user::{name}({', '.join(parts)}) -> {results}"
    try:
        schema = internals.parse_schema(text)
    except RuntimeError:
        raise OpwitnessError(
            f"torch cannot read {text!r}; rename the kernel or its parameters"
        ) from None
    # Torch takes a written argument that is passed by keyword for one that is only written.
    parameters = tuple(replace(each, is_out=False) for each in schema.parameters)
    return replace(schema, parameters=parameters, text=text, is_random=True)


def _type_of(name: str, values: Sequence[object]) -> str:
    """The schema's type that holds all these values."""
    given = [value for value in values if value is not None]
    optional = "?" * (len(given) < len(values))
    lists = [value for value in given if isinstance(value, tuple | list)]
    if lists and len(lists) == len(given):
        items = [item for each in lists for item in each]
        if not any(isinstance(item, tuple | list) for item in items):
            return f"{_type_of(name, items) if items else 'int'}[]{optional}"
    kinds = {next((kind for cls, kind in _TYPES if isinstance(v, cls)), None) for v in given}
    if None in kinds:
        odd = next(v for v in given if not isinstance(v, tuple(cls for cls, _ in _TYPES)))
        advice = "Bind any other argument with `functools.partial`."
        raise OpwitnessError(
            f"{name} is a {type(odd).__name__}; a call holds only {_TAKEN}", advice
        )
    kinds = {"float"} if kinds == {"int", "float"} else kinds or {"Tensor"}
    if len(kinds) > 1:
        raise OpwitnessError(f"{name} has several types in the examples; declare a kernel for each")
    return f"{kinds.pop()}{optional}"
