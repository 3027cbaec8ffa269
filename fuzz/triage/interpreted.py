"""What more there is to say of a witness that ran in Triton's interpreter."""

from msgspec.structs import replace

from opwitness.fuzz.generation.op import Op
from opwitness.model.case import Case
from opwitness.model.kinds import kind_of
from opwitness.model.launches import STOCK, config_in_words
from opwitness.model.problem import Problem
from opwitness.oracles.runner import Runner


def remarks(case: Case, problem: Problem) -> tuple[str, ...]:
    """Each continues "It ...", as a diagnosis does."""
    if (launches := problem.launches) is None:
        return ()
    said = []
    if by_default := tuple(each for each in launches.tuned if each not in case.plan.config):
        said.append(f"ran with {config_in_words(by_default)}")
    if name := launches.unrestored:
        said.append(f"is autotuned without `restore_value`, so timing updates `{name}` again")
    return tuple(said)


def with_stock_verdict(runner: Runner, op: Op, case: Case, problem: Problem) -> Problem:
    """The problem, noting whether a repro can show it with Triton's own interpreter."""
    launches, path = problem.launches, problem.symptom.path
    if launches is None or problem.scale or kind_of(problem.symptom).is_timeout:
        return problem
    in_stock = case.with_calls(*(args | {STOCK: launches.chosen} for args in case.calls))
    (verdict,) = runner.run(op.spec, [in_stock], only=path, time_limit=runner.time_limit)
    runner.restart(path)
    is_shown = any(_is_same(problem, each, launches.refusal) for each in verdict.problems)
    return replace(problem, launches=replace(launches, shows_in_stock=is_shown))


def _is_same(problem: Problem, other: Problem, refusal: str) -> bool:
    """The stock interpreter has faults of its own, so any other failure does not count."""
    if other.symptom.key != problem.symptom.key:
        return False
    if refusal:
        return refusal in other.detail
    return kind_of(problem.symptom).kills_process or other.detail == problem.detail
