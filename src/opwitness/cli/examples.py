"""The calls that `fuzz --examples` and `--model` start from."""

from collections.abc import Sequence
from pathlib import Path

from opwitness.errors import OpwitnessError
from opwitness.fuzz.corpus.files import read_cases
from opwitness.fuzz.ops.inferred.model_file import calls_in_model
from opwitness.fuzz.ops.registry import all_ops
from opwitness.model.case import Args
from opwitness.oracles.targets.target import Target


def read_examples(places: Sequence[Path]) -> dict[str, list[Args]]:
    given = read_cases(places)
    given.errors |= given.without_record
    given.require_readable()
    if places and not given.cases:
        raise OpwitnessError(f"no example calls in {', '.join(map(str, places))}")
    examples: dict[str, list[Args]] = {}
    for path, stored in given.cases.items():
        if stored.case.op not in all_ops():
            raise OpwitnessError(f"{path}: {stored.case.op} is not loaded; --import loads it")
        examples.setdefault(stored.case.op, []).extend(stored.case.calls)
    return examples


def read_model(path: Path, target: Target) -> tuple[dict[str, list[Args]], dict[str, str]]:
    """The calls of the ops that can be fuzzed, and the reason for each of the others."""
    calls, lacking = calls_in_model(path), {}
    kernels = target.executor.ops if target.executor else ()
    for name in list(calls):
        op = all_ops().get(name)
        if op is None or not target.has(op.spec):
            is_lacking = op is not None or (kernels and name not in kernels)
            reason = "the target lacks it" if is_lacking else "opwitness has no record for it"
            lacking[name] = reason
            del calls[name]
    if not calls:
        used = ", ".join(lacking) or "none"
        raise OpwitnessError(f"{target.name} has none of the ops of {path}, which uses {used}")
    return calls, lacking
