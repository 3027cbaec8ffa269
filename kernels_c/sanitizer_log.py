"""Reads the reports of ASan, UBSan and the guard pages."""

import re
from typing import NamedTuple

from opwitness.kernels_c.stacks import Address

_ASAN = re.compile(r"ERROR: AddressSanitizer:? (\w.*)")
_ACCESS = re.compile(r"^(READ|WRITE) of size (\d+)|caused by a (READ|WRITE) memory", re.MULTILINE)
_GUARD = re.compile(r"^ERROR: guard: (.*)", re.MULTILINE)
_UBSAN = re.compile(r": runtime error: (.*)")
_FRAME = re.compile(r"^ *#(\d+) 0x[0-9a-f]+ +\((.+?)\+(0x[0-9a-f]+)\)", re.MULTILINE)
_FREED = re.compile(r"^freed by thread ", re.MULTILINE)
_ALLOCATED = re.compile(r"^(previously )?allocated by thread ", re.MULTILINE)
_OF_SHADOW = re.compile(r"AddressSanitizer: [\w-]*(buffer-(ov|und)erflow|use-after-|unknown-crash)")
_LONGEST_SUMMARY = 400
_SIGNALS = ("ABRT", "FPE", "ILL", "TRAP", "stack-overflow")

# ASan's headlines that are not a name and then an address, and how each is put.
_HEADLINES = {
    r"attempting double-free": "double-free",
    r"attempting free on address": "bad-free of an address that malloc did not return",
    r"attempting to call (\w+)\(\) for pointer": r"\1 of an address that malloc did not return",
    r"(alloc-dealloc-mismatch \(.*?\))": r"\1",
    r"(negative-size-param): (\(size=-\d+\))": r"\1 \2",
    r"requested allocation size": "allocation-size-too-big",
    r"(allocator is )?out of memory": "out-of-memory on too large an allocation",
    r"(\w+) parameters overflow": r"\1-overflow: count * size does not fit in size_t",
    r"([A-Z]+\b|\w+-[\w-]+)": r"\1",
}
_PARTICULARS = re.compile(r" (on |at )?(address )?0x[0-9a-f]+| \(?(in )?thread T\d+.*")
_ADDRESS = re.compile(r"(?<=address) 0x[0-9a-f]+")  # It differs from run to run.
# An index into a null pointer stays below this, where no process maps anything.
_NEAR_NULL = 1 << 21
_FAULTING_ADDRESS = re.compile(r"SEGV on unknown address (0x[0-9a-f]{1,16})\b")


class Report(NamedTuple):
    is_memory_error: bool
    summary: str
    frames: tuple[Address, ...]  # Innermost first.
    touched_guard: bool
    is_null: bool = False  # The pointer at fault was null.
    freed: tuple[Address, ...] = ()  # Where the buffer at fault was freed, and allocated.
    allocated: tuple[Address, ...] = ()

    @property
    def is_of_shadow(self) -> bool:
        """Whether ASan saw an access to memory that it had marked, which no placement can cause."""
        return bool(_OF_SHADOW.match(self.summary))

    @property
    def is_of_values(self) -> bool:
        """Whether UBSan objected to a number, and not to an address."""
        is_ubsans = self.summary.startswith("UndefinedBehaviorSanitizer")
        return is_ubsans and not re.search("address|pointer", self.summary)


def parse_report(log: str) -> Report | None:
    is_null, is_memory_error = False, True
    if found := _ASAN.search(log):
        headline = _headline(found[1])
        summary, is_memory_error = f"AddressSanitizer: {headline}", headline not in _SIGNALS
        if access := _ACCESS.search(log, found.end()):
            size = f" of {access[2]} bytes" if access[2] else ""
            summary += f" on a {(access[1] or access[3]).lower()}{size}"
        if is_null := _is_near_null(log[found.start(1) :]):
            summary += " through a null pointer"
    elif found := _UBSAN.search(log):
        words = _ADDRESS.sub("", found[1]).removesuffix(" of type '<unknown>'")
        summary = f"UndefinedBehaviorSanitizer: {words}"
        is_null = "null pointer" in summary
    elif found := _GUARD.search(log):
        summary = found[1]
    else:
        return None
    freed, allocated = (heading.search(log, found.end()) for heading in (_FREED, _ALLOCATED))
    return Report(
        is_memory_error,
        summary[:_LONGEST_SUMMARY],
        _stack_after(log, found),
        bool(_GUARD.search(log)),
        is_null,
        _stack_after(log, freed),
        _stack_after(log, allocated),
    )


def guard_side(summary: str) -> str | None:
    """Which end of a buffer was overrun, "start" or "end", if a guard page reports it."""
    found = re.match(r"went (?:past|before) the (end|start) of ", summary)
    return found[1] if found else None


def _headline(line: str) -> str:
    """What went wrong, without the addresses and threads that differ from run to run."""
    for pattern, words in _HEADLINES.items():
        if found := re.match(pattern, line):
            return found.expand(words)
    return _PARTICULARS.sub("", line).rstrip(" :")


def _is_near_null(report: str) -> bool:
    found = _FAULTING_ADDRESS.match(report)
    # The processor gives no address for a pointer that is far out of range, and ASan prints 0.
    return bool(found and int(found[1], 16) < _NEAR_NULL and "high value address" not in report)


def _stack_after(log: str, heading: re.Match[str] | None) -> tuple[Address, ...]:
    frames: list[Address] = []
    for number, module, offset in _FRAME.findall(log, heading.end()) if heading else ():
        if number == "0" and frames:  # The next stack begins.
            break
        frames.append((module, offset))
    return tuple(frames)
