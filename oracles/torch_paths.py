"""PyTorch's own paths, each in a process of its own."""

from collections.abc import Sequence

import msgspec

from opwitness.model.case import Args
from opwitness.model.outcome import Outcome
from opwitness.model.schema import Schema
from opwitness.oracles import torch_internals
from opwitness.oracles.isolation import Batch, Sandbox, per_call
from opwitness.oracles.nursery import ForkedNursery
from opwitness.oracles.semantics import Semantics
from opwitness.oracles.torch_calls import Function, call_fake, call_real, fill_new_memory

Calls = tuple[Args, ...]
Outcomes = tuple[Outcome, ...]
TimedCases = tuple[Sequence[Calls], float]  # Of one structure, with the seconds that each may take.

_Request = tuple[Function | None, Schema, int]


def _run_eager(request: _Request, calls: Calls) -> Outcomes:
    reference, schema, fill = request
    fill_new_memory(fill)
    function = reference or torch_internals.find_op(schema.op)
    return tuple([_note_missing_dtype(call_real(function, schema, args)) for args in calls])


def _run_fake(request: _Request, calls: Calls) -> Outcomes:
    fake, schema, _ = request
    function = fake or torch_internals.find_op(schema.op)
    return tuple(call_fake(function, schema, args) for args in calls)


def _note_missing_dtype(outcome: Outcome) -> Outcome:
    if outcome.message and " not implemented for '" in outcome.message:
        return msgspec.structs.replace(outcome, status="unsupported")
    return outcome


def run_cases(
    sandbox: Sandbox, shared: object, batches: Sequence[TimedCases]
) -> list[list[Outcomes]]:
    results = sandbox.run([Batch(shared, cases, seconds) for cases, seconds in batches])
    return [
        [per_call(answer, len(cases[0])) for answer in answers]
        for (cases, _), answers in zip(batches, results, strict=True)
    ]


class TorchPaths:
    """Apart, so that memory which eager corrupts cannot make fake look wrong."""

    def __init__(self) -> None:
        self._eager = Sandbox(ForkedNursery(_run_eager))
        self._fake = Sandbox(ForkedNursery(_run_fake))

    def eager(
        self, semantics: Semantics, batches: Sequence[TimedCases], fill: int
    ) -> list[list[Outcomes]]:
        return run_cases(self._eager, (semantics.reference, semantics.schema, fill), batches)

    def fake(self, semantics: Semantics, batches: Sequence[TimedCases]) -> list[list[Outcomes]]:
        return run_cases(self._fake, (semantics.fake, semantics.schema, 0), batches)

    def restart(self, path: str) -> None:
        (self._fake if path == "fake" else self._eager).stop()

    def close(self) -> None:
        self._eager.close()
        self._fake.close()
