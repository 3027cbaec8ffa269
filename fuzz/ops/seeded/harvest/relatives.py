"""Adapts one op's calls to another that computes the same, such as its foreach form."""

import re
from collections.abc import Iterator, Sequence

from opwitness.model.case import Args
from opwitness.model.schema import Parameter, Schema
from opwitness.model.tensor import Tensor

_DECORATIONS = re.compile(
    r"^_*(foreach_|special_|linalg_|unsafe_|native_)?|(_copy|_functional)?_*$"
)
# Python's operators, and the aliases that OpInfo has no samples for.
_SAME_AS = {
    **{f"{form}{name}": f"bitwise_{name}" for name in ("and", "or", "xor") for form in ("", "i")},
    **{f"{form}lshift": "bitwise_left_shift" for form in ("", "i")},
    **{f"{form}rshift": "bitwise_right_shift" for form in ("", "i")},
}
_NUMBERS = ("Scalar", "float", "int", "SymInt")
_LONGEST_LIST = 3


class _MisfitError(Exception):
    """A call has nothing that could stand for an argument."""


def stem_of(op: str) -> str:
    """What is left of a name that ops with the same meaning share."""
    stem = _DECORATIONS.sub("", op.split(".")[1]) or "copy"
    return _SAME_AS.get(stem, stem)


def adapted(schema: Schema, donor: Schema, calls: Sequence[Args]) -> Iterator[Args]:
    """Calls to `schema` from those to `donor`. A list takes its items from calls that are alike."""
    for at, args in enumerate(calls):
        alike = [each for each in (*calls[at:], *calls[:at]) if _dtypes(each) == _dtypes(args)]
        group = alike[: at % _LONGEST_LIST + 1]
        try:
            yield {p.name: _argument(p, schema, donor, group) for p in schema.parameters}
        except _MisfitError:
            continue


def _dtypes(args: Args) -> list[object]:
    return [getattr(value, "dtype", None) for value in args.values()]


def _argument(parameter: Parameter, schema: Schema, donor: Schema, group: Sequence[Args]) -> object:
    source = _counterpart(parameter, schema, donor)
    if source is None or group[0][source.name] is None:
        if parameter.required and not parameter.optional:
            return _stand_in(parameter, len(group), schema)
        return parameter.default
    if _is_for_each(parameter, schema) and not source.is_list:
        return tuple(_converted(args[source.name], parameter) for args in group)
    value = group[0][source.name]
    if parameter.name == "scalars":  # As a tensor, which has a number for each item.
        return Tensor.of([value] * len(group), "float32")
    if parameter.is_list:
        items = value if source.is_list else (value,)
        return tuple(item if item is None else _converted(item, parameter) for item in items)
    if source.is_list and not value:
        raise _MisfitError
    return _converted(
        value[0] if source.is_list else value, parameter, is_single=_is_foreach(schema)
    )


def _is_foreach(schema: Schema) -> bool:
    return schema.op.startswith("aten._foreach_")


def _is_for_each(parameter: Parameter, schema: Schema) -> bool:
    return parameter.is_list and (parameter.type == "Tensor" or _is_foreach(schema))


def _counterpart(parameter: Parameter, schema: Schema, donor: Schema) -> Parameter | None:
    """The donor's parameter with the same name, or else the one in the same place."""
    if parameter.name in donor.names:
        return donor.parameters[donor.names.index(parameter.name)]
    at = schema.names.index(parameter.name)
    others = (p for p in donor.parameters[at : at + 1] if p.name not in schema.names)
    return next(others, None)


def _stand_in(parameter: Parameter, count: int, schema: Schema) -> object:
    if parameter.type == "bool" and not parameter.is_list:
        return False
    if parameter.type == "Scalar":
        return (1,) * count if _is_for_each(parameter, schema) else 1
    raise _MisfitError


def _converted(value: object, parameter: Parameter, *, is_single: bool = False) -> object:
    """With `is_single`, a tensor has one element, as it must beside the lists of a foreach op."""
    if isinstance(value, Tensor) and (is_single or parameter.type in _NUMBERS):
        if not value.numel:
            raise _MisfitError
        number = value.numbers()[0].item()
        value = Tensor.of(number, value.dtype) if parameter.type == "Tensor" else number
    is_number = isinstance(value, int | float | complex)
    if parameter.type == "Tensor" and is_number:
        kinds = {bool: "bool", int: "int64", float: "float32", complex: "complex64"}
        return Tensor.of(value, kinds[type(value)])
    if parameter.type == "float" and isinstance(value, int | float):
        return float(value)
    types = {"Tensor": Tensor, "int": int, "SymInt": int, "bool": bool}
    if not (
        is_number if parameter.type == "Scalar" else type(value) is types.get(parameter.type, str)
    ):
        raise _MisfitError
    return value
