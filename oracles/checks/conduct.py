"""Checks for what is wrong on any call, whatever the reference says."""

from collections.abc import Iterator

from opwitness.model import kinds
from opwitness.model.contract import OVERWRITES
from opwitness.model.outcome import FILL
from opwitness.model.problem import Assertion, Problem
from opwitness.oracles.observation import Observation


def survives(seen: Observation) -> Iterator[Problem]:
    outcome = seen.outcome
    # Aborting on a failed check is one way to refuse an illegal call.
    if outcome.died and not (seen.call.rule and outcome.failed_a_check):
        yield seen.located(kinds.KINDS.by_name[outcome.status], outcome.message)


def keeps_inputs(seen: Observation) -> Iterator[Problem]:
    outcome, allowance = seen.outcome, seen.allowance
    if not outcome.mutated or outcome.died:
        return
    for label in (outcome.mutated, *outcome.also_mutated):
        if allowance and allowance.contract.may_overwrite(label):
            allowance.note(OVERWRITES)
            continue
        assertion = Assertion(kinds.MUTATES_INPUT.name, label)
        yield seen.problem(kinds.MUTATES_INPUT, f"changed its input `{label}`", assertion)
        return


def gives_up_outputs(seen: Observation) -> Iterator[Problem]:
    if (output := seen.outcome.reused) is not None:
        detail = f"output {output} is in memory that the next call overwrites"
        assertion = Assertion(kinds.REUSES_OUTPUT.name, FILL, output=output)
        yield seen.problem(kinds.REUSES_OUTPUT, detail, assertion)
