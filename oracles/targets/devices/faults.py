"""A device-side fault, which ends its worker. The worker's last words tell the run what it was."""

import os
import re
from typing import NoReturn

from opwitness.model.outcome import Outcome
from opwitness.oracles.sandbox.process import Sandbox
from opwitness.system.child import flush_streams

_HEADING = "fault on the device: "
_LAST_WORDS = re.compile(rf"^{_HEADING}(.*)\n\Z", re.MULTILINE)
_REPORTED = re.compile(r"^AcceleratorError|\b(CUDA|HIP) error:|Triton Error \[")
_STRAY_ACCESS = re.compile(r"illegal (memory access|address)|misaligned address", re.IGNORECASE)
_FAILED_CHECK = re.compile(r"device-side assert", re.IGNORECASE)
_NUMBER = re.compile(r"0x[0-9a-f]+|\d+")
_MAX_SITE = 80


def reports_a_fault(message: str) -> bool:
    return any(each.search(message) for each in (_REPORTED, _STRAY_ACCESS, _FAILED_CHECK))


def end_worker(message: str) -> NoReturn:
    """A runtime may fail every call after a fault, so only a new process can go on."""
    flush_streams()
    os.write(2, f"\n{_HEADING}{message}\n".encode(errors="replace"))
    os._exit(1)


class DeviceSandbox(Sandbox):
    def _explain_death(self, exceeded: Outcome | None) -> Outcome:
        death = super()._explain_death(exceeded)
        if exceeded or not (found := _LAST_WORDS.search(death.log)):
            return death
        return Outcome(
            "memory" if _STRAY_ACCESS.search(said := found[1]) else "crash",
            message=f"caused a {_HEADING}{said}",
            site=_NUMBER.sub("_", said)[:_MAX_SITE],
            log=death.log[: found.start()].strip(),
            failed_a_check=bool(_FAILED_CHECK.search(said)),
        )
