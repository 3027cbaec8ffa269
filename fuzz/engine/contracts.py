"""Finds the ops that each configured contract names."""

from collections.abc import Collection, Iterable, Sequence

from opwitness.errors import FieldError, suggestion
from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.ops.registry import all_ops, is_named_by, known_op, ops_named_by
from opwitness.model.contract import Contract, merged
from opwitness.model.fields import member
from opwitness.model.run import ContractEntry
from opwitness.oracles.targets.target import Target


def contracts_by_op(
    contracts: Sequence[Contract], left_out: Collection[str], *, must_match: bool
) -> dict[str, Contract]:
    """Each op's contract. With `must_match`, a pattern that names no op is an error."""
    found: dict[str, list[Contract]] = {}
    for contract in contracts:
        if names := _ops_of(contract, left_out, must_match=must_match):
            contract.check_names(*(known_op(name).schema for name in names))
        for name in names:
            found.setdefault(name, []).append(contract)
    for name, own in found.items():
        if declared := known_op(name).spec.contract:
            merged([declared, *own])  # If they contradict each other, say so before the search.
    return {name: merged(own) for name, own in found.items()}


def contract_entries(target: Target, ops: Iterable[Op]) -> dict[str, ContractEntry]:
    """What a run keeps of its ops' contracts."""
    held = {op.name: target.adopt(op.spec).contract for op in ops}
    return {op: ContractEntry(c.reason, c.terms()) for op, c in held.items() if c and c.terms()}


def idle_contracts(contracts: Sequence[Contract], target: Target) -> list[Contract]:
    """Those that name only ops which the target lacks. They may be meant for another."""

    def applies(contract: Contract) -> bool:
        names = _ops_of(contract, (), must_match=False)
        return any(target.has(known_op(name).spec) for name in names)

    return [each for each in contracts if not applies(each)]


def _ops_of(contract: Contract, left_out: Collection[str], *, must_match: bool) -> list[str]:
    names: set[str] = set()
    for pattern in contract.ops:
        named = [op.name for op in ops_named_by(pattern)]
        if must_match and not (named or any(is_named_by(pattern, name) for name in left_out)):
            cause = f"{pattern!r:.80} matches no op{_hint(pattern)}"
            raise FieldError(member(contract.source, "ops"), cause)
        names.update(named)
    return sorted(names)


def _hint(pattern: str) -> str:
    spellings = {f"@{name}" for op in all_ops().values() for name in op.sets}
    for name in all_ops():
        spellings |= {name, name.rpartition(".")[0], name.split(".")[1]}
    listed = "; `opwitness ops` lists them, and --import loads a custom op"
    return suggestion(pattern, spellings) or listed
