"""The op records. Each module in this package lists its own in `OPS`."""

import fnmatch
import importlib
import pkgutil
from collections.abc import Sequence
from functools import cache

from opwitness.errors import FieldError, OpwitnessError, suggestion
from opwitness.fuzz.op import Op
from opwitness.fuzz.variants import variants_of
from opwitness.model.names import dotted, overload_name
from opwitness.model.schema import Schema
from opwitness.oracles import torch_internals
from opwitness.oracles.targets.base import Target


class NoRecordError(OpwitnessError):
    """The op exists in torch, but we cannot judge it."""


@cache
def all_ops() -> dict[str, Op]:
    names = [f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__)]
    ops = [op for name in names for op in getattr(importlib.import_module(name), "OPS", ())]
    ops += [variant for op in ops for variant in variants_of(op)]
    return {op.name: op for op in sorted(ops, key=lambda op: op.name)}


def find_schema(name: str) -> Schema:
    """The schema for the op that a case file names."""
    full_name = overload_name(name)
    if full_name in all_ops():
        return all_ops()[full_name].schema
    if torch_internals.has_op(full_name):
        raise NoRecordError(f"opwitness has no record for {full_name}")
    raise FieldError("op", f"unknown op {name!r:.80}{_did_you_mean(name)}")


def select_ops(patterns: Sequence[str], target: Target) -> list[Op]:
    """The ops that the command line names; with no patterns, all that the target has."""
    available = [op for op in all_ops().values() if target.has(op.semantics)]
    if not patterns and not available:
        names = ", ".join(target_ops_without_records(target)) or "none"
        raise OpwitnessError(
            f"opwitness has no record for any op of {target.name}, which has {names}"
        )
    chosen: set[Op] = set()
    for pattern in patterns:
        named = {op for op in all_ops().values() if _matches(dotted(pattern), op)}
        if not named:
            raise OpwitnessError(_explain_unknown(pattern))
        if named.isdisjoint(available):
            listing = f"`opwitness ops --target {target.name}` lists its ops"
            raise OpwitnessError(f"the target {target.name} does not have {pattern}; {listing}")
        chosen |= named
    if patterns:
        return [op for op in available if op in chosen]
    # Under `torch`, our own references are judged only if they are asked for by name.
    return [op for op in available if target.kernels or op.semantics.is_torch_op]


def target_ops_without_records(target: Target) -> list[str]:
    names = sorted(target.kernels.ops - all_ops().keys()) if target.kernels else []
    return [name if torch_internals.has_op(name) else _with_hint(name) for name in names]


def kernels_left_out(target: Target) -> dict[str, str]:
    """The target's kernels that cannot be fuzzed, each with the reason."""
    unrecorded = dict.fromkeys(target_ops_without_records(target), "opwitness has no record for it")
    return {**(target.kernels.left_out if target.kernels else {}), **unrecorded}


def _with_hint(name: str) -> str:
    hint = _did_you_mean(name).removeprefix("; ")
    return f"{name} ({hint})" if hint else name


def _spellings(name: str) -> tuple[str, ...]:
    namespace, packet, overload = name.split(".")
    return name, f"{namespace}.{packet}", f"{packet}.{overload}", packet


def _matches(pattern: str, op: Op) -> bool:
    if pattern.startswith("@"):
        return pattern[1:] in op.sets
    return any(fnmatch.fnmatchcase(spelling, pattern) for spelling in _spellings(op.name))


def _explain_unknown(pattern: str) -> str:
    if pattern.startswith("@"):
        sets = sorted({f"@{name}" for op in all_ops().values() for name in op.sets})
        hint = suggestion(pattern, sets) or "."
        return f"unknown set {pattern!r}{hint} The sets are {', '.join(sets)}."
    if torch_internals.has_op(overload_name(pattern)):
        return f"opwitness has no record for {pattern}; `opwitness ops` lists the ops that it knows"
    return f"unknown op {pattern!r}{_did_you_mean(pattern) or '; `opwitness ops` lists them'}"


def _did_you_mean(name: str) -> str:
    return suggestion(dotted(name), {word for op in all_ops() for word in _spellings(op)})
