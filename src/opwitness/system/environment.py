"""The settings that a process needs from its start, if it is to run cases."""

import atexit
import gc
import os
import sys

# Thread pools do not survive a fork, and each job has a core to itself anyway.
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
# glibc does not fill blocks from its per-thread cache, which would hide unwritten outputs.
_NO_TCACHE = "glibc.malloc.tcache_count=0"
_RESTARTED = "OPWITNESS_RESTARTED"


def for_running_cases() -> dict[str, str]:
    tunables = [each for each in os.environ.get("GLIBC_TUNABLES", "").split(":") if each]
    if _NO_TCACHE not in tunables:
        tunables.append(_NO_TCACHE)
    return {**os.environ, **ONE_THREAD, "GLIBC_TUNABLES": ":".join(tunables)}


def restart_for_running_cases() -> None:
    """Run this program again, once, since glibc reads its tunables only as a process starts."""
    if not os.environ.pop(_RESTARTED, None):
        command = [sys.executable, *sys.orig_argv[1:]]
        os.execve(command[0], command, for_running_cases() | {_RESTARTED: "1"})


def collect_seldom() -> None:
    """Importing torch and running cases both make many objects, and hardly any garbage cycles."""
    gc.set_threshold(50_000)


def freeze_objects() -> None:
    """Hide today's objects from the collector, which in a fork would touch and copy every page."""
    gc.freeze()
    # Frozen cycles are never freed, and extensions such as Triton's report them as leaks at exit.
    atexit.unregister(gc.unfreeze)
    atexit.register(gc.unfreeze)
