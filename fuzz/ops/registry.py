"""Finds op records by name, pattern or set."""

import dataclasses
import fnmatch
import importlib
import pkgutil
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import filterfalse

from msgspec.structs import replace

from opwitness.errors import FieldError, OpwitnessError, suggestion
from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.ops import aten, executorch, fbgemm, int8, llm
from opwitness.fuzz.ops.llm.members import MEMBERS
from opwitness.fuzz.ops.seeded import catalog, store
from opwitness.fuzz.ops.seeded.records import seeded_record
from opwitness.fuzz.ops.variants import variant_of, variants_of
from opwitness.model.names import dotted, overload_name
from opwitness.model.schema import Schema
from opwitness.oracles.pytorch import internals
from opwitness.oracles.targets.target import Target

ATEN = "@aten"

_HOW_TO_LOAD = "; --import loads a custom op"
_LONGEST_SCHEMA = 4000


class NoRecordError(OpwitnessError):
    """The op exists in torch, but we cannot judge it."""


@cache
def all_ops() -> dict[str, Op]:
    """The hand-written records, and those that were registered. `find_op` also has seeded ones."""
    names = [
        module.name
        for package in (aten, executorch, fbgemm, int8, llm)
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
    ]
    ops = [op for name in names for op in getattr(importlib.import_module(name), "OPS", ())]
    ops += [variant for op in ops for variant in variants_of(op)]
    return {op.name: _with_its_sets(op) for op in sorted(ops, key=lambda op: op.name)}


def _with_its_sets(op: Op) -> Op:
    return dataclasses.replace(op, sets=(*op.sets, "llm")) if op.name in MEMBERS else op


def find_op(name: str) -> Op | None:
    """An op's record. That of a seeded op is made now, and reads no seeds until it draws."""
    return all_ops().get(name) or _seeded(name)


@cache
def _seeded(name: str) -> Op | None:
    if not catalog.has(name) or catalog.why_left_out(name):
        return None
    if (functional := catalog.functional_form(name)) is None:
        return seeded_record(name)
    if (source := find_op(functional)) is None:
        return None
    # A record may know that its op writes an argument, where the schemas do not say so.
    schema = internals.schema_of(name).writing(source.schema.written)
    return dataclasses.replace(variant_of(source, schema), sets=())


def known_op(name: str) -> Op:
    """The record of an op that is known to have one."""
    op = find_op(name)
    assert op, name
    return op


class _EveryOp(dict[str, Op]):
    def __missing__(self, name: str) -> Op:
        return known_op(name)


def every_op() -> Mapping[str, Op]:
    """For looking up the records of cases that have been read."""
    return _EveryOp(all_ops())


def how_reached(name: str) -> str | None:
    """Where an op's calls come from, in words; `None` if nothing gives any. It may read seeds."""
    if (op := find_op(name)) is None:
        return None
    if functional := op.spec.functional:
        return how_reached(functional.schema.op) and f"derived from {functional.schema.op}"
    if name in all_ops():
        return "its own record"
    source = store.sources().get(name)
    return source and f"seeded with {source}"


def why_not_reached(name: str) -> str:
    """The reason for an ATen overload for which `how_reached` has no answer."""
    for each in filter(None, (name, catalog.functional_form(name))):
        if reason := catalog.why_left_out(each):
            return reason
    return "no sample of OpInfo's or of ours calls it with dense tensors"


def ops_named_by(pattern: str) -> list[Op]:
    """The records that a name, a glob or a set stands for. A seeded one may prove to lack seeds."""
    named = [op for op in all_ops().values() if _matches(dotted(pattern), op)]
    names = (name for name in catalog.overloads() if name not in all_ops())
    if pattern != ATEN:
        names = (name for name in names if is_named_by(pattern, name))
    return named + list(filter(None, map(find_op, names)))


def register(op: Op) -> None:
    """Add a user's op, or put it in place of the record with its name."""
    all_ops()[op.name] = op


def find_schema(name: str, text: str = "") -> Schema:
    """The schema for the op that a case file names. `text` describes one that is not loaded."""
    full_name = overload_name(name)
    if op := find_op(full_name):
        return op.schema
    if text and not internals.is_built_in(full_name):
        return _described(full_name, text)
    if internals.has_op(full_name):
        reason = f", since {why_not_reached(full_name)}" if catalog.has(full_name) else ""
        raise NoRecordError(f"opwitness has no record for {full_name}{reason}")
    hint = _did_you_mean(name) + ("" if internals.is_built_in(full_name) else _HOW_TO_LOAD)
    raise FieldError("op", f"unknown op {name!r:.80}{hint.replace('?;', '?')}")


def _described(name: str, text: str) -> Schema:
    try:
        schema = internals.parse_schema(text[:_LONGEST_SCHEMA])
    except (RuntimeError, TypeError, ValueError, IndexError):
        raise FieldError("schema", f"{text!r:.80} is not the schema of a torch op") from None
    if schema.op != name:
        raise FieldError("schema", f"describes {schema.op}, and not {name:.80}")
    return replace(schema, text=text)


def select_ops(patterns: Sequence[str], target: Target) -> list[Op]:
    """The ops that the command line names.

    With no patterns, they are all that the target has. Of the seeded ones, those are only the ones
    that it lists a kernel for.
    """
    if patterns:
        chosen = {op.name: op for pattern in patterns for op in _select(pattern, target)}
        return [op for _, op in sorted(chosen.items())]
    names = {*all_ops(), *filter(how_reached, target.executor.ops if target.executor else ())}
    if not (available := [op for op in map(known_op, sorted(names)) if target.has(op.spec)]):
        listed = ", ".join(target_ops_without_records(target)) or "none"
        raise OpwitnessError(
            f"opwitness has no record for any op of {target.name}, which has {listed}"
        )
    # Under `torch`, our own references are judged only if they are asked for by name.
    tested = (op for op in available if target.executor or target.adopt(op.spec).is_torch_op)
    return [op for op in tested if not _repeats_a_record(op)]


def _select(pattern: str, target: Target) -> list[Op]:
    named = set(ops_named_by(pattern))
    if pattern == "@custom":  # An imported library may bring ops that have records.
        named |= {all_ops()[name] for name in target.user_code.ops & all_ops().keys()}
    named = {op for op in named if not _repeats_a_record(op)} or named
    had = [op for op in named if target.has(op.spec)]
    if reached := [op for op in had if how_reached(op.name)]:
        return reached
    if named and not had:
        listing = f"`opwitness ops --target {target.name}` lists its ops"
        if all("custom" in op.sets for op in named):
            listing = "`--target torch` judges a custom op's own eager and fake kernels"
        raise OpwitnessError(f"the target {target.name} does not have {pattern}; {listing}")
    for name in (
        name for name in (*target.left_out, *catalog.overloads()) if is_named_by(pattern, name)
    ):
        reason = target.left_out.get(name) or why_not_reached(name)
        raise OpwitnessError(f"{name} cannot be fuzzed, since {reason}")
    raise OpwitnessError(_explain_unknown(pattern))


def _repeats_a_record(op: Op) -> bool:
    """Whether it is the `out` form behind a library's op, whose calls could only be guessed."""
    recorded = all_ops().get(f"{op.name.rpartition('.')[0]}.default") if op.schema.outs else None
    return recorded is not None and recorded.spec.needs_library


def target_ops_without_records(target: Target) -> list[str]:
    names = sorted(filterfalse(how_reached, target.executor.ops)) if target.executor else []
    return [name if internals.has_op(name) else _with_hint(name) for name in names]


def kernels_left_out(target: Target) -> dict[str, str]:
    """The target's kernels that cannot be fuzzed, each with the reason."""
    unrecorded = {
        name: why_not_reached(name) if catalog.has(name) else "opwitness has no record for it"
        for name in target_ops_without_records(target)
    }
    by_executor = target.executor.left_out if target.executor else {}
    return {**by_executor, **unrecorded, **target.left_out}


def overloads_left_out(patterns: Sequence[str], target: Target) -> dict[str, str]:
    """The reason for each overload that the patterns name, and that cannot be fuzzed."""
    kernels = target.executor.ops if target.executor else target.ops
    names = (name for name in catalog.overloads() if not kernels or name in kernels)
    named = (name for name in names if any(p == ATEN or is_named_by(p, name) for p in patterns))
    return {name: why_not_reached(name) for name in filterfalse(how_reached, named)}


def _with_hint(name: str) -> str:
    hint = _did_you_mean(name).removeprefix("; ")
    return f"{name} ({hint})" if hint else name


def _spellings(name: str) -> tuple[str, ...]:
    namespace, packet, overload = name.split(".")
    return name, f"{namespace}.{packet}", f"{packet}.{overload}", packet


def _matches(pattern: str, op: Op) -> bool:
    if pattern == ATEN:
        return op.schema.is_aten
    if pattern.startswith("@"):
        return pattern[1:] in op.sets
    return is_named_by(pattern, op.name)


def is_named_by(pattern: str, name: str) -> bool:
    return any(fnmatch.fnmatchcase(spelling, dotted(pattern)) for spelling in _spellings(name))


def _explain_unknown(pattern: str) -> str:
    if pattern == "@custom":
        return (
            "@custom is empty, since no custom op is loaded; name the file or module that "
            "registers yours, as in `--import my_ops.py`"
        )
    if pattern.startswith("@"):
        sets = sorted(
            {ATEN, "@custom", *(f"@{name}" for op in all_ops().values() for name in op.sets)}
        )
        hint = suggestion(pattern, sets) or "."
        return f"unknown set {pattern!r}{hint} The sets are {', '.join(sets)}."
    if internals.has_op(overload_name(pattern)):
        return f"opwitness has no record for {pattern}; `opwitness ops` lists the ops that it knows"
    hint = _did_you_mean(pattern) or f"; `opwitness ops` lists them{_HOW_TO_LOAD}"
    return f"unknown op {pattern!r}{hint}"


def _did_you_mean(name: str) -> str:
    known = (*all_ops(), *catalog.overloads())
    return suggestion(dotted(name), {word for op in known for word in _spellings(op)})
