"""The executors of PyTorch's own paths: eager, fake and decomposition."""

import math
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, NamedTuple

import msgspec

from opwitness.model.case import Args, Case, Inference, tensors_in
from opwitness.model.launches import Config
from opwitness.model.limits import (
    MAX_DECOMPOSITION_MEMORY,
    MAX_ELEMENTS,
    MAX_SEEDED_CALL_MEMORY,
    MAX_SEEDED_GROWTH,
)
from opwitness.model.outcome import FAILED_ALLOCATION, PAST_LIMITS, Outcome
from opwitness.model.paths import DECOMPOSITION, EAGER, FAKE, ExecutionPath
from opwitness.model.schema import Schema
from opwitness.model.tensor import Tensor
from opwitness.oracles.executor import Executor, Host, Request, Results, as_batch, as_results
from opwitness.oracles.loading.fork_server import Loaded, LoadingForkServer
from opwitness.oracles.numerics.simulated import ARITHMETIC
from opwitness.oracles.op_spec import Function, OpSpec
from opwitness.oracles.pytorch import internals
from opwitness.oracles.pytorch.fake_calls import call_fake, call_meta, call_traced
from opwitness.oracles.pytorch.real_calls import Arguments, call_real, with_memory_limit
from opwitness.oracles.pytorch.simulation import Simulation
from opwitness.oracles.pytorch.tensors import GUARDED, HOST, Memory
from opwitness.oracles.pytorch.unfused import UNFUSED, call_unfused
from opwitness.oracles.pytorch.work import MOST_WORK, within_work
from opwitness.oracles.sandbox.fork_server import ForkServer, WarmForkServer
from opwitness.oracles.sandbox.process import Runs, Sandbox
from opwitness.oracles.targets.target import Target
from opwitness.oracles.triton.calls import interpreted

Calls = tuple[Args, ...]
Outcomes = tuple[Outcome, ...]

_STATED_LIMIT = re.compile(r"(must|to) be contiguous|is_contiguous|group_size must be > 1")
_NEEDS_DATA = re.compile(r"its data is not allocated|Cannot access data pointer")
_READ_DATA: set[str] = set()  # The ops that have been seen to. An empty call may not.


class _Shared(NamedTuple):
    stand_in: Function | None
    schema: Schema
    fill: int
    inference: Inference | None
    is_limited: bool  # By the limits for a seeded op.
    config: Config = ()

    @property
    def most_bytes(self) -> int | None:
        return MAX_SEEDED_CALL_MEMORY if self.is_limited else None


# What is shared by every batch, and a list in which one batch may keep its arguments.
_Request = tuple[_Shared, list[Arguments]]


def _run_eager(
    request: _Request,
    calls: Calls,
    *,
    is_users: bool = False,
    is_users_reference: bool = False,
    memory: Memory = HOST,
) -> Outcomes:
    """In a user's own kernel a failed allocation is a defect, unless the result may be vast."""
    shared, spare = request
    stand_in, schema, _, _, is_limited, config = shared
    reuses_tensors = schema.is_aten and not (stand_in or is_users)
    function, outcomes = stand_in or internals.find_op(schema.op), []
    for args in calls:
        asked = as_asked(function, args)
        kept = spare if reuses_tensors else None
        call = partial(_call, shared, args, kept, memory)
        if (is_users or is_users_reference) and memory is HOST:
            outcome = interpreted(call, asked, schema, args, config, is_reference=not is_users)
        else:
            outcome = call(asked)
        if isinstance(asked, Simulation):
            outcome = msgspec.structs.replace(outcome, is_smooth=asked.is_smooth)
        if outcome.ok:
            outcome = (
                PAST_LIMITS if is_limited and _has_grown(args, outcome) else _within_limits(outcome)
            )
        elif not (
            is_users and outcome.site == FAILED_ALLOCATION and _has_small_result(schema, args)
        ):
            outcome = _as_reference(schema, outcome)
        outcomes.append(outcome)
    return tuple(outcomes)


def _call(
    shared: _Shared, args: Args, spare: list[Arguments] | None, memory: Memory, function: Function
) -> Outcome:
    return call_real(function, shared.schema, args, shared.fill, spare, memory, shared.most_bytes)


def _run_guarded(request: _Request, calls: Calls) -> Outcomes:
    return _run_eager((request[0], []), calls, memory=GUARDED)


def as_asked(function: Function, args: Args) -> Function:
    """The function, as the keys that a call holds beside its arguments ask for it."""
    if ARITHMETIC in args or UNFUSED in args:
        function = partial(call_unfused, function)
    if ARITHMETIC in args:
        return Simulation(function, args[ARITHMETIC])
    return partial(within_work, function, args[MOST_WORK]) if MOST_WORK in args else function


def _as_reference(schema: Schema, failure: Outcome) -> Outcome:
    return PAST_LIMITS if failure.site == FAILED_ALLOCATION else _note_unsupported(schema, failure)


def _has_small_result(schema: Schema, args: Args) -> bool:
    if not internals.has_fake_kernel(schema.op):
        return all(isinstance(value, Tensor | float | None) for value in args.values())
    fake = call_fake(internals.find_op(schema.op), schema, args)
    return fake.ok and all(math.prod(spec.shape) <= MAX_ELEMENTS for spec in fake.specs)


def _has_grown(args: Args, outcome: Outcome) -> bool:
    most = sum(tensor.numel for _, tensor in tensors_in(args)) + MAX_SEEDED_GROWTH
    return any(tensor.numel > most for tensor in outcome.outputs)


def _within_limits(outcome: Outcome) -> Outcome:
    for tensor in outcome.outputs:
        if not tensor.data and tensor.numel > MAX_ELEMENTS:
            return PAST_LIMITS
    return outcome


def _run_fake(request: _Request, calls: Calls, memory: Memory = HOST) -> Outcomes:
    fake, schema, _, inference, *_ = shared = request[0]
    if not fake and not internals.has_fake_kernel(schema.op):
        fake = _no_fake
    function = fake or internals.find_op(schema.op)
    if not fake and _reads_data(function, schema, calls[0]):
        fake = function = _no_fake
    if shared.most_bytes:  # An op with no fake kernel falls back on the real one.
        function = with_memory_limit(function, shared.most_bytes)
    if inference == "symbolic" and not fake:
        outcomes = call_traced(function, schema, calls, symbolic=True)
    else:
        call = call_meta if inference == "meta" else call_fake
        outcomes = tuple(call(function, schema, args) for args in calls)
    return tuple(
        PAST_LIMITS if shared.is_limited and each.site == FAILED_ALLOCATION else each
        for each in outcomes
    )


def _reads_data(function: Function, schema: Schema, args: Args) -> bool:
    """Whether a custom op has only a kernel for every device, which needs real tensors."""
    if internals.is_built_in(schema.op) or internals.has_kernel(schema.op, "Meta"):
        return False
    if schema.op not in _READ_DATA and _NEEDS_DATA.search(
        call_fake(function, schema, args).message
    ):
        _READ_DATA.add(schema.op)
    return schema.op in _READ_DATA


def _run_decomposition(request: _Request, calls: Calls, memory: Memory = HOST) -> Outcomes:
    shared, _ = request
    schema, fill = shared.schema, shared.fill
    most_bytes = shared.most_bytes or MAX_DECOMPOSITION_MEMORY
    function = internals.find_decomposition(schema.op)
    assert function is not None
    outcomes = (
        call_real(function, schema.as_dispatched(a), a, fill, None, memory, most_bytes)
        for a in calls
    )
    return tuple(_as_reference(schema, outcome) for outcome in outcomes)


def has_decomposition(op: OpSpec) -> bool:
    name = op.schema.op
    if not (op.is_torch_op and internals.find_decomposition(name)):
        return False
    # A composite op's entry may be its Python function's, which takes other arguments. So unless
    # a record vouches for the entry, it counts only if a tracer uses it.
    is_in_doubt = op.is_seeded and not internals.has_own_cpu_kernel(name)
    return not is_in_doubt or bool(internals.decomposition_tables(name))


def _note_unsupported(schema: Schema, outcome: Outcome) -> Outcome:
    """Mark a refusal as unsupported if it is of a dtype, or states a library's limit."""
    message = outcome.message
    if " not implemented for '" in message or (
        not schema.is_aten and _STATED_LIMIT.search(message)
    ):
        return msgspec.structs.replace(outcome, status="unsupported")
    return outcome


def _without_fake(request: Request) -> list[Outcomes]:
    lacking = Outcome("unsupported", message="the op has no fake kernel")
    return [(lacking,) * len(case.calls) for case in request.cases]


def _no_fake(*_: object, **__: object) -> None:
    raise NotImplementedError("the op has no fake kernel")


_FUNCTIONS: dict[ExecutionPath, Function] = {
    EAGER: _run_eager,
    FAKE: _run_fake,
    DECOMPOSITION: _run_decomposition,
}
_USERS_FUNCTIONS = _FUNCTIONS | {EAGER: partial(_run_eager, is_users=True)}
_REFERENCES_FUNCTIONS = _FUNCTIONS | {EAGER: partial(_run_eager, is_users_reference=True)}

# Whose code a process runs: torch's or ours, a user's reference, or a user's own kernel. The last
# is a reference too, where the target has another kernel for its op.
_Role = Literal["torch", "torch on malformed calls", "reference", "own", "own reference"]
_OWN_ROLES = ("own", "own reference")


class PyTorchExecutor(Executor):
    """One of PyTorch's paths, with a process for each owner of the code that it runs.

    Memory that one of them corrupts then cannot make another look wrong.
    """

    def __init__(self, path: ExecutionPath, target: Target) -> None:
        self._path, self._target, self._imports = path, target, target.user_code
        self._by_role: dict[tuple[_Role, bool], Runs] = {}  # And by whether the host runs it.
        self.sandboxes = self._by_role.values()

    def run(self, op: OpSpec, requests: Sequence[Request]) -> Results:
        return self.submit(op, requests)()

    def submit(self, op: OpSpec, requests: Sequence[Request]) -> Callable[[], Results]:
        stand_in = op.stand_in and (
            op.stand_in.eager if self._path.has_values else op.stand_in.fake
        )
        if op.stand_in and not stand_in:
            return lambda: as_results(requests, list(map(_without_fake, requests)))
        is_limited = op.is_seeded and self._role(op) == "torch"
        plans = [each.cases[0].plan for each in requests]
        shared = (
            _Shared(stand_in, op.schema, each.fill, plan.inference, is_limited, plan.config)
            for each, plan in zip(requests, plans, strict=True)
        )
        batches = [as_batch(each, (own, [])) for each, own in zip(requests, shared, strict=True)]
        parts: dict[Runs, list[int]] = {}
        for at, request in enumerate(requests):
            parts.setdefault(self._sandbox(op, request.cases[0]), []).append(at)
        for sandbox, positions in parts.items():
            sandbox.start([batches[at] for at in positions])

        def results() -> Results:
            answers: dict[int, Sequence[object]] = {}
            for sandbox, positions in parts.items():
                answers |= zip(
                    positions, sandbox.run([batches[at] for at in positions]), strict=True
                )
            return as_results(requests, [answers[at] for at in range(len(requests))])

        return results

    def _sandbox(self, op: OpSpec, case: Case) -> Runs:
        role, host = self._role(op), self._target.host
        if role == "torch" and case.plan.malformed and self._path is EAGER:
            role = "torch on malformed calls"
        is_hosted = bool(host and role in _OWN_ROLES and host.runs(op.schema.op, self._path))
        if (role, is_hosted) not in self._by_role:
            self._by_role[role, is_hosted] = self._new_sandbox(role, host if is_hosted else None)
        return self._by_role[role, is_hosted]

    def _role(self, op: OpSpec) -> _Role:
        if op.stand_in:
            return "reference" if op.schema.op in self._imports.declared else "torch"
        if (op.schema.op, self._path.name) not in self._imports.kernels:
            return "torch"
        has_kernel = self._target.executor_of(op.schema.op)
        return "own reference" if has_kernel and not op.judged_by else "own"

    def _new_sandbox(self, role: _Role, host: Host | None) -> Runs:
        imports, is_own = self._imports, role in _OWN_ROLES
        functions = _REFERENCES_FUNCTIONS if role == "reference" else _FUNCTIONS
        function = (_USERS_FUNCTIONS if is_own else functions)[self._path]
        if host:
            return host.sandbox(function, self._path, imports, is_reference=role != "own")
        if role == "torch on malformed calls":
            function, role = _run_guarded, "torch"
        load = partial(Loaded, function)
        server: ForkServer
        if role != "torch":
            server = LoadingForkServer("--import", load, imports, is_reference=role != "own")
        elif imports.target_changed_torch:
            others = imports.without_target()
            server = LoadingForkServer("--import", load, others, is_reference=True, spawns=True)
        else:
            server = WarmForkServer(function)
        # Only the user's own kernels are said to leak, since torch's caches grow by design.
        leaks_as = self._path.name if is_own else None
        return Sandbox(server, may_compile=role != "torch", leaks_as=leaks_as)
