"""Phrases that every kind of report shares."""

import json
from collections.abc import Iterable

from opwitness.model.case import Alias, Case
from opwitness.model.case_file import encode_plan
from opwitness.model.run import Entry, Run
from opwitness.model.schema import Schema
from opwitness.model.tensor import Tensor, dense_strides
from opwitness.model.values import runs

_MOST_VALUE_CHARACTERS = 100


def printable(text: str) -> str:
    """One line with nothing that a terminal or parser would act on."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def describe_witness(schema: Schema, case: Case) -> str:
    """A line for each argument that is not at its default."""
    lines = []
    for number, args in enumerate(case.calls, 1):
        indent = "  " * (len(case.calls) > 1)
        lines += [f"call {number}:"] if indent else []
        given = schema.without_defaults(args)
        lines += [f"{indent}{name} = {_describe(value)}" for name, value in given.items()]
    if plan := encode_plan(case.plan):
        lines.append(f"plan = {json.dumps(plan)}")
    return "\n".join(lines)


def _describe(value: object) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_describe, value))}]"
    if isinstance(value, Alias):
        return value.name
    if not isinstance(value, Tensor):
        return printable(str(value))
    spec = value.spec
    parts = []
    for pattern, times in runs(value):
        listed = ", ".join(map(str, pattern))
        parts.append(listed if times == 1 else f"({listed}) x {times}")
    values = ", ".join(parts)
    if len(values) > _MOST_VALUE_CHARACTERS:
        values = values[:_MOST_VALUE_CHARACTERS].rpartition(", ")[0] + ", ..."
    strides = f" strides {list(spec.strides)}" if spec.strides != dense_strides(spec.shape) else ""
    offset = f" offset {spec.offset}" if spec.offset else ""
    return f"{spec.dtype}{list(spec.shape)}{strides}{offset} {{{values}}}"


def grouped(entries: Iterable[Entry]) -> list[list[Entry]]:
    """Findings with one cause together, the most urgent first."""
    groups: dict[object, list[Entry]] = {}
    for entry in sorted(entries, key=lambda entry: entry.rank):
        groups.setdefault((entry.group or entry.id, entry.under_test), []).append(entry)
    return list(groups.values())


def sections(entries: Iterable[Entry]) -> list[tuple[str, list[list[Entry]]]]:
    groups = grouped(entries)
    titles = {True: "In the code under test", False: "In PyTorch itself (these do not block)"}
    found = [(titles[side], [g for g in groups if g[0].under_test == side]) for side in titles]
    return [(title, members) for title, members in found if members]


def caveats(run: Run) -> str:
    """Sentences on what the run left undone, each after a space."""
    text = "" if run.complete else " The run was interrupted."
    if run.unexamined:
        text += f" Time ran out with {plural(run.unexamined, 'more symptom')} to examine."
    return text


def verdict(entries: list[Entry]) -> str:
    if not entries:
        return "No findings."
    blocking = sum(entry.blocking for entry in entries)
    defects = plural(len(grouped(entries)), "distinct defect")
    return f"{plural(len(entries), 'finding')} ({defects}); {blocking or 'none'} blocking."
