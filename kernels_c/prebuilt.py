"""Whether a library that the user built can run in our process, and with which compiler's ASan."""

import platform
import re
from collections.abc import Sequence
from pathlib import Path

from opwitness.errors import OpwitnessError
from opwitness.kernels_c import toolchain
from opwitness.kernels_c.architectures import ARCHITECTURES, machine_of_binary

_OTHER_SANITIZERS = {
    "ThreadSanitizer": b"__tsan_init\0",
    "MemorySanitizer": b"__msan_init\0",
    "HWAddressSanitizer": b"__hwasan_init\0",
}


def require_architecture(binary: Path, arch: str, *, may_emulate: bool = True) -> None:
    """`arch` is empty for the host's."""
    own, wanted = machine_of_binary(binary), arch or platform.machine()
    if own and own != wanted:
        flag = own if own in ARCHITECTURES else "native" if own == platform.machine() else None
        advice = f", or give --arch {flag}" if flag and may_emulate else ""
        raise OpwitnessError(
            f"{binary} was built for another architecture, {own}. Rebuild it for {wanted}{advice}."
        )


def compiler_behind(instrumented: Path | None) -> str:
    """The compiler whose ASan runtime a library needs, since a process can hold only one."""
    if instrumented is None:
        return ""
    return "gcc" if toolchain.mentions(instrumented, b"libasan.so") else "clang"


def require_runtime(library: Path, program: Sequence[str], runtimes: Sequence[Path]) -> None:
    """Refuse a library that needs another sanitizer runtime than the one that will be loaded."""
    for name, symbol in _OTHER_SANITIZERS.items():
        if toolchain.mentions(library, symbol):
            raise OpwitnessError(
                f"{library} needs another sanitizer runtime, {name}'s, which cannot run beside "
                "ASan. Rebuild it with -fsanitize=address, or with no sanitizer."
            )
    if not (runtimes and toolchain.has_asan(library)):
        return
    needed = [each for each in dynamic_entries(library, "NEEDED") if "asan" in each]
    is_clangs = compiler_behind(library) == "clang"
    is_other_version = needed and not is_clangs and needed != dynamic_entries(runtimes[0], "SONAME")
    if is_clangs != toolchain.is_clang(program) or is_other_version:
        raise OpwitnessError(
            f"{library} needs another sanitizer runtime, "
            f"{needed[0] if needed else 'that of clang'}, and {program[0]} has {runtimes[0].name}. "
            "Set `compiler` in [c] to the one that built it, or rebuild it."
        )


def dynamic_entries(library: Path, tag: str) -> list[str]:
    """The values of a tag, which may be a pattern, in a shared library's dynamic section."""
    listing = toolchain.output_of("objdump", "--private-headers", library)
    return re.findall(rf"^ +(?:{tag}) +(.*)$", listing, re.MULTILINE)
