"""`check`: a search for defects in one function, inside an ordinary test."""

import contextlib
import secrets
import sys
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import torch

from opwitness.api import workers
from opwitness.api.conformance import ConformanceError, torch_call
from opwitness.api.declaring import Function
from opwitness.api.off_device import examples_on_cpu, reference_on_cpu
from opwitness.errors import OpwitnessError
from opwitness.fuzz.engine.campaign import Campaign
from opwitness.fuzz.engine.contracts import contract_entries
from opwitness.fuzz.engine.jobs import WorkerContext
from opwitness.fuzz.engine.preparation import prepare_reference
from opwitness.fuzz.engine.scheduler import Budget
from opwitness.fuzz.ops.declared.calls import Calls
from opwitness.fuzz.ops.declared.kernels import Declaration, declaration, one_thread
from opwitness.fuzz.ops.declared.records import REFERENCES
from opwitness.fuzz.ops.registry import all_ops, register
from opwitness.model.events import Found, Progress
from opwitness.model.finding import Finding
from opwitness.model.run import Run
from opwitness.oracles.executor import Executor
from opwitness.oracles.loading.imports import Imports
from opwitness.oracles.pytorch import differentiation
from opwitness.oracles.pytorch.devices.runtime import has_autograd_threads
from opwitness.oracles.runner import Runner
from opwitness.oracles.targets.python import PythonExecutor
from opwitness.oracles.targets.target import Target
from opwitness.reports.entries import entry_for
from opwitness.reports.formats import check_text

_SECONDS_FOR_A_CALL = 10.0  # A kernel that is written in Python loops may take seconds.


class NothingComparedError(ConformanceError, OpwitnessError):
    """The check could have caught no wrong value. It fails a test, as a defect would."""


class CheckResult(NamedTuple):
    """What a check that passed has covered."""

    judged: int  # The cases in which a wrong value would have been caught.
    summary: str  # What was learned, held fixed, declined and excused.


def check(
    kernel: Function,
    *,
    reference: Function,
    examples: Sequence[Sequence[object] | Mapping[str, object]] = (),
    calls: Calls | None = None,
    name: str | None = None,
    gradients: bool = False,
    contract: Mapping[str, object] | None = None,
    supports: str = "",
    time: float = 10,
    seed: int | None = None,
    device: str | torch.device = "cpu",
) -> CheckResult:
    """Search for `time` seconds for calls on which the kernel differs from the reference.

    Raises `ConformanceError` with the shrunk witnesses, as soon as one has a high priority. Calls
    are learned from `examples`, each a tuple of arguments, or are drawn by `calls`. The kernel runs
    in another process, so a crash fails only this check. With `gradients`, its derivatives are
    judged too. The kernel is given its tensors on `device`, and the reference on the CPU.
    """
    __tracebackhide__ = True
    if not isinstance(device, str | torch.device) or not str(device):
        raise OpwitnessError(f'device must be a name, such as "cuda", not {device!r:.40}')
    if isinstance(time, bool) or not isinstance(time, Real) or not 0 < time < float("inf"):
        raise OpwitnessError(f"time must be a positive number of seconds, not {time!r:.40}")
    with one_thread(), _restored(all_ops()), _restored(REFERENCES):
        declared = declaration(
            kernel,
            reference_on_cpu(reference),
            examples=examples_on_cpu(examples),
            calls=calls,
            name=name,
            gradients=gradients,
            contract=contract,
            supports=supports,
        )
        register(declared.record)
        if gradients:
            differentiation.warm_up()
        target = _target(declared, str(device), gradients=gradients)
        run, findings = _search(
            declared, target, time, secrets.randbits(32) if seed is None else seed
        )
    summary = check_text.summary(run)
    if blocking := [each for each in findings if each.blocking]:
        kinds = tuple(
            (each.signature.symptom.path, each.signature.symptom.kind) for each in blocking
        )
        witnesses = [
            torch_call(each.schema, each.case.calls[each.problem.call]) for each in blocking
        ]
        raise ConformanceError(
            f"{check_text.defects(run, blocking)}\n\n{summary}", kinds, witnesses
        )
    (tally,) = run.ops.values()
    if tally.lost_chunks:
        raise OpwitnessError("some cases killed their job on every try, perhaps for lack of memory")
    if not (judged := tally.compared - sum(tally.unjudged.values())):
        cause = f"nothing was compared, since {check_text.why_idle(tally)}"
        raise NothingComparedError(f"{cause}\n{summary}")
    if gradients and not tally.derivatives:
        raise NothingComparedError(f"no derivative was compared\n{summary}")
    print(summary, file=sys.stderr)
    return CheckResult(judged, summary)


@contextlib.contextmanager
def _restored(table: MutableMapping[str, Any]) -> Iterator[None]:
    """Undo a check's entries, which may have the name of a kernel that is declared for good."""
    before = dict(table)
    try:
        yield
    finally:
        table.clear()
        table.update(before)


def _target(declared: Declaration, device: str, *, gradients: bool) -> Target:
    op = declared.record.name
    imports = Imports(folder=Path.cwd(), records=all_ops, declared=frozenset([op]))
    if gradients and has_autograd_threads():
        imports = workers.without_forks(imports, op)
    executor: Executor
    if device.partition(":")[0] == "cpu":
        executor = PythonExecutor.of_function(op, declared.kernel, imports, declared.supports)
    else:
        executor = workers.executor_on(device, declared, imports)
    return Target("python", executor, user_code=imports)


def _search(
    declared: Declaration, target: Target, seconds: float, seed: int
) -> tuple[Run, list[Finding]]:
    """The run, and its findings with the most urgent first."""
    op, findings = declared.record, dict[str, Finding]()
    run = Run(target=target.name, seed=seed, ops={}, findings=[], complete=True)
    run.device = target.environment.device
    run.contracts = contract_entries(target, [op])
    with Runner(target, _SECONDS_FOR_A_CALL) as runner:
        prepare_reference(runner, op)
        run.learned = {op.name: learned} if (learned := op.learn(runner)) else {}
        campaign = Campaign(WorkerContext(runner, {op.name: op}), Budget(seed, seconds))
        with contextlib.closing(campaign.run()) as events:
            for event in events:
                if isinstance(event, Found):
                    findings = {k: each for k, each in findings.items() if k not in event.replaces}
                    findings[event.finding.signature.id] = event.finding
                elif isinstance(event, Progress):
                    run.ops, run.seconds = dict(event.tallies), event.seconds
                    run.unexamined = event.unexamined
                    if any(map(_settles_the_check, findings.values())):
                        break
    run.findings = sorted((entry_for(each, "") for each in findings.values()), key=lambda e: e.rank)
    return run, [findings[entry.id] for entry in run.findings]


def _settles_the_check(finding: Finding) -> bool:
    return finding.blocking and finding.shrunk and finding.priority.level == "high"
