"""PyTorch's own paths, each in a process of its own."""

import math
import re
from collections.abc import Sequence
from functools import partial
from typing import Literal

import msgspec

from opwitness.model.case import Args, Inference
from opwitness.model.huge import memory_for
from opwitness.model.limits import MAX_ELEMENTS
from opwitness.model.outcome import FAILED_ALLOCATION, FILL, PAST_LIMITS, Outcome
from opwitness.model.schema import Schema
from opwitness.model.tensor import Tensor
from opwitness.oracles.loading.fork_server import Loaded, LoadingForkServer
from opwitness.oracles.loading.imports import NO_IMPORTS, Imports
from opwitness.oracles.op_spec import Function, OpSpec
from opwitness.oracles.pytorch import internals
from opwitness.oracles.pytorch.fake_calls import call_fake, call_meta, call_traced
from opwitness.oracles.pytorch.real_calls import Arguments, call_real, fill_new_memory
from opwitness.oracles.sandbox.fork_server import ForkServer, WarmForkServer
from opwitness.oracles.sandbox.process import Batch, Sandbox, per_call

Calls = tuple[Args, ...]
Outcomes = tuple[Outcome, ...]
TimedCases = tuple[Sequence[Calls], float]  # Of one structure, with the seconds that each may take.

_STATED_LIMIT = re.compile(r"(must|to) be contiguous|is_contiguous|group_size must be > 1")

# What is shared by every batch, and a list in which one batch may keep its arguments.
_Request = tuple[tuple[Function | None, Schema, int, Inference | None], list[Arguments]]


def _run_eager(request: _Request, calls: Calls) -> Outcomes:
    (reference, schema, fill, _), spare = request
    is_atens = schema.is_aten and not reference
    fill_new_memory(fill)
    function = reference or internals.find_op(schema.op)
    outcomes = [call_real(function, schema, args, spare if is_atens else None) for args in calls]
    return tuple([_within_limits(o) if o.ok else _as_reference(schema, o) for o in outcomes])


def _as_reference(schema: Schema, failure: Outcome) -> Outcome:
    return PAST_LIMITS if failure.site == FAILED_ALLOCATION else _note_unsupported(schema, failure)


def _run_users_eager(request: _Request, calls: Calls) -> Outcomes:
    """A failed allocation is the kernel's defect, unless the call may ask for a vast result."""
    (_, schema, fill, _), _ = request
    fill_new_memory(fill)
    function, outcomes = internals.find_op(schema.op), []
    for args in calls:
        outcome = call_real(function, schema, args)
        if outcome.ok:
            outcome = _within_limits(outcome)
        elif outcome.site != FAILED_ALLOCATION or not _has_small_result(schema, args):
            outcome = _as_reference(schema, outcome)
        outcomes.append(outcome)
    return tuple(outcomes)


def _has_small_result(schema: Schema, args: Args) -> bool:
    if not internals.has_fake_kernel(schema.op):
        return all(isinstance(value, Tensor | float | None) for value in args.values())
    fake = call_fake(internals.find_op(schema.op), schema, args)
    return fake.ok and all(math.prod(spec.shape) <= MAX_ELEMENTS for spec in fake.specs)


def _within_limits(outcome: Outcome) -> Outcome:
    for tensor in outcome.outputs:
        if not tensor.data and tensor.numel > MAX_ELEMENTS:
            return PAST_LIMITS
    return outcome


def _run_fake(request: _Request, calls: Calls) -> Outcomes:
    (fake, schema, _, inference), _ = request
    if not fake and not internals.has_fake_kernel(schema.op):
        fake = _no_fake
    function = fake or internals.find_op(schema.op)
    if inference == "symbolic" and not fake:
        return call_traced(function, schema, calls, symbolic=True)
    call = call_meta if inference == "meta" else call_fake
    return tuple(call(function, schema, args) for args in calls)


def _run_decomposition(request: _Request, calls: Calls) -> Outcomes:
    (_, schema, fill, _), _ = request
    fill_new_memory(fill)
    function = internals.find_decomposition(schema.op)
    assert function is not None
    outcomes = (call_real(function, schema.as_dispatched(args), args) for args in calls)
    return tuple(_as_reference(schema, outcome) for outcome in outcomes)


def has_decomposition(op_spec: OpSpec) -> bool:
    return op_spec.is_torch_op and bool(internals.find_decomposition(op_spec.schema.op))


def _note_unsupported(schema: Schema, outcome: Outcome) -> Outcome:
    """ATen takes any strides, but a library may ask for contiguous tensors, or wider groups."""
    message = outcome.message
    if " not implemented for '" in message or (
        not schema.is_aten and _STATED_LIMIT.search(message)
    ):
        return msgspec.structs.replace(outcome, status="unsupported")
    return outcome


def _no_fake(*_: object, **__: object) -> None:
    raise NotImplementedError("the op has no fake kernel")


def _batches(shared: object, batches: Sequence[TimedCases]) -> list[Batch]:
    return [
        Batch((shared, []), cases, seconds, memory_for(cases[0][0])) for cases, seconds in batches
    ]


def run_cases(
    sandbox: Sandbox, shared: object, batches: Sequence[TimedCases]
) -> list[list[Outcomes]]:
    results = sandbox.run(_batches(shared, batches))
    return [
        [per_call(answer, len(cases[0])) for answer in answers]
        for (cases, _), answers in zip(batches, results, strict=True)
    ]


def _shared(path: str, op_spec: OpSpec, fill: int, inference: Inference | None) -> object:
    stand_in = op_spec.stand_in and op_spec.stand_in.eager
    if path == "fake" and op_spec.stand_in:
        stand_in = op_spec.stand_in.fake or _no_fake
    return stand_in, op_spec.schema, fill, inference


_RUNNERS = {"eager": _run_eager, "fake": _run_fake, "decomposition": _run_decomposition}
_USERS_RUNNERS = _RUNNERS | {"eager": _run_users_eager}

# Whose code a process runs: torch's or ours, a user's reference, or a user's own kernel. The last
# is a reference too, where the target has another kernel for its op.
_Role = Literal["torch", "reference", "own", "own reference"]


class TorchPaths:
    """Apart, so that memory which one corrupts cannot make another look wrong."""

    def __init__(self, imports: Imports = NO_IMPORTS, *, serves_kernels: bool = False) -> None:
        self._imports, self._serves_kernels = imports, serves_kernels
        self._sandboxes: dict[tuple[str, _Role], Sandbox] = {}

    def _sandbox(self, path: str, op_spec: OpSpec) -> Sandbox:
        key = path, self._role(path, op_spec)
        if key not in self._sandboxes:
            self._sandboxes[key] = self._new_sandbox(*key)
        return self._sandboxes[key]

    def _role(self, path: str, op_spec: OpSpec) -> _Role:
        op = op_spec.schema.op
        if op_spec.stand_in:
            return "reference" if op in self._imports.declared else "torch"
        if (op, path) not in self._imports.kernels:
            return "torch"
        return "own reference" if self._serves_kernels and not op_spec.judged_by else "own"

    def _new_sandbox(self, path: str, role: _Role) -> Sandbox:
        """Only the user's own kernels are said to leak, since torch's caches grow by design."""
        imports, is_own = self._imports, role in ("own", "own reference")
        load = partial(Loaded, (_USERS_RUNNERS if is_own else _RUNNERS)[path])
        server: ForkServer
        if role != "torch":
            server = LoadingForkServer("--import", load, imports, is_reference=role != "own")
        elif imports.target_changed_torch:
            others = imports.without_target()
            server = LoadingForkServer("--import", load, others, is_reference=True, spawns=True)
        else:
            server = WarmForkServer(_RUNNERS[path])
        return Sandbox(server, may_compile=role != "torch", leaks_as=path if is_own else None)

    def run(
        self,
        path: str,
        op_spec: OpSpec,
        batches: Sequence[TimedCases],
        fill: int = FILL,
        inference: Inference | None = None,
    ) -> list[list[Outcomes]]:
        shared = _shared(path, op_spec, fill, inference)
        return run_cases(self._sandbox(path, op_spec), shared, batches)

    def start_fake(
        self, op_spec: OpSpec, batches: Sequence[TimedCases], inference: Inference | None
    ) -> None:
        """Let it work while eager does. The next `run` on its path must be of the same batches."""
        self._sandbox("fake", op_spec).start(
            _batches(_shared("fake", op_spec, FILL, inference), batches)
        )

    def run_one(self, path: str, op_spec: OpSpec, seconds: float, fill: int, args: Args) -> Outcome:
        return self.run(path, op_spec, [([(args,)], seconds)], fill)[0][0][0]

    def restart(self, path: str) -> None:
        for (its_path, _), sandbox in self._sandboxes.items():
            if its_path == path:
                sandbox.stop()

    def close(self) -> None:
        for sandbox in self._sandboxes.values():
            sandbox.close()
