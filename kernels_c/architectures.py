"""The processors that kernels can be cross-compiled for, with their compilers and emulators."""

import os
import platform
import re
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from opwitness.errors import OpwitnessError
from opwitness.kernels_c import toolchain

NATIVE = "native"
_CHOOSES_ITS_FPU = re.compile(r"-mfpu=|-mcpu=|-march=.*\+")
_ELF_MACHINES = {3: "i386", 40: "arm", 62: "x86_64", 183: "aarch64", 243: "riscv"}


class Architecture(NamedTuple):
    name: str
    triple: str
    debian_name: str

    @property
    def packages(self) -> str:
        """Debian's packages for its compiler, which brings its sanitizers and its binutils."""
        return f"gcc-{self.triple} libc6-dev-{self.debian_name}-cross"

    def compiler(self, configured: str) -> list[str]:
        """The configured compiler, or else $CC if that builds for it, or else Debian's."""
        if configured:
            program = toolchain.compiler(configured)
            if (other := machine_of(program)) != self.name:
                raise OpwitnessError(
                    f"the compiler {configured!r} builds for {other}, and not for {self.name}. "
                    f"Name another in [c.{self.name}], or move this one to [c.{NATIVE}]."
                )
            return program
        given = shlex.split(os.environ.get("CC", ""))
        if given and shutil.which(given[0]) and machine_of(given) == self.name:
            return given
        if not shutil.which(usual := f"{self.triple}-gcc"):
            raise OpwitnessError(
                f"the cross compiler {usual} was not found. On Debian or Ubuntu, run "
                f"`apt-get install {self.packages}`; `compiler` in [c] names another."
            )
        return [usual]

    def flags(self, users: Sequence[str]) -> list[str]:
        """What it needs beside the user's flags. Debian's 32-bit compiler leaves NEON off."""
        if self.name != "arm":
            return []
        neon = [] if any(map(_CHOOSES_ITS_FPU.match, users)) else ["-mfpu=neon"]
        return ["-funwind-tables", *neon]

    def runner(self, configured: Sequence[str], program: Sequence[str]) -> tuple[str, ...]:
        """The command that runs its programs."""
        usual = f"qemu-{self.name}"
        command = configured or [next(filter(shutil.which, (usual, f"{usual}-static")), usual)]
        if not shutil.which(command[0]):
            raise OpwitnessError(
                f"the emulator {command[0]} was not found. On Debian or Ubuntu, run "
                "`apt-get install qemu-user`; `runner` in [c] names another."
            )
        libc = toolchain.find_library(program, ["libc.so.6"])
        is_told = "-L" in command or "QEMU_LD_PREFIX" in os.environ
        if libc and Path(command[0]).name.startswith("qemu-") and not is_told:
            return (command[0], "-L", str(libc.parents[1]), *command[1:])
        return tuple(command)


ARCHITECTURES = {
    each.name: each
    for each in (
        Architecture("aarch64", "aarch64-linux-gnu", "arm64"),
        Architecture("arm", "arm-linux-gnueabihf", "armhf"),
    )
}


def without_sve(command: Sequence[str]) -> tuple[str, ...]:
    """Qemu's command, for code that has no SVE. The C library would use it, and that is slow."""
    return (
        tuple(command)
        if "QEMU_CPU" in os.environ
        else (command[0], "-cpu", "max,sve=off", *command[1:])
    )


def machine_of(program: Sequence[str]) -> str:
    """The architecture that a compiler builds for."""
    triple = toolchain.run_compiler(program, ["-dumpmachine"], Path("/")).decode(errors="replace")
    return re.sub(r"^(arm|thumb)(v.*)?$", "arm", triple.partition("-")[0])


def machine_of_binary(binary: Path) -> str | None:
    """The architecture of a library or an object. `None` for a file that is not ELF."""
    with binary.open("rb") as file:
        header = file.read(20)
    if len(header) < 20 or not header.startswith(b"\x7fELF"):
        return None
    number = int.from_bytes(header[18:], "little" if header[5] == 1 else "big")
    return _ELF_MACHINES.get(number, f"machine {number}")


def objdump_for(binary: Path) -> str:
    """The objdump that can disassemble a file. The host's knows only its own instructions."""
    machine = machine_of_binary(binary)
    foreign = ARCHITECTURES.get(machine or "") if machine != platform.machine() else None
    return f"{foreign.triple}-objdump" if foreign else "objdump"
