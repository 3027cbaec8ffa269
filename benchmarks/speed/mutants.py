"""How many of 500 mechanical mutants of the bundled kernels the search catches in ten seconds.

Generators are tuned on one half, and the other is reported. Survivors that cannot be told from the
original through the op's contract are listed, each with its reason, in equivalent_mutants.toml.
"""

import statistics
import tomllib
from pathlib import Path

from msgspec.structs import replace

from benchmarks.speed.session import Session, print_table
from opwitness.fuzz.engine.first_failure import first_failure
from opwitness.fuzz.engine.jobs import WorkerContext
from opwitness.fuzz.mutation_testing.builder import MutantBuilder
from opwitness.fuzz.mutation_testing.mutants import Mutant, mutants_of

SECONDS = 10
_SEED, _IN_A_HALF = 0, 260  # A few do not compile.
EQUIVALENT = {
    name
    for entry in tomllib.loads(Path(__file__).with_name("equivalent_mutants.toml").read_text())[
        "reason"
    ]
    for name in entry["mutants"]
}


def half_of(session: Session) -> list[Mutant]:
    every = mutants_of(
        MutantBuilder(session.context.runner.target, session.context.ops).files, _SEED
    )
    return every[session.half == "reported" :: 2][:_IN_A_HALF]


def catch(context: WorkerContext, mutant: Mutant, seed: int, guided: bool = True) -> dict | None:
    """`None` if it does not compile."""
    builder = MutantBuilder(context.runner.target, context.ops)
    with builder.swapped_in(context.runner, mutant) as builds:
        if not builds:
            return None
        ops = {name: context.ops[name] for name in builder.ops_of(mutant)}
        space = replace(context.runner.target.space, guided=guided)
        found, seconds, _ = first_failure(context.runner, ops, seed, SECONDS, space)
    return {"seconds": seconds if found and seconds <= SECONDS else None}


def measure(session: Session, mutants: list[Mutant], seed: int) -> dict[str, float | None]:
    """The seconds to each mutant that compiles, or `None` if it survived."""
    results = session.measure(catch, {f"{each.name} {seed}": (each, seed) for each in mutants})
    pairs = zip(mutants, results.values(), strict=True)
    return {mutant.name: result["seconds"] for mutant, result in pairs if result}


def report(session: Session) -> None:
    mutants = half_of(session)
    seconds = measure(session, mutants, session.seeds[0])
    built = [each for each in mutants if each.name in seconds]
    groups = {
        kind: [m for m in built if m.kind == kind] for kind in sorted({m.kind for m in built})
    }
    rows = []
    for kind, group in (groups | {"all": built}).items():
        caught = [seconds[m.name] for m in group if seconds[m.name] is not None]
        equivalent = sum(seconds[m.name] is None and m.name in EQUIVALENT for m in group)
        share = f"{len(caught) / (len(group) - equivalent):.1%}"
        median = f"{statistics.median(caught):.2f}"
        rows.append((kind, len(group), equivalent, len(caught), share, median))
    print_table(
        (f"The {session.half} half", "mutants", "equivalent", "caught", "share", "median s"), rows
    )
    for mutant in sorted(built, key=lambda each: (each.file, each.start)):
        if (seconds[mutant.name] is None) != (mutant.name in EQUIVALENT):
            fate = (
                "survived"
                if seconds[mutant.name] is None
                else "is listed as equivalent, but was caught"
            )
            print(f"- `{mutant.name}` {fate}: `{mutant.before}` to `{mutant.after}`")
