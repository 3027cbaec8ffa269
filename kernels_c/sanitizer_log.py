"""Reads ASan and UBSan reports, and turns their addresses into files and lines."""

import itertools
import re
import shutil
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from opwitness.kernels_c.function_names import bare_name
from opwitness.kernels_c.toolchain import output_of

_ASAN = re.compile(r"ERROR: AddressSanitizer:? ([\w-]+)")
_ACCESS = re.compile(r"^(READ|WRITE) of size (\d+)|caused by a (READ|WRITE) memory", re.MULTILINE)
_GUARD = re.compile(r"^ERROR: guard: (.*)", re.MULTILINE)
_UBSAN = re.compile(r": runtime error: (.*)")
_FRAME = re.compile(r"^ *#(\d+) 0x[0-9a-f]+ +\((.+?)\+(0x[0-9a-f]+)\)", re.MULTILINE)
_LONGEST_NAME, _LONGEST_SUMMARY = 120, 400
_SIGNALS = ("ABRT", "FPE", "ILL", "TRAP", "stack-overflow")


class Report(NamedTuple):
    is_memory_error: bool
    summary: str
    frames: tuple[tuple[str, str], ...]  # Each a module and an offset into it, innermost first.
    touched_guard: bool


class Frame(NamedTuple):
    function: str
    place: str  # "embedding.c:21"


class Site(NamedTuple):
    place: str | None = None
    function: str | None = None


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
    touched_guard = bool(_GUARD.search(log))
    return Report(is_memory_error, summary[:_LONGEST_SUMMARY], tuple(frames), touched_guard)


def kernel_stack(report: Report, libraries: Sequence[Path]) -> list[Frame]:
    """The report's frames that lie in the kernels, innermost first."""
    named = {library.name: library for library in libraries}
    frames: list[Frame] = []
    for name, places in itertools.groupby(report.frames, lambda frame: Path(frame[0]).name):
        if name in named:
            frames += _symbolize(named[name], tuple(offset for _, offset in places))
    return _below_driver(frames)


def site_of_throw(library: Path, offsets: tuple[int, ...]) -> Site:
    return crash_site(_below_driver(_symbolize(library, tuple(map(hex, offsets)))))


def _below_driver(frames: Sequence[Frame]) -> list[Frame]:
    def is_the_drivers(frame: Frame) -> bool:
        names = ("invoke", "run_case", "ow_run_case")
        return frame.place.startswith("driver.c") and bare_name(frame.function) in names

    return list(itertools.takewhile(lambda frame: not is_the_drivers(frame), frames))


def crash_site(stack: Sequence[Frame]) -> Site:
    """The innermost line outside a header, since every kernel's reads pass through `ow_load`."""
    if not stack:
        return Site()
    at = next((at for at, frame in enumerate(stack) if ".h:" not in frame.place), 0)
    # A lambda counts as the nearest named function of its file that it was called from.
    file = stack[at].place.rpartition(":")[0]
    names = (bare_name(each.function) for each in stack[at:] if each.place.startswith(f"{file}:"))
    return Site(stack[at].place, next(filter(None, names), None))


def format_stack(stack: Sequence[Frame]) -> list[str]:
    return [f"  in {frame.function[:_LONGEST_NAME]}, {frame.place}" for frame in stack]


@cache
def _symbolize(library: Path, offsets: tuple[str, ...]) -> tuple[Frame, ...]:
    # ASan could symbolize, but would take 100 ms at every crash. This runs once for each stack.
    if not shutil.which("addr2line"):
        return tuple(Frame("?", f"offset {offset}") for offset in offsets)
    command = ("addr2line", "--functions", "--demangle", "--inlines", "--basenames", "-e", library)
    # Ask twice, since the first answer gives an inlined static C++ function its caller's name.
    lines = output_of(*command, *offsets, *offsets).splitlines()
    del lines[: len(lines) // 2]
    return tuple(
        Frame(function, place.partition(" (discriminator")[0])
        for function, place in zip(lines[::2], lines[1::2], strict=False)
    )
