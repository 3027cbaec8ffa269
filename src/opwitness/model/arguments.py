"""One call's arguments to and from JSON, checked against the op's schema."""

import math
from typing import Any

import msgspec

from opwitness.errors import FieldError
from opwitness.model import argument_roles
from opwitness.model.case import Alias, Args
from opwitness.model.dtypes import parse_dtype
from opwitness.model.fields import as_integer, as_list, as_object, as_sizes, as_text, member
from opwitness.model.limits import MAX_CASE_ELEMENTS, MAX_ELEMENTS, MAX_FAR_ELEMENTS, MAX_FAR_SPAN
from opwitness.model.schema import NAMED_VALUES, Parameter, Schema
from opwitness.model.tensor import Spec, Tensor, dense_strides, unify_overlaps
from opwitness.model.values import decode_values, encode_values, parse_float


def encode_args(schema: Schema, args: Args) -> dict[str, Any]:
    return {name: _encode(value) for name, value in schema.without_defaults(args).items()}


def _encode(value: object) -> object:
    if isinstance(value, tuple):
        return [_encode(item) for item in value]
    if isinstance(value, Alias):
        return {"alias": value.name}
    if isinstance(value, complex):
        return {"real": _encode(value.real), "imag": _encode(value.imag)}
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if not isinstance(value, Tensor):
        return value
    encoded: dict[str, object] = {"dtype": value.dtype, "shape": list(value.shape)}
    if value.spec.strides != dense_strides(value.shape):
        encoded["strides"] = list(value.spec.strides)
    if value.spec.offset:
        encoded["offset"] = value.spec.offset
    if value.spec.is_far:
        encoded["far"] = True
    return {**encoded, "values": encode_values(value)}


class ArgumentReader:
    """Reads the calls of one case, and keeps their total size within the limit."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._elements = 0

    def read(self, raw: object, field: str) -> Args:
        parameters = self._schema.parameters
        required = [p.name for p in parameters if p.required and not p.optional]
        optional = [p.name for p in parameters if p.name not in required]
        given = as_object(raw, field, required=required, optional=optional)
        args = {p.name: p.default for p in parameters}
        for p in (p for p in parameters if p.name in given):
            args[p.name] = self._argument(given[p.name], p, member(field, p.name))
        tensors = [
            p.name for p in parameters if isinstance(args[p.name], Tensor) and not p.optional
        ]
        for name, value in args.items():
            if isinstance(value, Alias):
                as_text(value.name, f"{member(field, name)}.alias", tensors or ["a tensor"])
        return args

    def _argument(self, raw: object, parameter: Parameter, field: str) -> object:
        is_tensor = parameter.type == "Tensor" and not parameter.is_list
        if not (is_tensor and isinstance(raw, dict) and "alias" in raw):
            return self._value(raw, parameter, field)
        if not self._schema.writes_result:
            raise FieldError(field, "only out= and in-place ops take an alias")
        return Alias(as_text(as_object(raw, field, required=("alias",))["alias"], f"{field}.alias"))

    def _value(self, raw: object, parameter: Parameter, field: str) -> object:
        if raw is None and parameter.optional:
            return None
        if parameter.is_list:
            item = msgspec.structs.replace(
                parameter, is_list=False, optional=parameter.optional_items
            )
            items = enumerate(as_list(raw, field))
            return tuple(self._value(each, item, f"{field}[{at}]") for at, each in items)
        if parameter.type == "Tensor" and _is_number(raw) and self._takes_number(parameter):
            return _scalar(raw, "Scalar", field)
        if parameter.type == "Tensor":
            return self._tensor(raw, field)
        return _scalar(raw, parameter.type, field)

    def _takes_number(self, parameter: Parameter) -> bool:
        return parameter.name in argument_roles.may_be_numbers(self._schema.op)

    def _tensor(self, raw: object, field: str) -> Tensor:
        given = as_object(
            raw, field, required=("dtype", "shape", "values"), optional=("strides", "offset", "far")
        )
        spec = _spec(given, field)
        self._elements += spec.numel if spec.is_far else max(spec.numel, spec.span)
        if self._elements > MAX_CASE_ELEMENTS:
            raise FieldError(field, f"the case is past the limit of {MAX_CASE_ELEMENTS} elements")
        values = decode_values(given["values"], spec.dtype, spec.shape, f"{field}.values")
        if unify_overlaps(spec, values).tobytes() != values.tobytes():
            cause = f"strides {list(spec.strides)} put different values in one place"
            raise FieldError(f"{field}.values", cause)
        return Tensor(spec, values.tobytes())


def _spec(given: dict[str, Any], field: str) -> Spec:
    shape = as_sizes(given["shape"], f"{field}.shape")
    if math.prod(max(size, 1) for size in shape) > MAX_ELEMENTS:
        raise FieldError(f"{field}.shape", f"past the limit of {MAX_ELEMENTS} elements")
    strides = dense_strides(shape)
    most = (
        MAX_FAR_SPAN if _scalar(given.get("far", False), "bool", f"{field}.far") else MAX_ELEMENTS
    )
    if given.get("strides") is not None:
        strides = as_sizes(given["strides"], f"{field}.strides", most)
    if len(strides) != len(shape):
        raise FieldError(f"{field}.strides", f"needs {len(shape)} entries, one per dimension")
    offset = given.get("offset")
    offset = as_integer(0 if offset is None else offset, f"{field}.offset", 0, MAX_ELEMENTS)
    spec = Spec(parse_dtype(given["dtype"], f"{field}.dtype"), shape, strides, offset)
    if spec.span > most:
        raise FieldError(f"{field}.strides", f"span more than the limit of {most} elements")
    if spec.is_far and (spec.may_overlap or spec.numel > MAX_FAR_ELEMENTS):
        cause = f"a far tensor has at most {MAX_FAR_ELEMENTS} elements, and none share a place"
        raise FieldError(field, cause)
    return spec


def _is_number(raw: object) -> bool:
    if isinstance(raw, dict):
        return "real" in raw or "imag" in raw
    return isinstance(raw, bool) or parse_float(raw) is not None


def _complex(raw: object, field: str) -> complex:
    given = as_object(raw, field, required=("real", "imag"))
    return complex(*(_float(given[part], member(field, part)) for part in ("real", "imag")))


def _float(raw: object, field: str) -> float:
    if (number := parse_float(raw)) is None:
        raise FieldError(field, f"expected a number, got {raw!r:.40}")
    return number


def _scalar(raw: object, kind: str, field: str) -> object:
    if kind == "Scalar" and isinstance(raw, dict):
        return _complex(raw, field)
    if kind == "ScalarType":
        return parse_dtype(raw, field)
    if kind in NAMED_VALUES:
        return as_text(
            as_text(raw, field).strip().removeprefix("torch."), field, NAMED_VALUES[kind]
        )
    if kind == "bool" or (kind == "Scalar" and isinstance(raw, bool)):
        if raw not in (True, False):
            raise FieldError(field, f"expected true or false, got {raw!r:.40}")
        return bool(raw)
    if kind in ("int", "SymInt") or (kind == "Scalar" and isinstance(raw, int)):
        return as_integer(raw, field)
    if kind in ("float", "Scalar"):
        return _float(raw, field)
    return as_text(raw, field)
