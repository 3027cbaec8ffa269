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
_HARNESS = _HOME / "harness"

_PLAIN = ("-std=c11", "-g", "-O1", "-Wall", "-Wextra")
# `undefined` leaves out float-cast-overflow; recovering would hide every repeat of an error.
SANITIZED = (
    *_PLAIN,
    "-fsanitize=address,undefined,float-cast-overflow",
    "-fno-sanitize-recover=all",
)

INSTALL_HINT = (
    "Install gcc and its sanitizer runtimes: `apt-get install gcc libasan8 libubsan1` on Debian "
    "or Ubuntu, `dnf install gcc libasan libubsan` on Fedora. CC chooses another compiler."
)


@dataclass(frozen=True)
class Library:
    path: Path
    asan_runtime: Path
    sources: tuple[Path, ...]


def compiler() -> list[str]:
    command = shlex.split(os.environ.get("CC", "")) or ["gcc" if shutil.which("gcc") else "cc"]
    if not shutil.which(command[0]):
        raise OpwitnessError(f"the C compiler {command[0]!r} was not found. {INSTALL_HINT}")
    return command


def build(source: Path) -> Library:
    """Build a C file, or every C file in a folder."""
    if not source.exists():
        raise OpwitnessError(f"{source}: no such file or folder")
    source = source.resolve()
    root = source if source.is_dir() else source.parent
    sources = tuple(sorted(source.glob("*.c"))) if source.is_dir() else (source,)
    if not sources or sources[0].suffix != ".c":
        raise OpwitnessError(f"{source}: expected a .c file, or a folder that holds some")
    runtime = _asan_runtime()
    units: list[tuple[Path, Sequence[str]]] = [
        (path, SANITIZED) for path in (*sources, _HARNESS / "probe.c")
    ]
    units.append((_HARNESS / "driver.c", (*_PLAIN, "-O2")))
    identity = _compile(["--version"], root) + repr((compiler(), runtime)).encode()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        objects = list(pool.map(lambda unit: _object(unit[0], unit[1], identity), units))
    # -z defs reports a missing function now, in the linker's words, and not in the worker.
    link = ["-shared", *SANITIZED, *map(str, objects), "-lm", "-Wl,-Bsymbolic", "-Wl,-z,defs"]
    return Library(_cached(link, root, b"", ".so"), runtime, sources)


def _asan_runtime() -> Path:
    runtime = Path(os.fsdecode(_compile(["-print-file-name=libasan.so"], _HOME).strip()))
    if not runtime.is_absolute() or not runtime.exists():
        raise OpwitnessError(f"the compiler has no AddressSanitizer runtime. {INSTALL_HINT}")
    return runtime.resolve()


def _object(source: Path, flags: Sequence[str], identity: bytes) -> Path:
    # Compiled from its own folder by its bare name, so that a copy elsewhere shares the cache.
    command = [*flags, "-fPIC", "-fno-omit-frame-pointer", f"-I{INCLUDE}", f"./{source.name}"]
    content = _compile([*command, "-E", "-fno-working-directory"], source.parent)
    return _cached([*command, "-c"], source.parent, identity + content, ".o")


def _cached(arguments: list[str], folder: Path, content: bytes, suffix: str) -> Path:
    key = hashlib.sha256(repr(arguments).encode() + content).hexdigest()[:24]
    product = cache_folder("build") / f"{key}{suffix}"
    if not product.exists():
        partial = product.with_suffix(f".{os.getpid()}.partial")
        _compile([*arguments, "-o", str(partial)], folder)
        partial.replace(product)
    return product


def _compile(arguments: list[str], folder: Path) -> bytes:
    command = [*compiler(), *arguments]
    result = subprocess.run(command, cwd=folder, capture_output=True, check=False)
    if result.returncode:
        said = result.stderr.decode(errors="replace").strip()
        hint = f"\n{INSTALL_HINT}" if "san" in said or not said else ""
        raise OpwitnessError(f"the C compiler failed in {folder}:\n{said}{hint}")
    return result.stdout
