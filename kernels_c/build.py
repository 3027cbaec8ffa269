"""Builds C kernels into a sanitized library, cached by content outside the source tree."""

import hashlib
import os
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from opwitness.errors import OpwitnessError
from opwitness.system.files import cache_folder

_HOME = Path(__file__).resolve().parent
INCLUDE = _HOME / "include"
BUNDLED = _HOME / "kernels"
HARNESS = _HOME / "harness"

_PLAIN = ("-std=c11", "-g", "-O1", "-Wall", "-Wextra")
# `undefined` leaves out float-cast-overflow; recovering would hide every repeat of an error.
SANITIZED = (
    *_PLAIN,
    "-fsanitize=address,undefined,float-cast-overflow",
    "-fno-sanitize-recover=all",
)

_GUARDED = ("-DOW_GUARDED", "-D_GNU_SOURCE")
INSTALL_HINT = (
    "Install gcc and its sanitizer runtimes: `apt-get install gcc libasan8 libubsan1` on Debian "
    "or Ubuntu, `dnf install gcc libasan libubsan` on Fedora. CC chooses another compiler."
)


@dataclass(frozen=True)
class Library:
    path: Path
    runtimes: tuple[Path, ...]  # What must be preloaded.
    sources: tuple[Path, ...]


def compiler() -> list[str]:
    command = shlex.split(os.environ.get("CC", "")) or ["gcc" if shutil.which("gcc") else "cc"]
    if not shutil.which(command[0]):
        raise OpwitnessError(f"the C compiler {command[0]!r} was not found. {INSTALL_HINT}")
    return command


def cxx_compiler() -> list[str]:
    command = shlex.split(os.environ.get("CXX", "")) or ["g++" if shutil.which("g++") else "c++"]
    if not shutil.which(command[0]):
        advice = "Install g++; CXX chooses another compiler."
        raise OpwitnessError(f"the C++ compiler {command[0]!r} was not found. {advice}")
    return command


def build(source: Path, *, sanitized: bool = True) -> Library:
    """Build a C file, or every C file in a folder. Unless `sanitized`, guard pages check it."""
    if not source.exists():
        raise OpwitnessError(f"{source}: no such file or folder")
    source = source.resolve()
    root = source if source.is_dir() else source.parent
    sources = tuple(sorted(source.glob("*.c"))) if source.is_dir() else (source,)
    if not sources or sources[0].suffix != ".c":
        raise OpwitnessError(f"{source}: expected a .c file, or a folder that holds some")
    runtimes, flags = (
        ((_runtime(compiler(), "libasan.so"),), SANITIZED) if sanitized else ((), _PLAIN)
    )
    units: list[tuple[Path, Sequence[str]]] = [
        (path, flags) for path in (*sources, HARNESS / "probe.c")
    ]
    units.append((HARNESS / "driver.c", (*_PLAIN, "-O2", *(() if sanitized else _GUARDED))))
    identity = _compile(compiler(), ["--version"], root) + repr(runtimes).encode()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        objects = list(pool.map(lambda unit: _object(unit[0], unit[1], identity), units))
    # -z defs reports a missing function now, in the linker's words, and not in the worker.
    link = ["-shared", *flags, *map(str, objects), "-lm", "-Wl,-Bsymbolic", "-Wl,-z,defs"]
    return Library(cached_product(compiler(), link, root, b"", ".so"), runtimes, sources)


def cxx_sanitizer_runtimes() -> tuple[Path, ...]:
    """ASan intercepts C++'s `throw` only if that library is loaded when it starts."""
    return tuple(_runtime(cxx_compiler(), name) for name in ("libasan.so", "libstdc++.so"))


def _runtime(program: list[str], name: str) -> Path:
    runtime = Path(os.fsdecode(_compile(program, [f"-print-file-name={name}"], _HOME).strip()))
    if not runtime.is_absolute() or not runtime.exists():
        raise OpwitnessError(f"the compiler has no AddressSanitizer runtime. {INSTALL_HINT}")
    return runtime.resolve()


def _object(source: Path, flags: Sequence[str], identity: bytes) -> Path:
    # Compiled from its own folder by its bare name, so that a copy elsewhere shares the cache.
    command = [*flags, "-fPIC", "-fno-omit-frame-pointer", f"-I{INCLUDE}", f"./{source.name}"]
    content = _compile(compiler(), [*command, "-E", "-fno-working-directory"], source.parent)
    return cached_product(compiler(), [*command, "-c"], source.parent, identity + content, ".o")


def cached_product(
    program: list[str], arguments: list[str], folder: Path, content: bytes, suffix: str
) -> Path:
    key = hashlib.sha256(repr((program, arguments)).encode() + content).hexdigest()[:24]
    product = cache_folder("build") / f"{key}{suffix}"
    if not product.exists():
        partial = product.with_suffix(f".{os.getpid()}.partial")
        _compile(program, [*arguments, "-o", str(partial)], folder)
        partial.replace(product)
    return product


def _compile(program: list[str], arguments: list[str], folder: Path) -> bytes:
    command = [*program, *arguments]
    result = subprocess.run(command, cwd=folder, capture_output=True, check=False)
    if result.returncode:
        said = result.stderr.decode(errors="replace").strip()
        hint = f"\n{INSTALL_HINT}" if "san" in said or not said else ""
        raise OpwitnessError(f"the compiler failed in {folder}:\n{said}{hint}")
    return result.stdout
