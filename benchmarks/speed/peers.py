"""opwitness and its peers on the same 60 mutants, under ASan, for the same CPU time."""

import functools
import importlib.util
import itertools
import pickle
import statistics
from pathlib import Path

from benchmarks.speed import mutants
from benchmarks.speed.race import Times, found_by, times_of
from benchmarks.speed.release import OURS
from benchmarks.speed.samples import PEERS, Sample, samples_of
from benchmarks.speed.session import FIVE_OPS, Session
from opwitness.fuzz.engine.jobs import WorkerContext
from opwitness.fuzz.mutation_testing.builder import MutantBuilder
from opwitness.fuzz.mutation_testing.mutants import Mutant
from opwitness.oracles.executor import Request

COUNT = 60
_SAMPLES_AT_ONCE = 16


def chosen(session: Session) -> list[Mutant]:
    """The first that lie in the five ops' files and compile."""
    fit = [m for m in mutants.pool_of(session) if m.file.name in FIVE_OPS.values()][: COUNT + 3]
    built = mutants.measure(session, fit, session.seeds[0])
    return [m for m in fit if m.name in built][:COUNT]


def _path(folder: Path, peer: str, file: str, seed: int) -> Path:
    return folder / f"{peer} {file} {seed}.samples"


def _record(context: WorkerContext, folder: Path, peer: str, mutant: Mutant, seed: int) -> int:
    ops, file = MutantBuilder(context.runner.target, context.ops).ops_of(mutant), mutant.file.name
    samples = samples_of(context, peer, file, ops, mutants.SECONDS, seed)
    _path(folder, peer, file, seed).write_bytes(pickle.dumps(samples))
    return len(samples)


@functools.lru_cache(maxsize=16)
def _recorded(path: Path) -> list[Sample]:
    return pickle.loads(path.read_bytes())


def _first_failure(context: WorkerContext, samples: list[Sample]) -> float | None:
    kernels = context.runner.target.executor
    for at in range(0, len(samples), _SAMPLES_AT_ONCE):
        for op, alike in itertools.groupby(
            samples[at : at + _SAMPLES_AT_ONCE], lambda s: s.case.op
        ):
            some = list(alike)
            requests = [Request([each.case], each.planned, 3) for each in some]
            answers = kernels.run(context.ops[op].spec, requests)
            for sample, [(outcome,)] in zip(some, answers, strict=True):
                if sample.is_failed_by(outcome):
                    return sample.seconds
    return None


def _replay(context: WorkerContext, folder: Path, mutant: Mutant, seeds: list[int]) -> dict:
    with MutantBuilder(context.runner.target, context.ops).swapped_in(context.runner, mutant):
        return {
            peer: [
                _first_failure(context, _recorded(_path(folder, peer, mutant.file.name, s)))
                for s in seeds
            ]
            for peer in PEERS
        }


def measure(session: Session) -> dict[str, Times]:
    race, folder, seeds = chosen(session), session.folder, list(session.seeds)
    by_file = {mutant.file.name: mutant for mutant in race}
    streams = itertools.product(PEERS, by_file, seeds)
    session.measure(_record, {f"{p} {f} {s}": (folder, p, by_file[f], s) for p, f, s in streams})
    in_order = sorted(race, key=lambda each: each.file)
    theirs = session.measure(
        _replay, {f"{m.name} {seeds} {PEERS}": (folder, m, seeds) for m in in_order}
    )
    times = {OURS: [list(mutants.measure(session, race, s).values()) for s in seeds]}
    for peer in PEERS:
        times[peer] = [[each[peer][at] for each in theirs.values()] for at in range(len(seeds))]
    return {tool: list(map(times_of, rows)) for tool, rows in times.items()}


def report(session: Session) -> None:
    times = measure(session)
    mutants.print_races(session, times)
    if importlib.util.find_spec("matplotlib"):
        _plot(times, session.folder / "peers.png")


def _plot(times: dict[str, Times], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((6.4, 3.6), layout="constrained")
    axes, moments = figure.subplots(), [10 ** (step / 50) for step in range(-125, 51)]
    for tool, rows in times.items():
        shares = [[100 * found_by([row], at) / len(row) for row in rows] for at in moments]
        axes.plot(moments, list(map(statistics.mean, shares)), label=tool)
        axes.fill_between(moments, list(map(min, shares)), list(map(max, shares)), alpha=0.15)
    axes.set(
        xscale="log", xlabel="CPU seconds, once started", ylabel="Mutants found (%)", ylim=(0, 100)
    )
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)
