"""Makes calls on a device. This runs inside a sandbox."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import torch
from msgspec.structs import replace

from opwitness.model.case import Args, Plan, tensors_in
from opwitness.model.derivative import DERIVATIVE
from opwitness.model.devices import DeviceNote
from opwitness.model.outcome import Outcome
from opwitness.model.schema import Schema
from opwitness.oracles.op_spec import Function
from opwitness.oracles.pytorch.devices.fallbacks import fallbacks_in
from opwitness.oracles.pytorch.devices.memory import UploadError, memory_of
from opwitness.oracles.pytorch.devices.plain import require_health, synchronize
from opwitness.oracles.pytorch.devices.runtime import start_device
from opwitness.oracles.pytorch.real_calls import call_real, refusal
from opwitness.oracles.pytorch.tensors import Memory
from opwitness.oracles.targets.devices.faults import end_worker, reports_a_fault
from opwitness.oracles.triton.activation import configured

# How torch and backends say that they lack an op or a dtype, other than by `NotImplementedError`.
_LACKING = re.compile(
    r"not (yet |currently )?(implemented|supported)|n[o']t support|unsupported|no kernel for"
    r"|missing kernel|Multiple dispatch failed|^KeyError: (<OpOverload|'aten)"
    r"|(must|should|to) be (on (the )?|a (1D )?)CPU",
    re.IGNORECASE,
)


class DeviceWorker:
    """The function that a device's sandbox runs. It starts the device on first use."""

    def __init__(self, device: str, kernel_of: Callable[[str], Function]) -> None:
        self._name, self._kernel_of = device, kernel_of
        self._placed: set[str] = set()  # The ops whose modules are on the device.
        self._fallbacks: dict[object, tuple[str, ...]] = {}

    @cached_property
    def _memory(self) -> Memory:
        return memory_of(torch.device(start_device(self._name).name).type)

    def __call__(
        self, request: tuple[Schema, int, Plan], calls: Sequence[Args]
    ) -> tuple[Outcome, ...]:
        schema, fill, plan = request
        with configured(plan.config):
            outcomes = [self._call(schema, args, fill) for args in calls]
            # These make further calls, and so wait until the case's own are over.
            return tuple(map(partial(self._with_fallbacks, schema), calls, outcomes))

    def _call(self, schema: Schema, args: Args, fill: int) -> Outcome:
        memory = self._memory
        try:
            kernel = partial(self._synchronized, self._kernel_on_device(schema.op))
            if schema.is_random:
                torch.manual_seed(0)
            outcome = call_real(kernel, schema, args, fill, memory=memory)
        except UploadError as error:
            self._require_health()
            return Outcome("unsupported", device=DeviceNote(obstacle=str(error)))
        except Exception as error:  # In moving a module, or in copying a result back.
            outcome = refusal(error)
        if outcome.ok:
            self._wait()  # For a backward pass.
            return outcome
        if reports_a_fault(outcome.message):
            end_worker(outcome.message)
        self._require_health()
        is_lacking = outcome.status == "rejected" and _LACKING.search(outcome.message)
        if outcome.status == "unsupported" or is_lacking:
            said = outcome.message.partition(". This could be")[0]
            return Outcome("unsupported", message=said, device=DeviceNote(lacks=said))
        return outcome

    def _kernel_on_device(self, op: str) -> Function:
        kernel = self._kernel_of(op)
        if op not in self._placed:
            for module in _modules_in(kernel):
                module.to(self._memory.device)
            self._placed.add(op)
        return kernel

    def _synchronized(self, kernel: Function, /, *args: Any, **kwargs: Any) -> Any:
        result = kernel(*args, **kwargs)
        self._wait()
        return result

    def _wait(self) -> None:
        _end_on_error(partial(synchronize, self._memory.device))

    def _require_health(self) -> None:
        _end_on_error(partial(require_health, self._memory.device))

    def _with_fallbacks(self, schema: Schema, args: Args, outcome: Outcome) -> Outcome:
        """One call is watched for each mix of dtypes, ranks and layouts."""
        if not outcome.ok or DERIVATIVE in args:
            return outcome
        inputs = [(t.dtype, t.ndim, t.spec.is_plain, not t.numel) for _, t in tensors_in(args)]
        if (key := (schema.op, *inputs)) not in self._fallbacks:
            kernel = self._kernel_of(schema.op)
            self._fallbacks[key] = fallbacks_in(kernel, schema, args, self._memory)
            self._require_health()
        found = self._fallbacks[key]
        return replace(outcome, device=DeviceNote(found)) if found else outcome


def _end_on_error(step: Callable[[], None]) -> None:
    try:
        step()
    except Exception as error:
        end_worker(refusal(error).message)


def _modules_in(kernel: object) -> Iterator[torch.nn.Module]:
    """The modules that a kernel is, is a method of, or is a `partial` of."""
    if isinstance(owner := getattr(kernel, "__self__", kernel), torch.nn.Module):
        yield owner
    elif isinstance(kernel, partial):
        for part in (kernel.func, *kernel.args):
            yield from _modules_in(part)
