"""For a kernel whose contract lists its outputs: fills in the others, so no check sees them."""

from collections.abc import Sequence

from msgspec.structs import replace

from opwitness.model.outcome import Outcome
from opwitness.model.schema import Schema
from opwitness.model.tensor import Tensor
from opwitness.oracles.op_spec import OpSpec


def completed(op: OpSpec, outcome: Outcome, eager: Outcome) -> Outcome:
    """The outcome with eager's outputs in place of those that the kernel does not produce.

    It is left as it is if a listed output is missing, so that its count is found wrong.
    """
    contract = op.contract
    if not (contract and contract.outputs and outcome.ok):
        return outcome
    others = eager.outputs if eager.ok else [_blank(each) for each in outcome.outputs]
    own = by_place(op.schema, outcome, len(others))
    if max(own, default=0) >= len(others):
        return outcome
    outputs = [own.get(at) if contract.produces(at) else each for at, each in enumerate(others)]
    if None in outputs:
        return outcome
    return replace(outcome, outputs=tuple(filter(None, outputs)), gaps=())


def by_place(schema: Schema, outcome: Outcome, count: int) -> dict[int, Tensor]:
    """The outputs by their places among `count`, though some are `None` or left off the end."""
    split = len(outcome.outputs) - len(schema.written)
    returned: Sequence[Tensor] = outcome.outputs[:split]
    places = (at for at in range(split + len(outcome.gaps)) if at not in outcome.gaps)
    found = dict(zip(places, returned, strict=False))
    if max(found, default=-1) >= (first_written := count - len(schema.written)):
        return dict(enumerate(outcome.outputs))  # There are too many.
    return found | dict(enumerate(outcome.outputs[split:], first_written))


def _blank(tensor: Tensor) -> Tensor:
    return Tensor(tensor.spec, bytes(len(tensor.data)))
