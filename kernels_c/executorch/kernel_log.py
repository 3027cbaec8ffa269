"""Reads what an ExecuTorch kernel logged as it refused a call, or died."""

import re
from typing import NamedTuple

from msgspec.structs import replace

from opwitness.kernels_c.function_names import bare_name
from opwitness.model.outcome import Outcome

# The runtime has one error code for every refusal, so only the words say which kind it is.
UNSUPPORTED = re.compile(
    r"dtype|scalar_?type|dim.order|memory.format|contiguous|can_?cast|_type\b|\btype\b"
    r"|not support|unsupported|only\b.*support|not implemented",
    re.IGNORECASE,
)
# Files with checks that hundreds of kernels share. The caller's line is a better site than theirs.
_SHARED_FILES = ("tensor_util", "tensor_impl", "dim_order_util", "array_ref", "scalar_type_util")
_HEAD = re.compile(r"(.*?:\d+) (.*)")
_PREAMBLE = re.compile(r"^In function \w+\(\), ")


class _Line(NamedTuple):
    place: str
    function: str | None
    text: str


def interpret(outcome: Outcome) -> Outcome:
    """Explain an outcome from its message, whose lines are `FILE:LINE FUNCTION<tab>TEXT`."""
    lines = list(map(_parse, outcome.message.splitlines()))
    is_refusal = outcome.status == "rejected"
    if not lines:
        return replace(outcome, message="failed, and logged nothing") if is_refusal else outcome
    log = "\n".join(f"{place}] {text}" if place else text for place, _, text in lines)
    if is_refusal:
        own = next((line for line in lines if not line.place.startswith(_SHARED_FILES)), lines[0])
        status = "unsupported" if UNSUPPORTED.search(log) else outcome.status
        message = lines[0].text.strip(": ")
        return replace(
            outcome, status=status, message=message, site=own.place, function=own.function, log=log
        )
    place, function, text = lines[-1]
    message = f"aborted: {_PREAMBLE.sub('', text)}" if outcome.failed_a_check else text or place
    site = place if text and place else None
    return replace(outcome, message=message, site=site, function=function, log=log)


def _parse(line: str) -> _Line:
    head, _, text = line.partition("\t")
    found = _HEAD.fullmatch(head)
    return _Line(found[1], bare_name(found[2]), text) if found else _Line(head, None, text)
