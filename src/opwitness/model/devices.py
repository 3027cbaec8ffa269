"""What a device did with a call, besides giving its result."""

from typing import NamedTuple

import msgspec

# The ways in which an op's work reaches the CPU. Each follows the op's name in a sentence.
CATCH_ALL = "went to the backend's fallback"
ROUND_TRIP = "copied data to the CPU and back"
CPU_KERNEL = "called ATen's CPU kernel for the same op"
LEFT_ON_CPU = "returned a result on the CPU"


class DeviceInfo(NamedTuple):
    """What a worker has found out about a device."""

    name: str  # As torch spells it, with its index if one was given.
    model: str  # The hardware, if torch says.
    modules: tuple[str, ...]  # The Python modules that allocate its memory, if any do.


class DeviceNote(msgspec.Struct, frozen=True):
    fallbacks: tuple[str, ...] = ()  # Each is an op's name, and one of the ways above.
    obstacle: str = ""  # What the device could not be given, as in "bfloat16 tensors".
    lacks: str = ""  # Its own words, if it does not support the call.

    @property
    def why_unsupported(self) -> str:
        if self.obstacle:
            return f"the device cannot be given {self.obstacle}"
        return f"the device does not support it ({self.lacks})" if self.lacks else ""
