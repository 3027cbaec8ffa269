"""Repeats what Triton's semantic layer did for an operation, when its operands have the same types.

That layer checks types and shapes in Python, which takes far longer than the arithmetic on a small
block. What it asks of the builder depends only on the types and the constants, so that is recorded.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from opwitness.oracles.triton.internals import language
from opwitness.oracles.triton.values import Value

_MOST_RECORDINGS = 50_000


class _Slot(NamedTuple):
    """A value by its position: the operands come first, and then each step's result."""

    position: int


class _Recording(NamedTuple):
    steps: list[tuple[str, tuple[Any, ...]]]  # Each a method of the builder, and its arguments.
    result: _Slot | None
    attributes: dict[str, Any]  # Those of the resulting tensor.


class _UnrecordableError(Exception):
    pass


class _Recorder:
    """Stands for the builder, and notes the operations that it passes on."""

    def __init__(self, builder: Any, operands: Sequence[Value]) -> None:
        self._builder, self.values = builder, list(operands)
        self.steps: list[tuple[str, tuple[Any, ...]]] = []
        self.is_complete = True

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._builder, name)
        if not callable(member):
            return member

        def recorded(*args: Any) -> Any:
            result = member(*args)
            if not isinstance(result, language.dtype):
                self.is_complete &= result is None or type(result) is Value
                self.steps.append((name, tuple([self.slot_of(each) for each in args])))
                self.values.append(result)
            return result

        return recorded

    def slot_of(self, argument: Any) -> Any:
        """Anything but a value stands for itself."""
        for position, value in enumerate(self.values):
            if value is argument and value is not None:
                return _Slot(position)
        items = argument if isinstance(argument, list | tuple) else [argument]
        self.is_complete &= not any(type(each) is Value for each in items)
        return argument


_recordings: dict[Hashable, _Recording | None] = {}


def replayed(semantic: Any, name: Hashable, args: Sequence[Any], run: Callable[[], Any]) -> Any:
    """What `run` gives. It must depend on nothing but `name`, `args` and the builder's options."""
    builder, values = semantic.builder, list[Any]()
    try:
        key = name, id(builder.options), *[_key(each, values) for each in args]
    except _UnrecordableError:
        return run()
    if key not in _recordings and len(_recordings) < _MOST_RECORDINGS:
        if type(builder) is _Recorder or len(set(map(id, values))) < len(values):
            return run()  # A recording could not tell two operands apart that are one value.
        semantic.builder = recorder = _Recorder(builder, values)
        try:
            result = run()
        finally:
            semantic.builder = builder
        _recordings[key] = _recording(recorder, result)
        return result
    if (recording := _recordings.get(key)) is None:
        return run()
    for method, given in recording.steps:
        arguments = [values[each.position] if type(each) is _Slot else each for each in given]
        values.append(getattr(builder, method)(*arguments))
    result = object.__new__(language.tensor)
    result.__dict__.update(recording.attributes)
    result.handle = recording.result and values[recording.result.position]
    return result


def _recording(recorder: _Recorder, result: Any) -> _Recording | None:
    if type(result) is not language.tensor:
        return None
    slot = recorder.slot_of(result.handle)
    attributes = vars(result) | {"handle": None}
    return _Recording(recorder.steps, slot, attributes) if recorder.is_complete else None


def _key(argument: Any, values: list[Value]) -> Hashable:
    """What the semantic layer can see of an argument. Its values are added to `values`."""
    kind = type(argument)
    if kind is language.tensor and type(argument.handle) is Value:
        values.append(argument.handle)
        return argument.type.name, kind
    if kind is language.constexpr:
        return _key(argument.value, values)
    if argument is None or kind in (int, bool, float, str):
        return repr(argument)  # It tells 1 from True, and 0.0 from -0.0.
    if isinstance(argument, language.dtype):
        return (argument.name,)
    if kind in (language.tuple, tuple, list):
        return kind, *[_key(each, values) for each in argument]
    if kind is language.slice:
        return kind, *[
            _key(each, values) for each in (argument.start, argument.stop, argument.step)
        ]
    raise _UnrecordableError
