"""What reports say of contracts: what each excused, and the lines of one that is offered."""

import json
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from opwitness.errors import listing, printable
from opwitness.model.contract import ACCUMULATE, ERROR, ERROR_KEYS, OUTPUTS, OVERWRITES
from opwitness.model.run import ContractEntry, Entry, Run
from opwitness.model.tally import Excused
from opwitness.reports.words import plural

OFFER_HEADING = "If that is by design, this contract allows it"

_MOST_OPS_NAMED = 3


class Summary(NamedTuple):
    """One contract, with each of its terms beside what that did."""

    ops: str
    reason: str
    terms: list[tuple[str, str]]


def summaries(run: Run) -> list[Summary]:
    """One for each set of ops that have the same contract."""
    alike: dict[object, list[str]] = {}
    for op, contract in run.contracts.items():
        if op in run.ops:
            alike.setdefault((contract.reason, *contract.terms.items()), []).append(op)
    found = []
    for ops in alike.values():
        contract, more = run.contracts[ops[0]], len(ops) - _MOST_OPS_NAMED
        named = listing([*ops[:_MOST_OPS_NAMED], f"{more} more"] if more > 1 else ops)
        terms = [(printable(term), effect) for term, effect in _terms(run, ops, contract)]
        found.append(Summary(printable(named), printable(contract.reason), terms))
    return found


def _terms(run: Run, ops: list[str], contract: ContractEntry) -> Iterator[tuple[str, str]]:
    lines: dict[str, list[str]] = {}
    for key, value in contract.terms.items():
        lines.setdefault(ERROR if key in ERROR_KEYS else key, []).append(f"{key} = {value}")
    compared = plural(sum(run.ops[op].compared for op in ops), "compared case")
    for key, terms in lines.items():
        excused = sum((run.ops[op].excused.get(key, Excused()) for op in ops), Excused())
        if key not in (ERROR, ACCUMULATE, OUTPUTS, OVERWRITES):
            effect = "no other inputs were tried"
        elif not excused.cases:
            effect = f"not needed in {compared}"
        else:
            effect = f"excused {excused.cases:,} of {compared}"
        if excused.cases and key in (ERROR, ACCUMULATE):
            share = f"{excused.share:.0%}" if excused.share >= 0.01 else "under 1%"
            effect += f", and the worst used {share} of its allowance"
        yield ", ".join(terms), effect


def summary_lines(run: Run) -> list[str]:
    lines = []
    for ops, reason, terms in summaries(run):
        lines.append(f"Contract for {ops}" + (f" ({reason}):" if reason else ":"))
        lines += [f"  {term}: {effect}" for term, effect in terms]
    return lines


def offer_lines(entry: Entry) -> list[str]:
    """The lines to paste into the configuration; none if no contract would settle the finding."""
    if not entry.offer:
        return []
    lines = [
        "[[contract]]  # [[tool.opwitness.contract]] in pyproject.toml",
        f"ops = {json.dumps([entry.op])}",
        *(f"{key} = {value}" for key, value in entry.offer.items()),
    ]
    if entry.op.startswith("user."):
        lines.append(f"# Or, in Python: contract={_in_python(entry.offer)}")
    return list(map(printable, lines))


def _in_python(terms: Mapping[str, str]) -> str:
    """An offer has no tables, so only its booleans are spelled otherwise than in TOML."""
    items = (f'"{key}": {"True" if value == "true" else value}' for key, value in terms.items())
    return f"{{{', '.join(items)}}}"
