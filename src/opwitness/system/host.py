"""Which hosts can run cases. This imports nothing that another operating system lacks."""

import platform
import sys

from opwitness.errors import OpwitnessError

_OLDEST_GLIBC = (2, 28)  # That of PyTorch's wheels.
_TESTED_PROCESSOR = "x86_64"


def describe_host() -> str:
    """The system, the processor and the C library. Raises an error if we cannot use one."""
    system, processor = platform.system(), platform.machine()
    if system != "Linux":
        raise OpwitnessError(
            f"opwitness needs Linux, and this is {system or 'another system'}: its sandboxes use "
            "fork, /proc and memfd. Run it in a Linux container or virtual machine, or in WSL 2"
        )
    if sys.maxsize < 1 << 32:
        raise OpwitnessError(
            f"opwitness needs a 64-bit processor and Python, and this Python on {processor} is "
            "32-bit: PyTorch has no such build, and guard pages would not fit its addresses"
        )
    library, version = platform.libc_ver()
    if library != "glibc":
        raise OpwitnessError(
            f"opwitness needs glibc, and this host has {library or 'another C library'}: glibc's "
            "allocator reveals unwritten outputs. Use an image such as Debian's, and not Alpine's"
        )
    if tuple(map(int, version.split(".")[:2])) < _OLDEST_GLIBC:
        oldest = ".".join(map(str, _OLDEST_GLIBC))
        raise OpwitnessError(
            f"opwitness needs glibc {oldest} or later, as PyTorch does, and this host has {version}"
        )
    caveat = "" if processor == _TESTED_PROCESSOR else f"; only {_TESTED_PROCESSOR} is tested"
    return f"Linux on {processor}, with glibc {version}{caveat}"


def require_usable_host() -> None:
    describe_host()
