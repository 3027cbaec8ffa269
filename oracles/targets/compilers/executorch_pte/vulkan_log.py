"""Reads what the Vulkan validation layer and ExecuTorch's backend report."""

import re

_START = "Validation Error:"
_STRAY = re.compile("out of bounds", re.IGNORECASE)
_DETAILS = (
    (re.compile(r"binding = (\d+)"), "of binding {}"),
    (re.compile(r"size is (\d+) bytes"), "({} bytes)"),
    (re.compile(r"access was at \[(\d+)\]"), "at byte {}"),
    (re.compile(r"invocation ID \(x, y, z\) = (\([\d, ]+\))"), "in invocation {}"),
)
# The backend gives a failed call's result by name, or as "returned -4".
_LOST = re.compile(r"VK_ERROR_DEVICE_LOST|\) returned -4\b")


def stray_access(log: str) -> str | None:
    """The first report of an access out of bounds, in a line. Other complaints are ignored."""
    report = next(filter(_STRAY.search, log.split(_START)[1:]), None)
    if report is None:
        return None
    verb = "wrote" if "OpStore" in report else "read" if "OpLoad" in report else "went"
    found = ((pattern.search(report), words) for pattern, words in _DETAILS)
    details = [words.format(match[1]) for match, words in found if match]
    return " ".join([f"a shader {verb} out of bounds", *details])


def lost_device(log: str) -> str | None:
    return "the device was lost" if _LOST.search(log) else None
