"""Tells a refusal that an op's author wrote from an operation that happened to fail."""

import linecache
import re

from opwitness.model.outcome import Outcome

_CHECK = re.compile(r"^\s*(raise|assert)\b|\b_(check|assert)\w*\(")


def source_line(refusal: Outcome) -> str:
    return "".join(linecache.getline(each.file, each.line) for each in refusal.lines[:1])


def is_stated_refusal(outcome: Outcome) -> bool:
    """In C++, only a TORCH_CHECK of the user's gives a refusal its line."""
    if outcome.status != "rejected" or not outcome.lines:
        return False
    return not outcome.lines[0].file.endswith(".py") or bool(_CHECK.search(source_line(outcome)))
