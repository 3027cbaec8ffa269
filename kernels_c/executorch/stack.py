"""A call as the stack of boxed values that an ExecuTorch kernel takes."""

import enum
from array import array
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from opwitness.kernels_c.protocol import DTYPE_CODES, real_words
from opwitness.model.case import Args, Case
from opwitness.model.dtypes import DTYPES
from opwitness.model.origin import Binding
from opwitness.model.schema import NAMED_VALUES, Parameter
from opwitness.model.tensor import Shape, Spec, Tensor, channels_last, dense_strides

# Each dtype's enumerator in `ScalarType`, and its number.
SCALAR_TYPES = {
    "uint8": ("Byte", 0),
    "int8": ("Char", 1),
    "int16": ("Short", 2),
    "int32": ("Int", 3),
    "int64": ("Long", 4),
    "float16": ("Half", 5),
    "float32": ("Float", 6),
    "float64": ("Double", 7),
    "complex64": ("ComplexFloat", 9),
    "complex128": ("ComplexDouble", 10),
    "bool": ("Bool", 11),
    "bfloat16": ("BFloat16", 15),
}


class Kind(enum.IntEnum):
    """The kind of a boxed value, numbered as in shim.cpp."""

    NONE = 0
    INT = 1
    DOUBLE = 2
    BOOL = 3
    TEXT = 4
    TENSOR = 5
    INTS = 6
    DOUBLES = 7
    BOOLS = 8
    TENSORS = 9
    OPTIONAL_TENSORS = 10
    OUTPUT = 11


class Slot(NamedTuple):
    kind: Kind
    value: Any  # For a list of tensors, a slot for each. For an output, its number.
    parameter: Parameter
    label: str


_LIST_KINDS = {"bool": Kind.BOOLS, "float": Kind.DOUBLES}


def is_contiguous(spec: Spec) -> bool:
    return _is_in_order(spec, tuple(range(len(spec.shape))))


def is_channels_last(spec: Spec) -> bool:
    rank = len(spec.shape)
    return rank in (4, 5) and _is_in_order(spec, channels_last(rank))


def _is_in_order(spec: Spec, order: Shape) -> bool:
    """Whether the tensor is dense, and export would give it this dim order.

    Export sorts the strides, including those of size-1 dimensions, and ties keep their order. So
    channels-last strides give the contiguous order on the shape [1, 1, 2, 1], and a third order on
    [1, 1, 1, 2].
    """
    dense = Spec(spec.dtype, spec.shape, dense_strides(spec.shape, order))
    return spec.dim_order == order and spec.same_strides(dense)


def has_dim_order(spec: Spec) -> bool:
    """Whether export gives it one of the two orders that ExecuTorch's kernels are meant for."""
    return not spec.offset and (is_contiguous(spec) or is_channels_last(spec))


def slots(binding: Binding, args: Args, output_count: int) -> Iterator[Slot]:
    outputs = iter(range(output_count))
    for parameter in binding.parameters:
        name = parameter.name
        if not parameter.is_out:
            yield _slot(parameter, name, args[name])
        elif parameter.is_list:
            items = [Slot(Kind.OUTPUT, at, parameter, f"{name}[{at}]") for at in outputs]
            yield Slot(Kind.TENSORS, items, parameter, name)
        else:
            yield Slot(Kind.OUTPUT, next(outputs), parameter, name)


def _slot(parameter: Parameter, label: str, value: Any) -> Slot:
    if isinstance(value, tuple) and parameter.type == "Tensor":
        kind = Kind.OPTIONAL_TENSORS if parameter.optional_items else Kind.TENSORS
        value = [_slot(parameter, f"{label}[{at}]", item) for at, item in enumerate(value)]
    elif isinstance(value, tuple):
        kind = _LIST_KINDS.get(parameter.type, Kind.INTS)
    elif value is None or isinstance(value, Tensor):
        kind = Kind.NONE if value is None else Kind.TENSOR
    elif parameter.type == "ScalarType":
        kind, value = Kind.INT, SCALAR_TYPES[value][1]
    elif parameter.type in NAMED_VALUES:
        kind, value = Kind.INT, NAMED_VALUES[parameter.type].index(value)
    elif parameter.type == "float":
        kind, value = Kind.DOUBLE, float(value)
    else:
        kind = {bool: Kind.BOOL, int: Kind.INT, float: Kind.DOUBLE, str: Kind.TEXT}[type(value)]
    return Slot(kind, value, parameter, label)


def is_resizable(binding: Binding, case: Case) -> bool:
    """Whether the outputs are planned at an upper bound, and not at their exact sizes."""
    return case.is_dynamic or bool(case.plan.shapes) or binding.depends_on_data


def encode_program(binding: Binding, case: Case, outputs: Sequence[Spec]) -> bytes:
    """Encode everything but the payloads, so that one program serves every case of a structure."""
    words = [is_resizable(binding, case), len(outputs)]
    for spec in outputs:
        words += _spec_words(spec)
    words.append(len(case.calls))
    for args in case.calls:
        words += _list_words(list(slots(binding, args, len(outputs))))
    return array("q", words).tobytes()


def _spec_words(spec: Spec) -> list[int]:
    size = spec.numel * DTYPES[spec.dtype].size
    codes = DTYPE_CODES[spec.dtype], SCALAR_TYPES[spec.dtype][1]
    return [*codes, is_channels_last(spec), size, len(spec.shape), *spec.shape]


def _list_words(items: Sequence[Slot]) -> list[int]:
    return [len(items), *(word for item in items for word in (item.kind, *_value_words(item)))]


def _value_words(slot: Slot) -> Sequence[int]:
    value = slot.value
    match slot.kind:
        case Kind.NONE:
            return ()
        case Kind.TENSOR:
            return slot.parameter.written, *_spec_words(value.spec)
        case Kind.TENSORS | Kind.OPTIONAL_TENSORS:
            return _list_words(value)
        case Kind.DOUBLE:
            return real_words([value])
        case Kind.DOUBLES:
            return len(value), *real_words(value)
        case Kind.TEXT:
            return len(text := value.encode(errors="replace")), *text
        case Kind.INTS | Kind.BOOLS:
            return len(value), *value
    return (value,)
