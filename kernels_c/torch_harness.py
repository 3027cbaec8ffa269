"""The harness that makes a library of a PyTorch extension's sources."""

import re
import sysconfig
from collections.abc import Sequence
from pathlib import Path

from opwitness.kernels_c.build import WRAP_MALLOC, Harness
from opwitness.kernels_c.compiling import HARNESS, INCLUDE, Unit

ALLOCATOR = INCLUDE / "opwitness_torch.h"
PYTHON_HEADERS = f"-isystem{sysconfig.get_path('include')}"
MODULE_NAME = "TORCH_EXTENSION_NAME"

_CHECKS = HARNESS / "torch_check.c"


def torch_link_flags(torch: Path, *, with_python: bool) -> list[str]:
    """For a repro, which loads the library as any program would."""
    return [
        f"-L{torch / 'lib'}",
        "-lc10",
        "-ltorch_cpu",
        *(["-ltorch_python"] if with_python else []),
    ]


class TorchHarness(Harness):
    """It leaves torch's symbols to the process that loads it, which saves seconds of linking."""

    link = ("-lstdc++",)
    needs_asan = True

    def __init__(self, torch: Path, module: str | None) -> None:
        """`module` names the Python module, unless the user's own flags do."""
        folders = (torch / "include", torch / "include/torch/csrc/api/include")
        self._headers = ["-std=c++20", *(f"-isystem{each}" for each in folders)]
        named = [f"-D{MODULE_NAME}={module}"] if module else []
        # Checking a virtual call's type needs type information that torch does not export.
        self.flags = [*self._headers, PYTHON_HEADERS, *named, "-fno-sanitize=vptr"]
        checks = re.findall(r"NOTE_FAILURES_OF\(\s*(_Z\w+)", _CHECKS.read_text())
        # `new` stays ASan's, since torch deletes much of what an extension creates.
        self.wraps = [WRAP_MALLOC, *(f"-Wl,--wrap={name}" for name in checks)]

    def flags_for_library(self, library: Path) -> list[str]:
        return []

    def units(self, plain: Sequence[str], probed: Sequence[str], *, has_cpp: bool) -> list[Unit]:
        return [
            Unit(ALLOCATOR, INCLUDE, plain, [*self._headers, "-xc++"]),
            Unit(HARNESS / "probe.c", HARNESS, probed),
            Unit(_CHECKS, HARNESS, [*plain, "-fexceptions"]),
        ]

    def link_for_cpp(self) -> list[str]:
        return []
