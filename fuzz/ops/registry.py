"""Finds op records by name, pattern or set."""

import dataclasses
import fnmatch
import importlib
import pkgutil
from collections.abc import Sequence
from functools import cache

from msgspec.structs import replace

from opwitness.errors import FieldError, OpwitnessError, suggestion
from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.ops import aten, executorch, fbgemm, int8, llm
from opwitness.fuzz.ops.llm.members import MEMBERS
from opwitness.fuzz.ops.variants import variants_of
from opwitness.model.names import dotted, overload_name
from opwitness.model.schema import Schema
from opwitness.oracles.pytorch import internals
from opwitness.oracles.targets.target import Target

_HOW_TO_LOAD = "; --import loads a custom op"
_LONGEST_SCHEMA = 4000


class NoRecordError(OpwitnessError):
    """The op exists in torch, but we cannot judge it."""


@cache
def all_ops() -> dict[str, Op]:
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


def register(op: Op) -> None:
    """Add a user's op, or put it in place of the record with its name."""
    all_ops()[op.name] = op


def find_schema(name: str, text: str = "") -> Schema:
    """The schema for the op that a case file names. `text` describes one that is not loaded."""
    full_name = overload_name(name)
    if full_name in all_ops():
        return all_ops()[full_name].schema
    if text and not internals.is_built_in(full_name):
        return _described(full_name, text)
    if internals.has_op(full_name):
        raise NoRecordError(f"opwitness has no record for {full_name}")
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
    """The ops that the command line names; with no patterns, all that the target has."""
    available = [op for _, op in sorted(all_ops().items()) if target.has(op.spec)]
    if not patterns and not available:
        names = ", ".join(target_ops_without_records(target)) or "none"
        raise OpwitnessError(
            f"opwitness has no record for any op of {target.name}, which has {names}"
        )
    chosen: set[Op] = set()
    for pattern in patterns:
        named = {op for op in all_ops().values() if _matches(dotted(pattern), op)}
        if pattern == "@custom":  # An imported library may bring ops that have records.
            named |= {all_ops()[name] for name in target.user_code.ops & all_ops().keys()}
        named = {op for op in named if not _repeats_a_record(op)} or named
        for name, reason in () if named else target.left_out.items():
            if is_named_by(pattern, name):
                raise OpwitnessError(f"{name} cannot be fuzzed, since {reason}")
        if not named:
            raise OpwitnessError(_explain_unknown(pattern))
        if named.isdisjoint(available):
            listing = f"`opwitness ops --target {target.name}` lists its ops"
            if all("custom" in op.sets for op in named):
                listing = "`--target torch` judges a custom op's own eager and fake kernels"
            raise OpwitnessError(f"the target {target.name} does not have {pattern}; {listing}")
        chosen |= named
    if patterns:
        return [op for op in available if op in chosen]
    # Under `torch`, our own references are judged only if they are asked for by name.
    tested = (op for op in available if target.executor or target.adopt(op.spec).is_torch_op)
    return [op for op in tested if not _repeats_a_record(op)]


def _repeats_a_record(op: Op) -> bool:
    """Whether it is the `out` form behind a library's op, whose calls could only be guessed."""
    recorded = all_ops().get(f"{op.name.rpartition('.')[0]}.default") if op.schema.outs else None
    return recorded is not None and recorded.spec.needs_library


def target_ops_without_records(target: Target) -> list[str]:
    names = sorted(target.executor.ops - all_ops().keys()) if target.executor else []
    return [name if internals.has_op(name) else _with_hint(name) for name in names]


def kernels_left_out(target: Target) -> dict[str, str]:
    """The target's kernels that cannot be fuzzed, each with the reason."""
    unrecorded = dict.fromkeys(target_ops_without_records(target), "opwitness has no record for it")
    by_executor = target.executor.left_out if target.executor else {}
    return {**by_executor, **unrecorded, **target.left_out}


def _with_hint(name: str) -> str:
    hint = _did_you_mean(name).removeprefix("; ")
    return f"{name} ({hint})" if hint else name


def _spellings(name: str) -> tuple[str, ...]:
    namespace, packet, overload = name.split(".")
    return name, f"{namespace}.{packet}", f"{packet}.{overload}", packet


def _matches(pattern: str, op: Op) -> bool:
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
        sets = sorted({"@custom", *(f"@{name}" for op in all_ops().values() for name in op.sets)})
        hint = suggestion(pattern, sets) or "."
        return f"unknown set {pattern!r}{hint} The sets are {', '.join(sets)}."
    if internals.has_op(overload_name(pattern)):
        return f"opwitness has no record for {pattern}; `opwitness ops` lists the ops that it knows"
    hint = _did_you_mean(pattern) or f"; `opwitness ops` lists them{_HOW_TO_LOAD}"
    return f"unknown op {pattern!r}{hint}"


def _did_you_mean(name: str) -> str:
    return suggestion(dotted(name), {word for op in all_ops() for word in _spellings(op)})
