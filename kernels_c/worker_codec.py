"""The messages of harness/worker.c, which are plain words and bytes."""

import struct
from collections.abc import Sequence
from typing import Any

_WORD = struct.Struct("<q")
_SETTINGS = struct.Struct("<4q")
_SIZES = struct.Struct("<3q")


def encode_request(batches: Sequence[tuple[Any, Sequence[Any]]]) -> bytes:
    parts = [_WORD.pack(len(batches))]
    for ((op, program, fill, epoch), placements), payloads in batches:
        settings = _SETTINGS.pack(fill, epoch, placements, len(payloads))
        parts += [_field(op), _field(program), settings, *map(_field, payloads)]
    return b"".join(parts)


def _field(data: bytes) -> bytes:
    return _WORD.pack(len(data)) + data + bytes(8 - len(data) % 8)


def decode_number(message: bytes) -> int:
    if len(message) != _WORD.size:
        raise EOFError
    return int(_WORD.unpack(message)[0])


def decode_answers(results: bytes) -> list[list[Any]]:
    """Each whole batch's answers: the driver's words, its bytes and the trace, for each case."""
    batches, at = [], 0
    while at + _WORD.size <= len(results):
        end = (at := at + _WORD.size) + _WORD.unpack_from(results, at - _WORD.size)[0]
        if not at <= end <= len(results):
            break
        answers = []
        while at < end:
            sizes, at = _SIZES.unpack_from(results, at), at + _SIZES.size
            answers.append(tuple([results[at : (at := at + size)] for size in sizes]))
        batches.append(answers)
    return batches
