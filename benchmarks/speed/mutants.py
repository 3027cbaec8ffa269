"""How soon the search catches mechanical mutants of the bundled kernels, beside the release.

The first 520 mutants have been used to tune the generators, and the rest are fresh. Tuning mutants
that cannot be told from the original are listed, with reasons, in equivalent_mutants.toml.
"""

import json
import random
import subprocess
import sys
import tomllib
from pathlib import Path

from benchmarks.speed import startup
from benchmarks.speed.race import Times, print_race, times_of
from benchmarks.speed.release import OURS, RELEASE, environment_for, tree_of
from benchmarks.speed.session import Session
from opwitness.fuzz.engine.first_failure import first_failure
from opwitness.fuzz.engine.jobs import WorkerContext
from opwitness.fuzz.generation.draw import RandomDraw
from opwitness.fuzz.generation.generate import draw_batch
from opwitness.fuzz.mutation_testing.builder import MutantBuilder
from opwitness.fuzz.mutation_testing.mutants import Mutant, mutants_of

SECONDS = 10
_SEED, _FOR_TUNING, _COUNT = 0, 520, 120
_MOMENTS, _MOMENTS_WITH_STARTUP = (0.1, 0.3, 1, 3, 10), (3, 5, 7, 10, 20)
_AT_ONCE = 20  # For each process of the release.
_EQUIVALENT = {
    name
    for entry in tomllib.loads(Path(__file__).with_name("equivalent_mutants.toml").read_text())[
        "reason"
    ]
    for name in entry["mutants"]
}


def pool_of(session: Session) -> list[Mutant]:
    files = MutantBuilder(session.context.runner.target, session.context.ops).files
    every = mutants_of(files, _SEED)
    chosen = every[_FOR_TUNING:] if session.mutants == "fresh" else every[:_FOR_TUNING]
    return [each for each in chosen if each.name not in _EQUIVALENT]


def catch(context: WorkerContext, mutant: Mutant, seed: int) -> dict | None:
    """`None` if it does not compile. One case starts the processes before the clock does."""
    runner = context.runner
    builder = MutantBuilder(runner.target, context.ops)
    with builder.swapped_in(runner, mutant) as builds:
        if not builds:
            return None
        ops = {name: context.ops[name] for name in builder.ops_of(mutant)}
        op = next(iter(ops.values()))
        runner.run(op.spec, draw_batch(RandomDraw(random.Random(0), 1), op, runner.target.space))
        found, seconds, _ = first_failure(runner, ops, seed, SECONDS)
    return {"seconds": seconds if found and seconds <= SECONDS else None}


def _catch_with_release(context: WorkerContext, tree: Path, names: list[str], seed: int) -> list:
    command = [sys.executable, "-P", Path(__file__).with_name("release_mutants.py")]
    request = json.dumps([names, seed, SECONDS])
    env = environment_for(tree)
    return json.loads(subprocess.check_output(command, input=request, env=env, text=True))


def measure(session: Session, mutants: list[Mutant], seed: int) -> dict[str, float | None]:
    """The seconds to each mutant that compiles, or `None` if it survived."""
    results = session.measure(catch, {f"{each.name} {seed}": (each, seed) for each in mutants})
    pairs = zip(mutants, results.values(), strict=True)
    return {mutant.name: result["seconds"] for mutant, result in pairs if result}


def print_races(session: Session, race: dict[str, Times]) -> None:
    print_race("Found, once started", race, _MOMENTS)
    delays = startup.measure(session)
    from_start = {
        tool: [[each + delays[tool] for each in row] for row in times]
        for tool, times in race.items()
    }
    print_race("Found, with start-up", from_start, _MOMENTS_WITH_STARTUP)


def report(session: Session) -> None:
    mutants, seed = pool_of(session)[:_COUNT], session.seeds[0]
    ours, tree = measure(session, mutants, seed), tree_of(RELEASE, session.folder)
    names = list(ours)
    lots = [names[at : at + _AT_ONCE] for at in range(0, len(names), _AT_ONCE)]
    answers = session.measure(_catch_with_release, {lot[0]: (tree, lot, seed) for lot in lots})
    theirs = dict(zip(names, (each for lot in answers.values() for each in lot), strict=True))
    print_races(session, {OURS: [times_of(ours.values())], RELEASE: [times_of(theirs.values())]})
    for mutant in sorted(mutants, key=lambda each: (each.file, each.start)):
        if mutant.name in ours and ours[mutant.name] is None:
            fate = "both" if theirs[mutant.name] is None else "opwitness alone"
            print(f"- `{mutant.name}` survived {fate}: `{mutant.before}` to `{mutant.after}`")
