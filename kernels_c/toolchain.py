"""Finds the compilers and their sanitizer runtimes, and caches what they make."""

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from opwitness.errors import OpwitnessError
from opwitness.system.files import cache_folder

INSTALL_HINT = (
    "Install gcc and its sanitizer runtimes: `apt-get install gcc libasan8 libubsan1` on Debian "
    "or Ubuntu, `dnf install gcc libasan libubsan` on Fedora. CC chooses another compiler; "
    "clang needs `libclang-rt-dev` or `compiler-rt`."
)
_LONGEST_MESSAGE = 6000


def compiler(configured: str = "") -> list[str]:
    usual = next(filter(shutil.which, ("gcc", "cc", "clang")), "gcc")
    command = shlex.split(configured or os.environ.get("CC", "")) or [usual]
    if not shutil.which(command[0]):
        raise OpwitnessError(f"the C compiler {command[0]!r} was not found. {INSTALL_HINT}")
    return command


def cxx_compiler() -> list[str]:
    command = shlex.split(os.environ.get("CXX", "")) or ["g++" if shutil.which("g++") else "c++"]
    if not shutil.which(command[0]):
        advice = "Install g++; CXX chooses another compiler."
        raise OpwitnessError(f"the C++ compiler {command[0]!r} was not found. {advice}")
    return command


def version_of(program: Sequence[str]) -> str:
    return _version_of(tuple(program))


@cache
def _version_of(program: tuple[str, ...]) -> str:
    return run_compiler(program, ["--version"], Path("/")).decode(errors="replace")


def is_clang(program: Sequence[str]) -> bool:
    return "clang" in version_of(program)


def sanitizer_runtimes(program: Sequence[str], *, with_cpp: bool) -> tuple[Path, ...]:
    """What to preload. ASan intercepts C++'s `throw` only if that library is there as it starts."""
    clangs = (f"libclang_rt.asan-{platform.machine()}.so", "libclang_rt.asan.so")
    asan = _find_library(program, clangs if is_clang(program) else ["libasan.so"])
    if asan is None:
        raise OpwitnessError(f"the compiler has no AddressSanitizer runtime. {INSTALL_HINT}")
    cpp = _find_library(program, ["libstdc++.so.6"]) if with_cpp else None
    return (asan, cpp) if cpp else (asan,)


def _find_library(program: Sequence[str], names: Sequence[str]) -> Path | None:
    for name in names:
        said = run_compiler(program, [f"-print-file-name={name}"], Path("/"))
        path = Path(os.fsdecode(said.strip()))
        if path.is_absolute() and path.exists():
            return path.resolve()
    return None


def has_asan(library: Path) -> bool:
    return b"__asan_init" in library.read_bytes()


def cached_product(
    program: list[str],
    arguments: list[str],
    folder: Path,
    content: bytes,
    suffix: str,
    scratch: Path | None = None,
    unkeyed: Sequence[str] = (),
) -> Path:
    key = hashlib.sha256(repr((program, arguments)).encode() + content).hexdigest()[:24]
    product = cache_folder("build") / f"{key}{suffix}"
    if not product.exists():
        product = scratch / product.name if scratch else product
        partial = product.with_suffix(f".{os.getpid()}.partial")
        run_compiler(program, [*arguments, *unkeyed, "-o", str(partial)], folder)
        partial.replace(product)
    return product


def run_compiler(program: Sequence[str], arguments: Sequence[str], folder: Path) -> bytes:
    result = subprocess.run([*program, *arguments], cwd=folder, capture_output=True, check=False)
    if result.returncode:
        said = result.stderr.decode(errors="replace").strip()[:_LONGEST_MESSAGE]
        lacks_runtime = any(word in said for word in ("asan", "ubsan", "sanitize"))
        hint = f"\n{INSTALL_HINT}" if lacks_runtime or not said else ""
        hint += "\nInstall g++ to build C++." * ("cc1plus" in said and "execute" in said)
        raise OpwitnessError(f"the compiler failed in {folder}:\n{said}{hint}")
    return result.stdout
