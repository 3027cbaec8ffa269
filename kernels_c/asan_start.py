"""Why AddressSanitizer fails to start on some hosts."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from opwitness.errors import OpwitnessError

POLL_SECONDS = 0.01
_RANDOMIZED = (
    "An old ASan crashes or loops as it starts, about one time in four, if vm.mmap_rnd_bits is "
    "32. Run `sudo sysctl vm.mmap_rnd_bits=28`, or start opwitness with `setarch -R`, or set CC "
    "to a newer compiler, such as clang 17 or later."
)
_NO_ROOM = (
    "ASan reserves 20 TiB of addresses, and this host refuses that. Lift `ulimit -v`, and do not "
    "set vm.overcommit_memory to 2."
)
_ADVICE = {
    "AddressSanitizer:DEADLYSIGNAL": _RANDOMIZED,
    "ReserveShadowMemoryRange failed": _NO_ROOM,
    "AddressSanitizer failed to allocate": _NO_ROOM,
}
_TRIES = 24  # They all miss a failure of one start in four on one host in a thousand.
_SECONDS_TO_START = 30.0
_LOG_BYTES = 16_384


def require_no_failure(log: IO[bytes]) -> None:
    """Raise the cause and its cure, if the log of a starting process shows that ASan failed."""
    said = os.pread(log.fileno(), _LOG_BYTES, 0).decode(errors="replace")
    for sign, advice in _ADVICE.items():
        if sign in said:
            raise OpwitnessError(f"ASan did not start, and said `{sign}`.", advice)


def require_steady_start(runtimes: Sequence[Path]) -> None:
    """Start the interpreter under ASan many times, since where it is loaded is left to chance.

    Reading vm.mmap_rnd_bits would not do: only root may, and distributions patch old runtimes.
    """
    preload = {"LD_PRELOAD": ":".join(map(str, runtimes)), "ASAN_OPTIONS": "detect_leaks=0"}
    command = [sys.executable, "--version"]
    for _ in range(_TRIES):
        with (
            tempfile.TemporaryFile() as log,
            subprocess.Popen(command, env=os.environ | preload, stdout=log, stderr=log) as process,
        ):
            try:
                end = time.monotonic() + _SECONDS_TO_START
                while process.poll() is None and time.monotonic() < end:
                    require_no_failure(log)
                    time.sleep(POLL_SECONDS)
            finally:
                process.kill()
            require_no_failure(log)
            if process.returncode != 0:
                return  # The kernels' worker fails likewise, and its error says how.
