"""Checks for what is wrong on any call, whatever the reference says."""

from collections.abc import Iterator

from opwitness.model import kinds
from opwitness.model.problem import Assertion, Problem
from opwitness.oracles.observation import Observation


def survives(seen: Observation) -> Iterator[Problem]:
    outcome = seen.outcome
    # Aborting on a failed check is one way to refuse an illegal call.
    if outcome.died and not (seen.call.rule and outcome.failed_a_check):
        yield seen.located(kinds.KINDS.by_name[outcome.status], outcome.message)


def keeps_inputs(seen: Observation) -> Iterator[Problem]:
    if (label := seen.outcome.mutated) and not seen.outcome.died:
        assertion = Assertion(kinds.MUTATES_INPUT.name, label)
        yield seen.problem(kinds.MUTATES_INPUT, f"changed its input `{label}`", assertion)
