"""The checks, in the order in which they run."""

import enum
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from opwitness.model.case import Args
from opwitness.model.paths import DECOMPOSITION, EAGER, FAKE, KERNEL, PATHS, ExecutionPath
from opwitness.model.problem import Problem
from opwitness.model.registry import Registry
from opwitness.oracles.checks import (
    conduct,
    layouts,
    legality,
    metadata,
    unjudged,
    unwritten,
    values,
)
from opwitness.oracles.observation import Call, Observation, Skip


class Stage(enum.Enum):
    """What a check waits for. Each of these is run for a whole round of cases at once."""

    OUTCOME = enum.auto()  # Its path's outcome, and eager's and fake's.
    REFERENCE = enum.auto()  # The float64 reference. Such a check sees eager's outcome.
    COMPARED = enum.auto()  # Every other check. It sees eager's outcome, on a compared case.


class Check(NamedTuple):
    name: str
    run: Callable[[Observation], Iterable[Problem | Skip]]
    paths: Collection[ExecutionPath] = tuple(PATHS.values())
    stage: Stage = Stage.OUTCOME
    # It finds nothing where a path returns just what eager does for a legal call, as most do.
    needs_difference: bool = False
    only_skips: bool = False  # It yields no problem, so one judged call of a sequence is enough.
    # For one that waits for `COMPARED`: calls to the reference that it will make. They are run in
    # advance, for a whole round at once.
    reference_runs: Callable[[Call], Sequence[Args]] = lambda _: ()


def _built_in(
    run: Callable[[Observation], Iterable[Problem | Skip]],
    *paths: ExecutionPath,
    stage: Stage = Stage.OUTCOME,
) -> Check:
    return Check(run.__name__, run, paths or tuple(PATHS.values()), stage, needs_difference=True)


CHECKS = Registry(
    "check",
    [
        _built_in(metadata.documented_shape, EAGER),
        _built_in(conduct.survives),
        _built_in(conduct.keeps_inputs),
        _built_in(conduct.gives_up_outputs, KERNEL),
        _built_in(legality.refuses_illegal_calls, KERNEL, EAGER, DECOMPOSITION),
        _built_in(legality.refuses_what_eager_does, DECOMPOSITION),
        _built_in(legality.answers_legal_calls),
        _built_in(legality.traces_what_eager_runs, FAKE),
        _built_in(metadata.fake_metadata, FAKE),
        _built_in(metadata.real_metadata, KERNEL, DECOMPOSITION),
        _built_in(unwritten.writes_every_element, KERNEL, EAGER, DECOMPOSITION),
        _built_in(metadata.keeps_destinations, EAGER),
        _built_in(values.matches_eager, KERNEL, DECOMPOSITION),
        _built_in(values.matches_reference, EAGER, stage=Stage.REFERENCE),
        _built_in(layouts.ignores_layout, EAGER, stage=Stage.REFERENCE),
        Check(
            "can_be_judged",
            unjudged.can_be_judged,
            (EAGER,),
            Stage.COMPARED,
            only_skips=True,
            reference_runs=unjudged.reference_runs,
        ),
    ],
)


def checks_for(path: ExecutionPath, stage: Stage = Stage.OUTCOME) -> list[Check]:
    return [check for check in CHECKS if check.stage is stage and path in check.paths]


def run_checks(checks: Iterable[Check], seen: Observation) -> Skip | None:
    """Add what they find to `seen.problems`. Returns the first skip."""
    skip = None
    for check in checks:
        for result in check.run(seen):
            if isinstance(result, Skip):
                skip = skip or result
            else:
                seen.problems.append(result)
    return skip
