"""Reads ASan and UBSan reports, and turns their addresses into files and lines."""

import itertools
import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

_ASAN = re.compile(r"ERROR: AddressSanitizer:? ([\w-]+)")
_ACCESS = re.compile(r"^(READ|WRITE) of size (\d+)|caused by a (READ|WRITE) memory", re.MULTILINE)
_GUARD = re.compile(r"^ERROR: guard: (.*)", re.MULTILINE)
_UBSAN = re.compile(r": runtime error: (.*)")
_FRAME = re.compile(r"^ *#(\d+) 0x[0-9a-f]+ +\((.+?)\+(0x[0-9a-f]+)\)", re.MULTILINE)
_LONGEST_NAME, _LONGEST_SUMMARY = 120, 400
_SIGNALS = ("ABRT", "FPE", "ILL", "TRAP", "stack-overflow")


@dataclass(frozen=True)
class Report:
    is_memory_error: bool
    summary: str
    frames: tuple[tuple[str, str], ...]  # Each a module and an offset into it, innermost first.


@dataclass(frozen=True)
class Frame:
    function: str
    place: str  # "embedding.c:21"


def parse_report(log: str) -> Report | None:
    if found := _ASAN.search(log):
        summary, is_memory_error = f"AddressSanitizer: {found[1]}", found[1] not in _SIGNALS
        if access := _ACCESS.search(log, found.end()):
            size = f" of {access[2]} bytes" if access[2] else ""
            summary += f" on a {(access[1] or access[3]).lower()}{size}"
    elif found := _UBSAN.search(log):
        summary, is_memory_error = f"UndefinedBehaviorSanitizer: {found[1]}", True
    elif found := _GUARD.search(log):
        summary, is_memory_error = found[1], True
    else:
        return None
    frames: list[tuple[str, str]] = []
    for number, module, offset in _FRAME.findall(log, found.end()):
        if number == "0" and frames:  # The next stack is the allocation's.
            break
        frames.append((module, offset))
    return Report(is_memory_error, summary[:_LONGEST_SUMMARY], tuple(frames))


def kernel_stack(report: Report, libraries: Sequence[Path]) -> list[Frame]:
    """The report's frames that lie in the kernels, innermost first."""
    named = {library.name: library for library in libraries}
    frames: list[Frame] = []
    for name, places in itertools.groupby(report.frames, lambda frame: Path(frame[0]).name):
        if name in named:
            frames += _symbolize(named[name], tuple(offset for _, offset in places))
    stack = []
    for frame in frames:
        if frame.function in ("invoke", "run_case", "ow_run_case") and frame.place.startswith(
            "driver.c"
        ):
            break
        stack.append(frame)
    return stack


def crash_site(stack: list[Frame]) -> str | None:
    """The innermost line outside a header: every kernel's bad read passes through `ow_load`."""
    places = [frame.place for frame in stack]
    return next((place for place in places if ".h:" not in place), places[0] if places else None)


@cache
def _symbolize(library: Path, offsets: tuple[str, ...]) -> tuple[Frame, ...]:
    # ASan can do this itself, but takes 100 ms at every crash, where this runs once per stack.
    if not shutil.which("addr2line"):
        return tuple(Frame("?", f"offset {offset}") for offset in offsets)
    command = [
        "addr2line",
        "--functions",
        "--demangle",
        "--inlines",
        "--basenames",
        "-e",
        str(library),
        *offsets,
    ]
    lines = subprocess.run(command, capture_output=True, text=True, check=False).stdout.splitlines()
    return tuple(
        Frame(function[:_LONGEST_NAME], place.partition(" (discriminator")[0])
        for function, place in zip(lines[::2], lines[1::2], strict=False)
    )
