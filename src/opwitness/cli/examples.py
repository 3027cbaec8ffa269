"""The calls that `fuzz --examples` and `--model` start from."""

from collections.abc import Sequence
from pathlib import Path

from opwitness.errors import OpwitnessError
from opwitness.fuzz.corpus.files import read_cases
from opwitness.fuzz.ops.inferred.model_file import FUSED_OPS, NOT_LOADED, calls_in_model
from opwitness.fuzz.ops.registry import find_op, how_reached
from opwitness.model.case import Args, map_tensors
from opwitness.oracles.pytorch import internals
from opwitness.oracles.targets.target import Target


def read_examples(places: Sequence[Path]) -> dict[str, list[Args]]:
    given = read_cases(places)
    given.errors |= given.without_record
    given.require_readable()
    if places and not given.cases:
        raise OpwitnessError(f"no example calls in {', '.join(map(str, places))}")
    examples: dict[str, list[Args]] = {}
    for path, stored in given.cases.items():
        if find_op(stored.case.op) is None:
            raise OpwitnessError(f"{path}: {stored.case.op} is not loaded; --import loads it")
        examples.setdefault(stored.case.op, []).extend(stored.case.calls)
    return examples


def read_model(path: Path, target: Target) -> tuple[dict[str, list[Args]], dict[str, str]]:
    """The calls of the ops that can be fuzzed, and the reason for each of the others."""
    model = calls_in_model(path, [name for name in FUSED_OPS if _can_fuzz(target, name)])
    split = dict.fromkeys(sorted(model.split), "the target lacks it, so its parts stand in for it")
    used: dict[str, list[Args]] = {}
    lacking: dict[str, str] = {}
    for name, calls in model.calls.items():
        runs_as = next((each for each in (name, _copying(name)) if _can_fuzz(target, each)), None)
        if runs_as is None:
            lacking[name] = _why_lacking(target, name)
        else:
            used.setdefault(runs_as, []).extend(_laid_out_for(target, each) for each in calls)
    left_out = split | lacking | model.left_out
    if not used:
        names = ", ".join(left_out) or "none"
        raise OpwitnessError(f"{target.name} has none of the ops of {path}, which uses {names}")
    return used, left_out


def _can_fuzz(target: Target, name: str) -> bool:
    op = find_op(name)
    return bool(op and target.has(op.spec) and how_reached(name))


def _copying(name: str) -> str:
    """The op that a runtime without views runs in place of a view."""
    packet, _, overload = name.rpartition(".")
    is_view = name.startswith("aten.") and internals.writes_or_views(name)
    return f"{packet}_copy.{overload}" if is_view else name


def _why_lacking(target: Target, name: str) -> str:
    if name in target.left_out:
        return target.left_out[name]
    if not (target.executor or internals.has_op(name)):
        return NOT_LOADED
    kernels = target.executor.ops if target.executor else ()
    is_lacking = find_op(name) or (kernels and name not in kernels)
    return "the target lacks it" if is_lacking else "opwitness has no record for it"


def _laid_out_for(target: Target, args: Args) -> Args:
    """Where dim orders are all there is, each view is a copy, so what reads it sees no strides."""
    if not target.space.dim_orders:
        return args
    return map_tensors(
        args, lambda _, each: each if each.spec.is_channels_last else each.contiguous()
    )
