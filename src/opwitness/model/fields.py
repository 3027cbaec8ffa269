"""Checks on parsed JSON whose errors name the field."""

from collections.abc import Callable, Collection
from typing import Any

from opwitness.errors import FieldError, suggestion
from opwitness.model.limits import MAX_ELEMENTS, MAX_LIST_ITEMS, MAX_NESTING, MAX_RANK, MAX_TEXT


def member(field: str, key: str) -> str:
    return f"{field}.{key}" if field else key


def parse_nested(parse: Callable[[str], object], text: str) -> object:
    """`parse(text)`, unless lists and tables are nested past the limit."""
    too_deep = FieldError("", f"nested more deeply than the limit of {MAX_NESTING} levels")
    try:
        document = parse(text)
    except RecursionError:
        raise too_deep from None
    level: list[Any] = [document] if isinstance(document, list | dict) else []
    for _ in range(MAX_NESTING):
        members = (each.values() if isinstance(each, dict) else each for each in level)
        level = [item for items in members for item in items if type(item) in (list, dict)]
    if level:
        raise too_deep
    return document


def as_object(
    raw: object, field: str, *, required: Collection[str] = (), optional: Collection[str] = ()
) -> dict[str, Any]:
    if not isinstance(raw, dict):
        raise FieldError(field, f"expected an object, got {raw!r:.40}")
    known = [*required, *optional]
    for key in raw:
        if key not in known:
            hint = suggestion(key, known) or f"; expected one of {', '.join(known)}"
            raise FieldError(member(field, key[:80]), f"unknown field{hint}")
    for key in required:
        if key not in raw:
            raise FieldError(member(field, key), "missing")
    return raw


def as_list(raw: object, field: str) -> list[Any]:
    if not isinstance(raw, list):
        raise FieldError(field, f"expected a list, got {raw!r:.40}")
    if len(raw) > MAX_LIST_ITEMS:
        raise FieldError(field, f"{len(raw)} items are past the limit of {MAX_LIST_ITEMS}")
    return raw


def as_text(raw: object, field: str, choices: Collection[str] = ()) -> str:
    if not isinstance(raw, str):
        raise FieldError(field, f"expected a string, got {raw!r:.40}")
    if len(raw) > MAX_TEXT:
        raise FieldError(field, f"longer than the limit of {MAX_TEXT} characters")
    if choices and raw not in choices:
        hint = suggestion(raw, choices) or f"; expected one of {', '.join(choices)}"
        raise FieldError(field, f"unknown value {raw!r:.40}{hint}")
    return raw


def as_integer(raw: object, field: str, low: int = -(2**63), high: int = 2**63 - 1) -> int:
    if isinstance(raw, float) and raw.is_integer():
        raw = int(raw)
    if isinstance(raw, bool) or not isinstance(raw, int):
        raise FieldError(field, f"expected an integer, got {raw!r:.40}")
    if not low <= raw <= high:
        raise FieldError(field, f"{raw!r:.40} is outside the range {low} to {high}")
    return raw


def as_sizes(raw: object, field: str, most: int = MAX_ELEMENTS) -> tuple[int, ...]:
    sizes = as_list(raw, field)
    if len(sizes) > MAX_RANK:
        raise FieldError(field, f"rank {len(sizes)} is past the limit of {MAX_RANK}")
    return tuple(as_integer(size, field, 0, most) for size in sizes)
