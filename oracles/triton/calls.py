"""Calls a user's Python code on the CPU, with any Triton that it launches interpreted."""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from msgspec.structs import replace

from opwitness.model.case import Args, Plan, tensors_in, with_label
from opwitness.model.launches import GROWTH, STOCK, Config, Launches
from opwitness.model.outcome import Outcome
from opwitness.model.schema import Schema
from opwitness.oracles.op_spec import Function
from opwitness.oracles.pytorch.nested import tensors_of
from opwitness.oracles.pytorch.result_reuse import call_checking_reuse
from opwitness.oracles.pytorch.untouched import call_grown
from opwitness.oracles.triton import activation
from opwitness.oracles.triton.call_state import CallState
from opwitness.oracles.triton.errors import Fault

Call = Callable[[Function], Outcome]

# The statements that a call may run, and once more for so many input elements. A call's time limit
# grows alike, and is several times what they take.
_WORK, _ELEMENTS_PER_WORK, _MOST_WORK = 12_000, 20_000, 100_000

_have_launched: set[str] = set()


def call_python(function: Function, schema: Schema, args: Args, fill: int, plan: Plan) -> Outcome:
    """Call a kernel that is under test."""
    call = partial(call_checking_reuse, schema=schema, args=args, fill=fill)
    return interpreted(call, function, schema, args, plan.config)


def interpreted(
    call: Call,
    function: Function,
    schema: Schema,
    args: Args,
    config: Config,
    *,
    is_reference: bool = False,
) -> Outcome:
    """What `call` gives for `function`, unless the interpreter's checks have more to say."""
    if GROWTH in args:
        call = partial(call_grown, schema, args)
    if not activation.has_kernels():
        outcome = call(partial(_noting_triton, function, failures := list[str]()))
        if failures:
            obstacle = f"anything, as {failures[0]}"
            return Outcome(
                "unsupported", message=failures[0], launches=Launches(count=1, obstacle=obstacle)
            )
        if outcome.ok or not activation.has_kernels():  # The call may have imported its kernels.
            return outcome
    if STOCK in args and not is_reference:
        return _run_in_stock(call, function, args[STOCK])
    run = partial(_run, call, function, schema, args, config)
    outcome = run(claims_cuda=not is_reference)
    if outcome.launches and outcome.launches.count:
        _have_launched.add(schema.op)
    elif not (outcome.ok or is_reference or schema.op in _have_launched or _is_launchers(outcome)):
        # It may be no Triton kernel, and have taken a path for CUDA.
        on_cpu = run(claims_cuda=False)
        if on_cpu.ok or (
            "cuda" in outcome.message.lower() and "cuda" not in on_cpu.message.lower()
        ):
            return on_cpu
    return outcome


def _is_launchers(refusal: Outcome) -> bool:
    """Whether it comes from a file that has Triton kernels."""
    from opwitness.oracles.triton import internals

    return any(line.file in internals.kernel_files() for line in refusal.lines)


def _noting_triton(function: Function, failures: list[str], /, *args: Any, **keywords: Any) -> Any:
    try:
        return function(*args, **keywords)
    except Exception as error:
        if activation.is_tritons_doing(error.__cause__ or error) and activation.why_unusable():
            failures.append(activation.why_unusable())
        raise


def _run(
    call: Call, function: Function, schema: Schema, args: Args, config: Config, *, claims_cuda: bool
) -> Outcome:
    from opwitness.oracles.triton.runtime import KernelDefect, interpreting

    tensors = [tensor for _, tensor in tensors_in(args)]
    work = _WORK * (1 + sum(each.numel for each in tensors) / _ELEMENTS_PER_WORK)
    state = CallState(config, min(work, _MOST_WORK), samples=GROWTH in args)
    state.excuses_tf32 = any(each.dtype == "float32" for each in tensors)
    with contextlib.suppress(KernelDefect), interpreting(state, claims_cuda=claims_cuda):
        outcome = call(partial(_noting_tensors, function, schema, state.given))
    if isinstance(state.ending, Fault):
        outcome = _outcome_of(state.ending)
    elif state.ending:
        outcome = Outcome("unsupported", message=f"the interpreter cannot run {state.ending}")
    elif state.refusal and outcome.status == "rejected":
        outcome = _outcome_of(state.refusal)
    return replace(outcome, launches=state.launches())


def _run_in_stock(call: Call, function: Function, config: Config) -> Outcome:
    from opwitness.oracles.triton.runtime import in_stock_interpreter

    if activation.at_load.has_asked_for_gpu:
        return Outcome("unsupported", message="the code cannot be loaded without a GPU")
    inputs: list[torch.Tensor] = []

    def watched(*positional: Any, **keywords: Any) -> Any:
        inputs.extend(tensors_of((positional, keywords)))
        return function(*positional, **keywords)

    try:
        with in_stock_interpreter(config, inputs):
            return call(watched)
    except SystemExit as stray:
        return Outcome("memory", message=str(stray), was_stopped=True)


def _noting_tensors(
    function: Function,
    schema: Schema,
    given: list[tuple[str, torch.Tensor]],
    /,
    *positional: Any,
    **keywords: Any,
) -> Any:
    names = [each.name for each in schema.parameters if not each.keyword_only]
    for name, value in (*zip(names, positional, strict=False), *keywords.items()):
        given += [(f"`{k}`", each) for k, each in with_label(name, value) if torch.is_tensor(each)]
    return function(*positional, **keywords)


def _outcome_of(fault: Fault) -> Outcome:
    return Outcome(
        fault.status,
        message=str(fault),
        site=fault.site,
        function=fault.function,
        lines=fault.lines,
        was_stopped=fault.status in ("memory", "race"),
    )
