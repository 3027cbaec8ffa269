"""What one path did with one call."""

from typing import Literal

import msgspec

from opwitness.model.tensor import Spec, Tensor

# Outputs are filled with the first byte, a huge number in every dtype. An element that still holds
# it might be a true result, so it is unwritten only if a second run leaves the other byte there.
FILL, OTHER_FILL = 0x7B, 0xF7

Status = Literal["ok", "rejected", "unsupported", "memory", "crash", "hang", "skipped"]
DEATHS = ("memory", "crash", "hang")


class Outcome(msgspec.Struct, frozen=True, gc=False):
    status: Status
    outputs: tuple[Tensor, ...] = ()  # The returned tensors, then the written arguments.
    message: str = ""
    site: str | None = None  # Where it refused or died, if that is known.
    mutated: str | None = None  # An input that changed though the schema does not allow it.
    log: str = ""

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @property
    def specs(self) -> tuple[Spec, ...]:
        return tuple([tensor.spec for tensor in self.outputs])

    @property
    def died(self) -> bool:
        return self.status in DEATHS


# The later payloads of a structure are not run once one of them has killed the process.
SKIPPED = Outcome("skipped")
