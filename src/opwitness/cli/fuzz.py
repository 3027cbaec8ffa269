"""`opwitness fuzz`."""

import contextlib
import dataclasses
import secrets
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from opwitness.cli import options
from opwitness.cli.messages import warn
from opwitness.cli.options import DEFAULT_CORPUS, DEFAULT_HISTORY, Exit
from opwitness.errors import OpwitnessError
from opwitness.fuzz.derived import FLAGS
from opwitness.model.priority import Level

if TYPE_CHECKING:
    from opwitness.fuzz.engine.target_options import TargetOptions

_DEFAULT_SECONDS = 30.0


def _derived_call_flags(command: options.Command) -> options.Command:
    for name, text in FLAGS.items():
        command = click.option(f"--{name}", is_flag=True, help=text)(command)
    return command


def _check_room_for_far_tensors(*, is_needed: bool) -> None:
    from opwitness.oracles.targets.target import has_room_for_far_tensors

    if not has_room_for_far_tensors():
        cause = "this host cannot reserve the addresses that far strides span"
        if is_needed:
            raise OpwitnessError(f"--far cannot run, since {cause}")
        warn(f"{cause}, so none are drawn")


@click.command()
@click.argument("patterns", metavar="[OP]...", nargs=-1)
@options.target
@click.option(
    "--time",
    "seconds",
    type=options.seconds,
    help="Wall-clock budget, shrinking included.  [default: 30, unless --cases is given]",
)
@click.option("--cases", type=click.IntRange(1), metavar="N", help="Cases to run for each op.")
@click.option("--seed", type=int, metavar="N", help="With --cases, makes the run repeatable.")
@options.jobs
@options.folder("--out", "run_folder", help="[default: under opwitness-runs/]")
@options.folder(
    "--corpus",
    "corpus_folder",
    help="Defects recorded here are known, and do not block.  [default: corpus/, if there]",
)
@options.imports
@options.folder(
    "--examples",
    "example_places",
    multiple=True,
    help="Derive calls from the case files here. May be repeated.",
)
@options.file(
    "--model",
    "model_file",
    metavar="FILE.pt2",
    help="Fuzz the ops that this exported model uses, starting from its shapes and dtypes.",
)
@options.fail_on
@options.timeout
@click.option("--resume", is_flag=True, help="Go on with the run in --out.")
@options.file(
    "--history", "history_file", help=f"What earlier runs found.  [default: {DEFAULT_HISTORY}]"
)
@click.option("--no-history", is_flag=True, help="Neither read nor keep a history.")
@click.option(
    "--shard", type=options.shard, default="1/1", metavar="I/N", help="Run one share of the work."
)
@click.option("--scheduler", metavar="ADDRESS", help="Search on this Dask cluster's workers.")
@click.option("--meta", is_flag=True, help="Also judge the bare meta device as a fake kernel.")
@click.option(
    "--reachability",
    is_flag=True,
    help="With --target executorch, say whether each finding shows through an exported model.",
)
@click.option(
    "--far/--no-far",
    default=None,
    help="Give many tensors, or none, strides that overflow 32 bits.  [default: a few]",
)
@_derived_call_flags
@click.option("--unguided", is_flag=True, help="Draw every case afresh, whatever others reached.")
@click.option("--notes", is_flag=True, help="Also list the illegal calls that fake kernels accept.")
@options.pass_setup
def fuzz(
    patterns: tuple[str, ...],
    setup: "TargetOptions",
    seconds: float | None,
    cases: int | None,
    seed: int | None,
    jobs: int,
    run_folder: Path | None,
    corpus_folder: Path | None,
    example_places: tuple[Path, ...],
    model_file: Path | None,
    fail_on: Level,
    resume: bool,
    history_file: Path | None,
    no_history: bool,
    shard: tuple[int, int],
    scheduler: str | None,
    meta: bool,
    reachability: bool,
    far: bool | None,
    unguided: bool,
    notes: bool,
    **derived_flags: bool,
) -> Exit:
    """Search for defects, and shrink each to a witness.

    OP is an overload (aten.add.Tensor), a name (add), a glob ('aten.*pool*') or a set
    (@embedding). With none, every op that the target has is fuzzed.
    """
    from msgspec.structs import replace

    from opwitness.cli import carry_over, session
    from opwitness.cli.examples import read_examples, read_model
    from opwitness.cli.progress import ProgressDisplay
    from opwitness.fuzz.engine.campaign import Campaign
    from opwitness.fuzz.engine.cluster.dask_jobs import DaskJobs
    from opwitness.fuzz.engine.contracts import contract_entries, idle_contracts
    from opwitness.fuzz.engine.declined import declined_ops
    from opwitness.fuzz.engine.illegal_inputs import note_illegal_inputs
    from opwitness.fuzz.engine.jobs import WorkerContext
    from opwitness.fuzz.engine.scheduler import Budget
    from opwitness.fuzz.generation.derived import derived_calls
    from opwitness.fuzz.ops.registry import select_ops, target_ops_without_records
    from opwitness.model.run import Run
    from opwitness.model.tally import Tally
    from opwitness.oracles.pytorch import differentiation
    from opwitness.reports import words
    from opwitness.reports.formats import run_end, terminal
    from opwitness.reports.store.history import now
    from opwitness.reports.store.run_folder import RunFolder, new_folder

    if resume and run_folder is None:
        raise click.UsageError("--resume needs --out, the folder of the run to go on with")
    if reachability and setup.target != "executorch":
        raise click.UsageError("--reachability needs --target executorch")
    runner = setup.open()
    derived = [derived_calls().by_name[name] for name in FLAGS if derived_flags[name]]
    needing = ["far"] if far else [each.name for each in derived if each.needs_any_size]
    if needing and not runner.target.capabilities.takes_any_size:
        takers = "C or Python kernels, or a library of torch ops, which take tensors of any strides"
        if runner.target.capabilities.arch:
            takers = "a native build, since an emulator has no room for such tensors"
        if runner.target.capabilities.device:
            takers = "the CPU, since a device would have to hold all that such tensors span"
        raise click.UsageError(f"--{needing[0]} needs {takers}")
    executor = runner.target.executor
    for each in derived if executor and not executor.capabilities.runs_on_torch else ():
        if each.needs_autograd:
            takers = "PyTorch's own ops, custom ops, an extension or Python kernels"
            raise click.UsageError(f"--{each.name} needs {takers}, which autograd can run")
    if far is not False and runner.target.capabilities.takes_any_size:
        _check_room_for_far_tensors(is_needed=bool(far))
    examples, chosen = read_examples(example_places), select_ops(patterns, runner.target)
    lacking: dict[str, str] = {}
    if model_file:
        used, lacking = read_model(model_file, runner.target)
        examples |= {name: [*examples.get(name, ()), *calls] for name, calls in used.items()}
        if not (chosen := [op for op in chosen if op.name in used]):
            raise OpwitnessError(f"{model_file} uses none of those ops")
    setup = dataclasses.replace(setup, examples=examples)
    ops = {op.name: setup.with_examples(op) for op in chosen}
    is_declared = any(op.spec.derivatives.are_wanted for op in chosen)
    if is_declared or any(each.needs_autograd for each in derived):
        differentiation.warm_up()
    if not (patterns or model_file) and (unknown := target_ops_without_records(runner.target)):
        warn(f"opwitness has no record for {', '.join(unknown)}")
    for idle in idle_contracts(setup.contracts, runner.target):
        warn(f"{idle.source} matches no op of {runner.target.name}: {', '.join(idle.ops)}")
    known = session.known_defects(
        corpus_folder or DEFAULT_CORPUS, runner, ops, named=corpus_folder is not None
    )

    setting = session.repro_context(runner, setup.imports)
    run = Run(
        target=runner.target.name,
        seed=secrets.randbits(32) if seed is None else seed,
        versions=setting.environment.versions,
        cpu=setting.environment.cpu,
        ops={name: Tally() for name in ops},
        findings=[],
        token=secrets.token_hex(8),
        started=now(),
        shard=shard,
        left_out=lacking,
        checker=setting.environment.checker,
        arch=setting.environment.arch,
        device=setting.environment.device,
        device_model=setting.environment.device_model,
        imports=setup.imports,
        fail_on=fail_on,
        contracts=contract_entries(runner.target, ops.values()),
        learned={name: said for name, op in ops.items() if (said := op.learn(runner))},
    )
    history = None if no_history else carry_over.open_history(history_file)
    folder = RunFolder(run_folder or new_folder(), run, setting, resume=resume, history=history)
    run = folder.run
    seconds = seconds or (None if cases else _DEFAULT_SECONDS)
    space = replace(
        runner.target.space,
        guided=not unguided,
        meta=meta,
        far=runner.target.space.far if far is None else "often" if far else "never",
        reachability=reachability,
        derived=tuple(each.name for each in derived),
    )
    context = WorkerContext(runner, ops, known, space)
    jobs = 1 if any(each.runs_alone for each in derived) else jobs
    budget = Budget(run.seed, seconds, cases, jobs, shard)
    remembered = history.witnesses(run) if history else ()
    campaign = Campaign(context, budget, run.ops, run.findings, folder.pending, remembered, fail_on)
    # A run that must be repeatable learns nothing from others, and so has nothing to add.
    is_learning = not (cases or unguided or derived)
    if history and is_learning:
        carry_over.recall(history, run, campaign.feedback)
    on_cluster = partial(DaskJobs, scheduler, context, setup) if scheduler else None

    complete = False
    try:
        with (
            contextlib.suppress(KeyboardInterrupt),
            ProgressDisplay(run, seconds) as display,
            contextlib.closing(campaign.run(on_cluster)) as events,
        ):
            for event in events:
                folder.handle(event)
                display.handle(event)
            complete = True
        carry_over.note_lines(run, campaign.feedback, runner.target)
        if is_learning:
            folder.keep_choices({op: each.stored() for op, each in campaign.feedback.items()})
        if complete and any(tally.compared for tally in run.ops.values()):
            run.declined = declined_ops(context, run.ops)
            note_illegal_inputs(context, run.ops, seconds)
    finally:
        folder.finish(complete=complete)
    run_end.print_run(terminal.console(), run, folder.path, notes=notes)
    for warning in folder.warnings:
        warn(warning)
    for each in derived:
        if left := [op for op, tally in run.ops.items() if not each.was_compared(tally)]:
            warn(f"no {each.name} call was compared for {words.some_of(left)}")

    if not complete:
        return Exit.INTERRUPTED
    if run.is_blocked:
        return Exit.BLOCKED
    if any(tally.lost_chunks for tally in run.ops.values()):
        raise OpwitnessError("some cases killed their job on every try, perhaps for lack of memory")
    # With few cases and many shards, one of them may have had no share.
    is_idle_shard = shard[1] > 1 and cases and not any(tally.cases for tally in run.ops.values())
    if not (is_idle_shard or any(tally.compared for tally in run.ops.values())):
        raise OpwitnessError("nothing was compared: the target ran no legal case")
    return Exit.CLEAN
