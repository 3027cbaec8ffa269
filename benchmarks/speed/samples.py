"""The calls that each peer makes, with the time at which it would have judged each.

A peer's calls do not depend on the kernel. So they are made and timed once, on the correct kernels,
and then replayed on every mutant. What a peer would falsely flag there is not counted later.
"""

import contextlib
import importlib.util
import itertools
import time
import warnings
from typing import NamedTuple

import torch

from benchmarks.speed import plain_harness
from opwitness.errors import MALFORMED
from opwitness.fuzz.engine.jobs import WorkerContext
from opwitness.fuzz.ops.inferred.live_calls import UnholdableError, case_arguments
from opwitness.model.case import Case
from opwitness.model.outcome import Outcome
from opwitness.model.tensor import Spec, Tensor
from opwitness.oracles.executor import Request
from opwitness.oracles.pytorch import internals
from opwitness.oracles.pytorch.tensors import from_torch, to_torch

PEERS = ("plain harness", "OpInfo", *["FACTO"] * bool(importlib.util.find_spec("facto")))
_OPINFO_NAMES = {
    "embedding_bag.c": ("embedding_bag",),
    "add.c": ("add",),
    "sum.c": ("sum", "cumsum"),
    "convolution.c": tuple(f"conv{kind}{n}d" for kind in ("", "_transpose") for n in (1, 2, 3)),
    "batch_norm.c": ("native_batch_norm", "_native_batch_norm_legit", "batch_norm"),
}


class Sample(NamedTuple):
    seconds: float
    case: Case
    planned: tuple[Spec, ...]
    correct: Outcome  # The correct kernel's.
    expected: dict[int, Tensor]  # Eager's outputs, where that one passes `assert_close`.

    def is_failed_by(self, outcome: Outcome) -> bool:
        if outcome.status != self.correct.status:
            return outcome.status != "unsupported"
        return outcome.outputs != self.correct.outputs and not all(
            _is_close(outcome.outputs[at], right) for at, right in self.expected.items()
        )


def _is_close(got: Tensor, expected: Tensor) -> bool:
    try:
        torch.testing.assert_close(to_torch(got), to_torch(expected), equal_nan=True)
    except AssertionError:
        return False
    return True


class Sampler(internals.DispatchMode):
    """Judges each call to one of the ops, whether it is made directly or under this mode."""

    def __init__(self, context: WorkerContext, ops: list[str]) -> None:
        super().__init__()
        self._context, self._ops, self._started = context, ops, time.monotonic()
        self.samples: list[Sample] = []

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if str(function) not in self._ops:
            return function(*args, **(kwargs or {}))
        return self.call(function, *args, **(kwargs or {}))

    def call(self, function, /, *args, **kwargs):
        op = self._context.ops[str(function)]
        try:
            given = case_arguments(op.schema, args, kwargs)
        except UnholdableError:
            return function(*args, **kwargs)
        try:
            result = function(*args, **kwargs)
        except (RuntimeError, IndexError, ValueError):
            with contextlib.suppress(*MALFORMED, TypeError):  # The kernel must refuse it too.
                self._judge(op, given, op.spec.plan_illegal(given), ())
            raise
        returned = [from_torch(t.detach()) for t in (result if type(result) is tuple else [result])]
        after = case_arguments(op.schema, args, kwargs) if op.schema.written else {}
        written = [after[name] for name in op.schema.written if after[name]]
        self._judge(op, given, [each.spec for each in returned], (*returned, *written))
        return result

    def _judge(self, op, args, planned, eager) -> None:
        case = Case(op.name, (args,))
        kernels = self._context.runner.target.executor
        [[(outcome,)]] = kernels.run(op.spec, [Request([case], planned, 10)])
        pairs = enumerate(zip(outcome.outputs, eager, strict=False))
        expected = {at: right for at, (got, right) in pairs if _is_close(got, right)}
        if outcome.status == ("ok" if eager else "rejected"):
            self.samples.append(Sample(self.seconds, case, tuple(planned), outcome, expected))


def samples_of(
    context: WorkerContext, peer: str, file: str, ops: list[str], seconds: float, seed: int
):
    """OpInfo and FACTO come to an end, and are then run again with other random values."""
    if peer == "OpInfo":
        importlib.import_module("torch.testing._internal.common_methods_invocations")
    elif peer == "FACTO":
        importlib.import_module("facto.specdb.db")
    sampler = Sampler(context, ops)
    if peer == "plain harness":
        (name,) = plain_harness.STRATEGIES.keys() & ops
        function = internals.find_op(name)
        plain_harness.run(name, function, lambda a: sampler.call(function, **a), seconds, seed)
        return sampler.samples
    with warnings.catch_warnings(action="ignore"):
        for turn in itertools.count(1000 * seed):
            calls = _opinfo(sampler, file, turn) if peer == "OpInfo" else _facto(sampler, ops, turn)
            made = 0
            for made, call in enumerate(calls, 1):  # noqa: B007
                with contextlib.suppress(Exception):
                    call()
                if sampler.seconds > seconds:
                    return sampler.samples
            if not made:
                break
    return []


def _in_turns(iterators):
    return filter(None, itertools.chain.from_iterable(itertools.zip_longest(*iterators)))


def _opinfo(sampler: Sampler, file: str, seed: int):
    from torch.testing._internal import common_utils
    from torch.testing._internal.common_methods_invocations import op_db

    def calls(info, samples):
        for sample in samples:

            def call(sample=sample):
                with sampler:
                    info(sample.input, *sample.args, **sample.kwargs)

            yield call

    common_utils.SEED = seed
    torch.manual_seed(seed)
    streams = []
    for info in op_db:
        if info.name.removeprefix("nn.functional.") in _OPINFO_NAMES[file]:
            dtypes = sorted((d for d in info.supported_dtypes("cpu") if not d.is_complex), key=str)
            streams += [calls(info, info.sample_inputs("cpu", dtype)) for dtype in dtypes]
            if info.error_inputs_func:
                streams.append(calls(info, (e.sample_input for e in info.error_inputs("cpu"))))
    return _in_turns(streams)


def _facto(sampler: Sampler, ops: list[str], seed: int):
    from facto.inputgen.argtuple.gen import ArgumentTupleGenerator
    from facto.inputgen.utils.random_manager import seeded_random_manager
    from facto.specdb.db import SpecDictDB

    def calls(name, is_valid):
        function = internals.find_op(name)
        generator = ArgumentTupleGenerator(SpecDictDB[name.removeprefix("aten.")])
        for args, kwargs, _ in generator.gen(valid=is_valid):
            yield lambda args=args, kwargs=kwargs: sampler.call(function, *args, **kwargs)

    seeded_random_manager.seed(seed)
    known = [name for name in ops if name.removeprefix("aten.") in SpecDictDB]
    # Valid calls first: for some ops it searches for many seconds before its next invalid one.
    for is_valid in (True, False):
        yield from _in_turns([calls(name, is_valid) for name in known])
