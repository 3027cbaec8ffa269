"""Finds the compilers and their sanitizer runtimes, and runs them."""

import contextlib
import mmap
import os
import platform
import re
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import TypeVar

from opwitness.errors import OpwitnessError
from opwitness.system.capacity import parallel_processes

INSTALL_HINT = (
    "Install gcc and its sanitizer runtimes: `apt-get install gcc libasan8 libubsan1` on Debian "
    "or Ubuntu, `dnf install gcc libasan libubsan` on Fedora. CC chooses another compiler; "
    "clang needs `libclang-rt-dev` or `compiler-rt`."
)
_LONGEST_MESSAGE = 6000
_LACKS_SANITIZERS = re.compile(
    r"(cannot find|cannot open|unable to find).*(-l|lib|clang_rt\.)(asan|ubsan)"
    r"|(unrecognized|unsupported|unknown).*-fsanitize"
)
_SYSTEM_FOLDER = re.compile(r"/(usr/include|(usr/)?lib(64)?|usr/\w+-linux-gnu\w*)/")
# Those of a compiler, of torch and of Python, wherever they are installed.
_FOREIGN_HEADERS = re.compile(
    r"/(include/c\+\+|lib/gcc|lib/clang|(sysroot|libc)/usr/include|torch/include|include/python3.*)/"
)

_T = TypeVar("_T")
_running: set[subprocess.Popen[bytes]] = set()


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
    """The libraries to preload. ASan intercepts `throw` only if libstdc++ is loaded at start-up."""
    machines = (platform.machine(), "aarch64", "armhf")
    triple = run_compiler(program, ["-dumpmachine"], Path("/")).decode(errors="replace")
    machine = next((each for each in machines if triple.startswith(each[:3])), machines[0])
    clangs = (f"libclang_rt.asan-{machine}.so", "libclang_rt.asan.so")
    asan = find_library(program, clangs if is_clang(program) else ["libasan.so"])
    if asan is None:
        raise OpwitnessError(f"the compiler has no AddressSanitizer runtime. {INSTALL_HINT}")
    cpp = find_library(program, ["libstdc++.so.6"]) if with_cpp else None
    return (asan, cpp) if cpp else (asan,)


def find_library(program: Sequence[str], names: Sequence[str]) -> Path | None:
    for name in names:
        said = run_compiler(program, [f"-print-file-name={name}"], Path("/"))
        path = Path(os.fsdecode(said.strip()))
        if path.is_absolute() and path.exists():
            return path.resolve()
    return None


def has_asan(library: Path) -> bool:
    return mentions(library, b"__asan_init")


def mentions(binary: Path, name: bytes) -> bool:
    with binary.open("rb") as file:
        if not os.fstat(file.fileno()).st_size:
            return False
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return content.find(name) >= 0


def is_system_file(path: Path) -> bool:
    return bool(_SYSTEM_FOLDER.match(os.path.normpath(path)))


def is_system_header(path: str) -> bool:
    """Whether it comes with the system, a compiler, torch or Python."""
    path = os.path.normpath(path)
    return bool(_SYSTEM_FOLDER.match(path) or _FOREIGN_HEADERS.search(path))


def in_real_folder(path: Path) -> Path:
    """Resolve links in the folder but not in the file's name, by which a loader looks for it."""
    return path.parent.resolve() / path.name


def output_of(*command: str | Path, given: str = "") -> str:
    """Run a tool such as addr2line, and return what it prints, even if it fails or is missing."""
    if not shutil.which(command[0]):
        return ""
    return os.fsdecode(subprocess.run(command, input=given.encode(), capture_output=True).stdout)


def run_compiler(program: Sequence[str], arguments: Sequence[str], folder: Path) -> bytes:
    """Run the compiler and return its output. An interrupt ends it and its children."""
    with subprocess.Popen(
        [*program, *arguments],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        process_group=0,
    ) as process:
        try:
            _running.add(process)
            printed, errors = process.communicate()
        except BaseException:
            _end([process])
            raise
        finally:
            _running.discard(process)
    if process.returncode:
        cause = _cause(program, process, errors).splitlines()
        raise OpwitnessError(f"the compiler failed in {folder}:", *cause)
    return printed


def in_parallel(builds: Sequence[Callable[[], _T]]) -> list[_T]:
    """Runs functions that call the compiler. An interrupt or a failure ends them all."""
    with ThreadPoolExecutor(parallel_processes()) as pool:
        futures: list[Future[_T]] = []
        try:
            futures += map(pool.submit, builds)
            return [future.result() for future in futures]
        except BaseException:
            pool.shutdown(wait=False, cancel_futures=True)
            while not all(future.done() for future in futures):
                _end(list(_running))
                time.sleep(0.01)
            raise


def _end(processes: Sequence[subprocess.Popen[bytes]]) -> None:
    """End the compilers, with SIGTERM first so that they remove their temporary files."""
    for number, pause in ((signal.SIGTERM, 0.1), (signal.SIGKILL, 0)):
        for process in processes:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, number)
        time.sleep(pause)


def _cause(program: Sequence[str], process: subprocess.Popen[bytes], errors: bytes) -> str:
    said = errors.decode(errors="replace").strip()[:_LONGEST_MESSAGE]
    if process.returncode < 0:
        return f"{said}\nIt was ended by signal {-process.returncode}.".strip()
    if _LACKS_SANITIZERS.search(said):
        return f"{said}\n{INSTALL_HINT}"
    triple = re.fullmatch(r"(.*)-gcc", Path(program[0]).name)
    if "cc1plus" in said and "execute" in said:
        package = f"g++-{triple[1]}" if triple else "g++"
        return f"{said}\nInstall {package} to build C++."
    if re.search(r"Python\.h'?:? (No such file|file not found)", said):
        return f"{said}\nInstall Python's headers: `apt-get install python3-dev`."
    if triple and re.search(r"cannot find S?crt1\.o|(stdio|stdint|libc-header-start)\.h: No", said):
        return f"{said}\nInstall its C library: Debian's libc6-dev-arm64-cross or -armhf-cross."
    return said or f"It exited with status {process.returncode}, and said nothing."
