"""The case file: JSON that a person can read in a diff and type by hand."""

import json
import math
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, cast, get_args

import msgspec

from opwitness.errors import FieldError, OpwitnessError
from opwitness.model.arguments import ArgumentReader, encode_args
from opwitness.model.case import (
    Args,
    Case,
    Derivation,
    Inference,
    Lowering,
    Plan,
    PlanSource,
    first_difference,
    plan_fields,
    tensors_in,
)
from opwitness.model.dtypes import parse_dtype
from opwitness.model.expectation import Expectation, decode_expectation
from opwitness.model.fields import as_integer, as_list, as_object, as_sizes, as_text, parse_nested
from opwitness.model.launches import Config
from opwitness.model.limits import MAX_CALLS, MAX_ELEMENTS, MAX_FILE_BYTES, VECTOR_BITS
from opwitness.model.schema import Schema
from opwitness.model.tensor import Shape
from opwitness.system.files import read_text

FORMAT = 1
_KEYS = ("format", "schema", "note", "args", "calls", "plan", "expect", "targets")
_PLAN_KEYS = (
    *("from", "dtypes", "shapes", "bounds"),
    *("inference", "lowering", "separate", "vector_bits", "malformed", "config"),
)

# Given an op's name, and the text of its schema if the file has one.
FindSchema = Callable[[str, str], Schema]
# By its key in a plan: how to read a derived call's settings for a case.
DerivedFields = Mapping[str, Callable[[object, Case], Derivation]]


class CaseFile(msgspec.Struct, frozen=True):
    case: Case
    schema: Schema
    note: str = ""
    expect: tuple[Expectation, ...] = ()
    targets: tuple[str, ...] = ()  # Those that have run it, besides the ones in `expect`.


def read_case_file(path: Path, find_schema: FindSchema, derived: DerivedFields) -> CaseFile:
    text = read_text(path, max_bytes=MAX_FILE_BYTES)
    try:
        return parse_case_file(text, find_schema, derived)
    except FieldError as error:
        raise OpwitnessError(f"{path}: {error}") from None


def parse_case_file(text: str, find_schema: FindSchema, derived: DerivedFields) -> CaseFile:
    raw = _parse_json(text)
    # Checked first, since a newer format's fields would be reported as misspelt.
    if isinstance(raw, dict) and as_integer(raw.get("format", FORMAT), "format", 1) > FORMAT:
        raise FieldError("format", f"{raw['format']} is newer than this opwitness, which reads 1")
    given = as_object(raw, "", required=("op",), optional=_KEYS)
    schema = find_schema(as_text(given["op"], "op"), as_text(given.get("schema") or "", "schema"))
    calls = _decode_calls(given, schema)
    case = _with_plan(Case(schema.op, calls), given.get("plan"), schema, derived)
    if not case.plan.separate:
        _require_one_instance(schema, calls)
    expect = as_list(given.get("expect") or [], "expect")
    return CaseFile(
        case,
        schema,
        as_text(given.get("note") or "", "note"),
        tuple(decode_expectation(entry, f"expect[{at}]") for at, entry in enumerate(expect)),
        tuple(as_text(each, "targets") for each in as_list(given.get("targets") or [], "targets")),
    )


def _parse_json(text: str) -> object:
    if not text.strip():
        raise FieldError("", "the file is empty")
    try:
        return parse_nested(partial(json.loads, object_pairs_hook=_refuse_repeated_keys), text)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise FieldError(place, f"not valid JSON: {_slip(text, error.pos) or error.msg}") from None
    except ValueError:
        raise FieldError("", "a number has too many digits") from None


def _slip(text: str, at: int) -> str | None:
    """Name a common typing mistake, where the JSON parser's own message would not."""
    if text.startswith(("//", "/*", "#"), at):
        return 'it has no comments; a case takes a "note"'
    if text.startswith(("]", "}"), at) and text[:at].rstrip().endswith(","):
        return "a comma follows the last item"
    if text.startswith(("True", "False", "None"), at):
        return "it spells these true, false and null"
    return "remove the Markdown fence" if text.startswith("```", at) else None


def _refuse_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in pairs:
        if key in result:
            raise FieldError(key[:80], "given twice")
        result[key] = value
    return result


def _decode_calls(given: dict[str, Any], schema: Schema) -> tuple[Args, ...]:
    reader = ArgumentReader(schema)
    if ("args" in given) == ("calls" in given):
        raise FieldError("args", 'a case has either "args" or "calls"')
    if "args" in given:
        return (reader.read(given["args"], "args"),)
    raw = as_list(given["calls"], "calls")
    if not 1 <= len(raw) <= MAX_CALLS:
        raise FieldError("calls", f"a case has 1 to {MAX_CALLS} calls, not {len(raw)}")
    return tuple(reader.read(call, f"calls[{at}]") for at, call in enumerate(raw))


def _require_one_instance(schema: Schema, calls: tuple[Args, ...]) -> None:
    for at, call in enumerate(calls):
        if name := first_difference(schema, calls[0], call):
            cause = "only sizes, layouts and values may change between calls to one instance"
            raise FieldError(f"calls[{at}].{name}", cause)


def _with_plan(case: Case, raw: object, schema: Schema, derived: DerivedFields) -> Case:
    if raw is None:
        return case
    raw = {"from": raw} if isinstance(raw, str) else raw
    given = as_object(raw, "plan", optional=(*_PLAN_KEYS, *derived))
    case = Case(case.op, case.calls, _decode_plan(given, schema, case.calls))
    for key, decode in derived.items():
        if given.get(key) is not None:
            case = case.with_plan(derived=(*case.plan.derived, decode(given[key], case)))
    return case


def _decode_plan(given: dict[str, Any], schema: Schema, calls: tuple[Args, ...]) -> Plan:
    dtypes, shapes = (as_list(given.get(key, []), f"plan.{key}") for key in ("dtypes", "shapes"))
    if max(len(dtypes), len(shapes)) > schema.returns and schema.returned != "list":
        raise FieldError("plan", f"lists more outputs than the op's {schema.returns}")
    ranks = {label: tensor.ndim for label, tensor in tensors_in(calls[0])}
    bounds = []
    for label, sizes in as_object(given.get("bounds", {}), "plan.bounds", optional=ranks).items():
        bounds.append((label, _planned_shape(sizes, f"plan.bounds.{label}")))
        if len(sizes) != ranks[label]:
            raise FieldError(f"plan.bounds.{label}", f"needs {ranks[label]} entries")
    return Plan(
        _choice(given, "from", PlanSource),
        tuple(None if dtype is None else parse_dtype(dtype, "plan.dtypes") for dtype in dtypes),
        tuple(None if sizes is None else _planned_shape(sizes, "plan.shapes") for sizes in shapes),
        tuple(bounds),
        _choice(given, "inference", Inference),
        _choice(given, "lowering", Lowering),
        separate=_decode_separate(given),
        vector_bits=_decode_vector_bits(given.get("vector_bits", VECTOR_BITS[0])),
        malformed=_flag(given, "malformed"),
        config=_decode_config(given.get("config", {})),
    )


def _choice(plan: dict[str, Any], key: str, choices: object) -> Any:
    return None if plan.get(key) is None else as_text(plan[key], f"plan.{key}", get_args(choices))


def _flag(plan: dict[str, Any], key: str) -> bool:
    if not isinstance(flag := plan.get(key, False), bool):
        raise FieldError(f"plan.{key}", f"expected true or false, got {flag!r:.40}")
    return flag


def _decode_separate(plan: dict[str, Any]) -> bool:
    separate = _flag(plan, "separate")
    if separate and plan.get("bounds"):
        raise FieldError("plan.separate", "calls to separate instances share no bounds")
    return separate


def _decode_config(raw: object) -> Config:
    if not isinstance(raw, dict):
        raise FieldError(
            "plan.config", f"expected a configuration for each kernel, got {raw!r:.40}"
        )
    return tuple((kernel, as_text(text, f"plan.config.{kernel}")) for kernel, text in raw.items())


def _decode_vector_bits(raw: object) -> int:
    if raw not in VECTOR_BITS:
        expected = ", ".join(map(str, VECTOR_BITS))
        raise FieldError("plan.vector_bits", f"expected one of {expected}, got {raw!r:.40}")
    return 0 if raw == VECTOR_BITS[0] else VECTOR_BITS[VECTOR_BITS.index(raw)]


def _planned_shape(raw: object, field: str) -> Shape:
    shape = as_sizes(raw, field)
    if math.prod(max(size, 1) for size in shape) > MAX_ELEMENTS:
        raise FieldError(field, f"past the limit of {MAX_ELEMENTS} elements")
    return shape


def encode_plan(plan: Plan) -> object:
    given = plan_fields(plan)
    return plan.source if set(given) <= {"from"} else given


def format_case_file(stored: CaseFile) -> str:
    """The file's text, with one argument a line so that a diff shows which one changed."""
    calls = [encode_args(stored.schema, args) for args in stored.case.calls]
    return _format(stored, calls, _inline)


def rewrite_case_file(original: str, stored: CaseFile) -> str:
    """`stored`, with its arguments as `original` spells them, which may be far shorter than ours.

    Raises `FieldError` if the result would be past a limit, and so could not be read again.
    """
    raw = cast("dict[str, Any]", _parse_json(original))
    calls = raw["calls"] if "calls" in raw else [raw["args"]]
    derived = {each.key: lambda *_, each=each: each for each in stored.case.plan.derived}
    for separators in ((", ", ": "), (",", ":")):
        text = _format(
            stored, calls, partial(json.dumps, ensure_ascii=False, separators=separators)
        )
        if len(text.encode(errors="backslashreplace")) <= MAX_FILE_BYTES:
            parse_case_file(text, lambda *_: stored.schema, derived)
            return text
    raise FieldError("", f"would be larger than the limit of {MAX_FILE_BYTES >> 20} MiB")


def _format(stored: CaseFile, calls: list[dict[str, Any]], spell: Callable[[object], str]) -> str:
    case = stored.case
    fields = {"format": _inline(FORMAT), "op": _inline(case.op)}
    if stored.schema.text:
        fields["schema"] = _inline(stored.schema.text)
    if stored.note:
        fields["note"] = _inline(stored.note)
    calls = [{name: spell(value) for name, value in call.items()} for call in calls]
    if len(calls) == 1:
        fields["args"] = _object(calls[0], depth=1)
    else:
        fields["calls"] = _block("[", [_object(call, depth=2) for call in calls], "]", depth=1)
    if plan := encode_plan(case.plan):
        fields["plan"] = _inline(plan)
    if stored.targets:
        fields["targets"] = _inline(stored.targets)
    if stored.expect:
        fields["expect"] = _block("[", list(map(_format_entry, stored.expect)), "]", depth=1)
    return _object(fields, depth=0) + "\n"


def _format_entry(entry: Expectation) -> str:
    """What the defect is takes a line of its own, after what people write and read."""
    fields = msgspec.to_builtins(entry)
    parts = [
        f'"{key}": {_inline(fields.pop(key))}' for key in ("shows", "trigger") if key in fields
    ]
    return ",\n     ".join([_inline(fields).removesuffix("}"), *parts]) + "}"


def _inline(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False)


def _object(fields: dict[str, str], depth: int) -> str:
    return _block("{", [f"{_inline(key)}: {text}" for key, text in fields.items()], "}", depth)


def _block(opening: str, lines: list[str], closing: str, depth: int) -> str:
    indent = "  " * depth
    body = ",\n".join(f"{indent}  {line}" for line in lines)
    return f"{opening}\n{body}\n{indent}{closing}"
