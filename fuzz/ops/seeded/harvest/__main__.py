"""Writes the cache of seed calls to the file that is named on the command line."""

import collections
import itertools
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import torch

from opwitness.fuzz.ops.seeded import catalog, store
from opwitness.fuzz.ops.seeded.harvest import relatives
from opwitness.fuzz.ops.seeded.harvest.choosing import chosen
from opwitness.fuzz.ops.seeded.harvest.own_calls import OWN_CALLS
from opwitness.fuzz.ops.seeded.harvest.recording import Recorded, Recorder, can_be_held, is_seeded
from opwitness.fuzz.ops.seeded.store import Seeds
from opwitness.model.case import Args, map_tensors
from opwitness.model.outcome import Outcome
from opwitness.oracles.pytorch import internals
from opwitness.oracles.pytorch.real_calls import invoke, torch_arguments
from opwitness.oracles.pytorch.tensors import HOST, to_torch
from opwitness.oracles.sandbox.fork_server import WarmForkServer
from opwitness.oracles.sandbox.process import Batch, Sandbox
from opwitness.system.capacity import usable_cores
from opwitness.system.environment import collect_seldom, freeze_objects

# How many of an OpInfo's samples to run in each dtype, from among its first `_SAMPLES_TO_DRAW`.
_SAMPLES = {torch.float32: 24, torch.int64: 3, torch.complex64: 3, torch.bool: 1}
_SAMPLES_TO_DRAW, _SAMPLES_FOR_AN_ALIAS = 240, 6
_SECONDS_FOR_A_TASK = 120.0
_MOST_PROCESSES = 4

_Task = Callable[[], Any]
_tasks: Sequence[_Task] = ()  # Forks inherit them, since they cannot be pickled.


def main(file: Path) -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    collect_seldom()
    infos = internals.op_infos()
    wanted = list(filter(is_seeded, catalog.overloads()))
    freeze_objects()
    sampled = _run([partial(_record_samples, each) for each in infos])
    own = _run([partial(_record_own, each) for each in OWN_CALLS])
    seeds = _seeds(own, "our own seed calls") | _seeds(sampled, "OpInfo's samples")
    by_stem = collections.defaultdict(list)
    for name in sorted(seeds):
        by_stem[relatives.stem_of(name)].append(name)
    lacking = [name for name in wanted if name not in seeds and relatives.stem_of(name) in by_stem]
    tasks = [partial(_adapt, name, by_stem[relatives.stem_of(name)], seeds) for name in lacking]
    seeds |= {name: found for name, found in zip(lacking, _run(tasks), strict=True) if found}
    store.write(file, seeds)


def _run(tasks: Sequence[_Task]) -> list[Any]:
    """Each task's result, or `None` if it killed its process."""
    global _tasks
    _tasks, count = tasks, min(usable_cores(), _MOST_PROCESSES)
    shares = [range(first, len(tasks), count) for first in range(count)]
    with ProcessPoolExecutor(count, get_context("fork")) as pool:
        results = dict(itertools.chain(*pool.map(_run_share, shares)))
    return [results[at] for at in range(len(tasks))]


def _run_share(share: Sequence[int]) -> list[tuple[int, Any]]:
    sandbox = Sandbox(WarmForkServer(_perform), leaks_as=None)
    try:
        results = [
            (at, sandbox.run([Batch(None, [at], _SECONDS_FOR_A_TASK)])[0][0]) for at in share
        ]
    finally:
        sandbox.close()
    return [(at, None if isinstance(each, Outcome) else each) for at, each in results]


def _perform(_: object, task: int) -> Any:
    # The same calls in every harvest, also where a kernel passes on memory that it has not written.
    torch.manual_seed(0)
    HOST.poison(0)
    return _tasks[task]()


def _record_samples(info: Any) -> list[Recorded]:
    recorder, supported = Recorder(), info.supported_dtypes("cpu")
    dtypes = [each for each in _SAMPLES if each in supported] or sorted(supported, key=str)[:1]
    for at, dtype in enumerate(dtypes):
        recorder.start_group()
        count = _SAMPLES[dtype] if at else _SAMPLES[torch.float32]
        for number, sample in enumerate(_samples(info, dtype, count)):
            aliases = [each.op for each in info.aliases] if number < _SAMPLES_FOR_AN_ALIAS else []
            for function in (info.op, *aliases):
                recorder.record(function, (sample.input, *sample.args), sample.kwargs)
    return _thinned(recorder.calls)


def _samples(info: Any, dtype: torch.dtype, count: int) -> list[Any]:
    needs_gradients = info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")
    samples: list[Any] = []
    try:
        drawn = info.sample_inputs("cpu", dtype, requires_grad=needs_gradients)
        for each in itertools.islice(drawn, min(_SAMPLES_TO_DRAW, 10 * count)):
            if can_be_held((each.input, each.args, each.kwargs)):
                samples.append(each)
    except Exception:  # Some need a package or a device that is not here.
        pass
    order = torch.randperm(len(samples), generator=torch.Generator().manual_seed(0))
    return [samples[at] for at in order[:count].tolist()]


def _record_own(calls: Callable[[], Iterator[tuple[Any, ...]]]) -> list[Recorded]:
    recorder = Recorder()
    for function, *args in calls():
        recorder.record(function, args, {})
    return _thinned(recorder.calls)


def _thinned(calls: Sequence[Recorded]) -> list[Recorded]:
    groups = collections.defaultdict(list)
    for each in calls:
        groups[each.op, each.is_inner].append(each.args)
    return [
        Recorded(op, args, inner) for (op, inner), some in groups.items() for args in chosen(some)
    ]


def _seeds(results: Sequence[Sequence[Recorded] | None], source: str) -> dict[str, Seeds]:
    """The calls that kernels make are seeds only for an op that nothing else calls."""
    direct, inner = (collections.defaultdict[str, list[Args]](list) for _ in range(2))
    for each in itertools.chain(*filter(None, results)):
        (inner if each.is_inner else direct)[each.op].append(each.args)
    return {op: Seeds(source, chosen(calls)) for op, calls in {**inner, **direct}.items()}


def _adapt(name: str, donors: Sequence[str], seeds: Mapping[str, Seeds]) -> Seeds | None:
    """The calls that the op accepts, from the donor that gives the most."""
    schema = internals.schema_of(name)

    def is_accepted(args: Args) -> bool:
        try:
            built = torch_arguments(schema, map_tensors(args, lambda _, t: to_torch(t)))
            return can_be_held(invoke(internals.find_op(name), schema, built))
        except Exception:
            return False

    def calls_from(donor: str) -> list[Args]:
        calls = relatives.adapted(schema, internals.schema_of(donor), seeds[donor].calls)
        return chosen(list(filter(is_accepted, calls)))

    found = {donor: calls_from(donor) for donor in donors}
    best = max(found, key=lambda donor: len(found[donor]))
    return Seeds(f"the calls of {best}", found[best]) if found[best] else None


if __name__ == "__main__":
    main(Path(sys.argv[1]))
