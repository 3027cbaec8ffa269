"""Reads what an ExecuTorch kernel logged as it refused a call, or died."""

import re

from msgspec.structs import replace

from opwitness.model.outcome import Outcome

# The runtime has one error code for every refusal, so only the words say which kind it is.
UNSUPPORTED = re.compile(
    r"dtype|scalar_?type|dim.order|memory.format|contiguous|can_?cast|_type\b|\btype\b"
    r"|not support|unsupported|only\b.*support|not implemented",
    re.IGNORECASE,
)
# Checks that hundreds of kernels share, so that the caller's line says more.
_SHARED_FILES = ("tensor_util", "tensor_impl", "dim_order_util", "array_ref", "scalar_type_util")
_PREAMBLE = re.compile(r"^In function \w+\(\), ")


def interpret(outcome: Outcome) -> Outcome:
    """`outcome.message` has a line for each thing logged: a place, a tab, and the text."""
    lines = [line.partition("\t")[::2] for line in outcome.message.splitlines()]
    if not lines:
        return (
            replace(outcome, message="failed, and logged nothing")
            if outcome.status == "rejected"
            else outcome
        )
    log = "\n".join(f"{place}] {text}" if place else text for place, text in lines)
    if outcome.status == "rejected":
        own = [line for line in lines if not line[0].startswith(_SHARED_FILES)] or lines
        status = "unsupported" if UNSUPPORTED.search(log) else outcome.status
        return replace(
            outcome, status=status, message=lines[0][1].strip(": "), site=own[0][0], log=log
        )
    place, text = lines[-1]
    message = f"aborted: {_PREAMBLE.sub('', text)}" if outcome.failed_a_check else text or place
    return replace(outcome, message=message, site=place if text and place else None, log=log)
