"""Turns addresses into functions, files and lines, and finds the line that a stack blames."""

import itertools
import re
import shutil
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from opwitness.kernels_c.function_names import bare_name
from opwitness.kernels_c.source_files import SourceFiles, as_one_line
from opwitness.kernels_c.toolchain import is_system_header, output_of
from opwitness.model.outcome import SourceLine

Address = tuple[str, str]  # A module, and an offset into it.

_LONGEST_NAME = 120
# What addr2line prints for a frame. A file's name may hold a line break.
FILE_AND_LINE = r"((?s:.*?)):(\d+|\?)(?: \(discriminator \d+\))?\n"
_FRAME = re.compile(rf"(.*)\n{FILE_AND_LINE}")
_OUR_HEADER = re.compile(r"opwitness(_elements|_faults|_guard|_harness|_int8|_repro|_torch)?\.h")
_ALLOCATOR = "opwitness_heap.h:"  # It only stands in for `malloc`.
_DRIVERS_FUNCTIONS = ("invoke", "run_case", "ow_run_case", "keep", "read_tensor", "extend")


class Frame(NamedTuple):
    function: str
    place: str  # "embedding.c:21"
    is_support: bool = False  # It is in one of our headers, or one of the system's.
    source: SourceLine | None = None  # Set if the file is one of the build's.


class Site(NamedTuple):
    place: str | None = None
    function: str | None = None
    lines: tuple[SourceLine, ...] = ()  # Of the stack, those that are in the user's files.


class Symbolizer:
    """Reads stacks. It names frames in `libraries`, and kernels throw from the `loaded` one."""

    def __init__(self, loaded: Path, libraries: Sequence[Path], files: SourceFiles) -> None:
        self._loaded = loaded
        self._libraries = {library.name: library for library in libraries}
        self._files = files

    def stack(self, addresses: Sequence[Address]) -> list[Frame]:
        """The frames that lie in the kernels, innermost first."""
        frames: list[Frame] = []
        for name, places in itertools.groupby(addresses, lambda each: Path(each[0]).name):
            if name in self._libraries:
                offsets = tuple(offset for _, offset in places)
                frames += itertools.starmap(self._frame, _symbolize(self._libraries[name], offsets))
        called = _below_driver(itertools.dropwhile(_is_the_tracers, frames))
        own = [each for each in called if not each.place.startswith(_ALLOCATOR)]
        # What called the outermost function of the user's is the dispatcher's, or pybind11's.
        end = max((at for at, each in enumerate(own) if not each.is_support), default=len(own))
        return own[: end + 1]

    def site_of_throw(self, offsets: Sequence[int]) -> Site:
        frames = itertools.starmap(self._frame, _symbolize(self._loaded, tuple(map(hex, offsets))))
        return blamed_site(_below_driver(frames))

    def site_of_refusal(self, file: str, line: int, signature: str) -> Site:
        """The site of an `OW_REQUIRE`, from its `__FILE__`, `__LINE__` and function."""
        if source := self._source_line(file, str(line)):
            return Site(source.place, bare_name(signature), (source,))
        return Site(f"{as_one_line(file.removeprefix('./'))}:{line}", bare_name(signature))

    def _frame(self, function: str, file: str, line: str) -> Frame:
        name, source = Path(file).name, self._source_line(file, line)
        is_support = bool(_OUR_HEADER.fullmatch(name)) or is_system_header(file)
        place = source.place if source else f"{as_one_line(name)}:{line}".removesuffix(":")
        return Frame(function, place, is_support, source)

    def _source_line(self, recorded: str, line: str) -> SourceLine | None:
        file = self._files.find(recorded) if line.isdigit() and int(line) else None
        if file is None:
            return None
        return SourceLine(f"{self._files.names[file]}:{line}", str(file), int(line))


def _below_driver(frames: Iterable[Frame]) -> list[Frame]:
    return list(itertools.takewhile(lambda frame: not _is_the_drivers(frame), frames))


def _is_the_drivers(frame: Frame) -> bool:
    is_in_driver = frame.place.startswith("driver.c:") and frame.source is None
    return is_in_driver and bare_name(frame.function) in _DRIVERS_FUNCTIONS


def _is_the_tracers(frame: Frame) -> bool:
    """Whether it is in a coverage callback, where a kernel's stack may happen to run out."""
    return frame.place.startswith("trace.c:") and frame.source is None


def blamed_site(stack: Sequence[Frame]) -> Site:
    """The innermost line that is not in one of our headers or the system's.

    Its function is the innermost outside a `.h` file, since that names the defect in a corpus, and
    the helpers of a C header serve many kernels.
    """
    if not stack:
        return Site()
    own = [frame for frame in stack if not frame.is_support]
    caller = next((frame for frame in own if ".h:" not in frame.place), stack[0])
    # A lambda counts as the nearest named function of its file that it was called from.
    file = caller.place.rpartition(":")[0]
    outward = stack[stack.index(caller) :]
    names = (bare_name(each.function) for each in outward if each.place.startswith(f"{file}:"))
    lines = tuple(frame.source for frame in own if frame.source)
    return Site((own or stack)[0].place, next(filter(None, names), None), lines)


def allocation_of(allocated: Sequence[Frame], faulting: Sequence[Frame]) -> str | None:
    """Names a buffer by the calls that allocated it, up to a function that the fault is in too."""
    functions, places = {frame.function for frame in faulting}, []
    for frame in (each for each in allocated if not each.is_support):
        places.append(frame.place)
        if frame.function in functions:
            break
    return ", from ".join(places) or None


def format_stack(stack: Sequence[Frame]) -> list[str]:
    return [f"  in {frame.function[:_LONGEST_NAME]}, {frame.place}" for frame in stack]


@cache
def _symbolize(library: Path, offsets: tuple[str, ...]) -> tuple[tuple[str, str, str], ...]:
    """The function, file and line of each frame, inlined ones included."""
    # ASan could symbolize, but would take 100 ms at every crash. This runs once for each stack.
    if not shutil.which("addr2line"):
        return tuple(("?", f"offset {offset}", "") for offset in offsets)
    command = ("addr2line", "--functions", "--demangle", "--inlines", "-e", library)
    # Ask twice, since the first answer gives an inlined static C++ function its caller's name.
    frames = _FRAME.findall(output_of(*command, *offsets, *offsets))
    return tuple(frames[len(frames) // 2 :])
