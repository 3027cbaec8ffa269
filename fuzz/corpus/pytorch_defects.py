"""PyTorch's own defects that come with opwitness, so that a run need not shrink them again.

They are consulted only where PyTorch is not under test, and each counts only if its witness still
fails. `python -m benchmarks.record_pytorch_defects` writes the file.
"""

from functools import cache
from pathlib import Path

import msgspec

from opwitness.model.extent import Occurrence
from opwitness.model.finding import Description

FILE = Path(__file__).with_suffix(".jsonl")


class PyTorchDefect(msgspec.Struct, frozen=True):
    description: Description
    case_file: str


@cache
def all_defects() -> list[PyTorchDefect]:
    return msgspec.json.Decoder(PyTorchDefect).decode_lines(FILE.read_bytes())


def explaining(occurrence: Occurrence) -> list[PyTorchDefect]:
    return [each for each in all_defects() if each.description.signature.explains(occurrence)]
