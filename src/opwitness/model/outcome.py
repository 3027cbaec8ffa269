"""What one path did with one call."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec

from opwitness.model import argument_roles
from opwitness.model.case import Args
from opwitness.model.devices import DeviceNote
from opwitness.model.launches import Launches
from opwitness.model.limits import MAX_CALL_MEMORY
from opwitness.model.schema import Schema
from opwitness.model.tensor import Shape, Spec, Tensor

# Outputs are filled with the first byte, which is a large number in every dtype. An element that
# still holds it may be a true result, so it is unwritten only if a rerun leaves the other there.
FILL, OTHER_FILL = 0x7B, 0xF7

Status = Literal["ok", "rejected", "unsupported", "memory", "race", "crash", "hang", "skipped"]
DEATHS = ("memory", "race", "crash", "hang")
_UNBOUNDED = 2**40  # What a trace gives for a size that has no upper bound.


class SourceLine(NamedTuple):
    """A line in one of the user's files."""

    place: str  # As reports name it: "embedding.c:21".
    file: str  # Its path on the machine that ran the call.
    line: int


class Outcome(msgspec.Struct, frozen=True, gc=False):
    status: Status
    outputs: tuple[Tensor, ...] = ()  # The returned tensors, then the written arguments.
    message: str = ""
    site: str | None = None  # Where it refused or died, if that is known.
    mutated: str | None = None  # An input that changed though the schema does not allow it.
    log: str = ""
    failed_a_check: bool = False  # It crashed on purpose, which is one way to refuse a call.
    is_random: bool = False  # It drew from torch's generator.
    # For each returned tensor that shares an argument's storage: its label, and the offset.
    views: tuple[tuple[str, int] | None, ...] = ()
    # Only from a trace with symbols: each output's least shape, where `outputs` has the largest.
    least: tuple[Shape, ...] | None = None
    trace: bytes = b""  # What instrumented code did for the first time, in the case as a whole.
    function: str | None = None  # The one that holds `site`, where that is a file and a line.
    lines: tuple[SourceLine, ...] = ()  # The site's, and its callers'.
    pointer: str | None = None  # The bad one, as in `Symptom`.
    is_smooth: bool = False  # Of a simulated reference: nothing in it compares or rounds a float.
    also_mutated: tuple[str, ...] = ()  # Those after `mutated`, where the path tells.
    gaps: tuple[int, ...] = ()  # Where results were left out of `outputs`, as `None` is.
    reused: int | None = None  # An output whose memory the next call writes, where the path tells.
    was_stopped: bool = False  # By a memory checker, without which it would likely have returned.
    calls_custom_op: bool = False  # Noted only for a derivative in forward mode.
    launches: Launches | None = None  # If it launched Triton in the interpreter.
    device: DeviceNote | None = None  # If a device fell back to the CPU, or declined the call.

    @property
    def is_taken(self) -> bool:
        """Whether the op accepts the call. A defect that a checker sees is no refusal."""
        return self.status == "ok" or self.was_stopped

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @property
    def specs(self) -> tuple[Spec, ...]:
        return tuple([tensor.spec for tensor in self.outputs])

    @property
    def died(self) -> bool:
        return self.status in DEATHS

    def layout_in_words(self, output: int) -> tuple[list[int | str], list[int | str]]:
        """An output's shape and strides, with words for the numbers that a trace only bounds."""
        spec = self.outputs[output].spec
        least = self.least[output] if self.least else spec.shape
        if least == spec.shape:
            return list(spec.shape), list(spec.strides)
        strides = ["unbounded" if each >= _UNBOUNDED else each for each in spec.strides]
        return list(map(_size_in_words, least, spec.shape)), strides


def _size_in_words(least: int, most: int) -> int | str:
    if most >= _UNBOUNDED:
        return f"{least} or more" if least > 0 else "unbounded"
    return most if least == most else f"{max(least, 0)} to {most}"


# The later payloads of a structure are not run once one of them has killed the process.
SKIPPED = Outcome("skipped")
OUT_OF_MEMORY = Outcome(
    "crash",
    message=f"was stopped past the limit of {MAX_CALL_MEMORY >> 30} GiB of memory",
    site="the memory limit",
)
FAILED_ALLOCATION = "an allocation"  # The site of a crash in which one failed.
# What a reference gives for a case that is beyond us. No path is then judged.
PAST_LIMITS = Outcome(
    "unsupported",
    message="it is past the limit on the elements in a result, or on a call's memory",
)

_MASKED_OFF = Tensor(Spec.contiguous("float32", (0,)), b"")


def in_their_places(outputs: Sequence[Tensor | None], schema: Schema) -> Sequence[Tensor | None]:
    """Put placeholders for results that are not tensors, which ops outside ATen return."""
    return outputs if schema.is_aten else [each or _MASKED_OFF for each in outputs]


def masked(outputs: Sequence[Tensor | None], args: Args) -> tuple[Tensor, ...]:
    """The outputs, with a placeholder for each gradient that was not asked for."""
    if mask := argument_roles.wanted_outputs(args):
        pairs = zip(outputs, mask, strict=False)
        outputs = [
            *(each if wanted else _MASKED_OFF for each, wanted in pairs),
            *outputs[len(mask) :],
        ]
    return tuple([each for each in outputs if each is not None])
