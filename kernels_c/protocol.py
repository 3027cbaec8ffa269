"""Cases to the words that harness/driver.c reads, and its replies to outcomes."""

import struct
from array import array
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from opwitness.model.case import Args, Case, planning_args, tensors_in
from opwitness.model.dtypes import DTYPES
from opwitness.model.outcome import Outcome, Status, masked
from opwitness.model.schema import Schema
from opwitness.model.tensor import Spec, Tensor

_NONE, _INTEGER, _REAL, _STRING, _DTYPE, _TENSOR, _LIST = range(7)
# A driver that survives its kernel's faults has more to say than a kernel does.
_OK, _ILLEGAL, _UNSUPPORTED, _FAILED_CHECK, _BAD_ACCESS, _CRASHED, _WROTE_INPUT = range(7)
_STATUSES: dict[int, Status] = {
    _UNSUPPORTED: "unsupported",
    _FAILED_CHECK: "crash",
    _BAD_ACCESS: "memory",
    _CRASHED: "crash",
    _WROTE_INPUT: "skipped",
}
DTYPE_CODES = {name: dtype.dlpack_code << 8 | dtype.size * 8 for name, dtype in DTYPES.items()}
_NAMES = {code: name for name, code in DTYPE_CODES.items()}


def encode_program(schema: Schema, case: Case, outputs: Sequence[Spec]) -> bytes:
    """Everything but the payloads, so one program serves every case of a structure."""
    words = [len(outputs)]
    for spec in outputs:
        words += _spec_words(spec)
    calls = [_call_words(schema, args) for args in case.calls]
    words += _call_words(schema, planning_args(case)) if case.is_dynamic else calls[0]
    words.append(len(calls))
    for call in calls:
        words += call
    return array("q", [max(map(len, calls)), *words]).tobytes()


def encode_payload(case: Case) -> bytes:
    return b"".join([tensor.data for args in case.calls for _, tensor in tensors_in(args)])


def _spec_words(spec: Spec) -> list[int]:
    return [DTYPE_CODES[spec.dtype], len(spec.shape), *spec.shape, *spec.strides]


def _call_words(schema: Schema, args: Args) -> list[int]:
    words = [_LIST, len(args)]
    for parameter in schema.parameters:
        words += _value_words(args[parameter.name], parameter.type, parameter.written)
    return words


def _value_words(value: object, kind: str, written: bool) -> list[int]:
    if isinstance(value, Tensor):
        return [_TENSOR, written, value.spec.offset, *_spec_words(value.spec)]
    if isinstance(value, int):
        return [_INTEGER, value]
    if isinstance(value, float):
        return [_REAL, *struct.unpack("q", struct.pack("d", value))]
    if isinstance(value, str):
        text = value.encode(errors="replace")
        return [_DTYPE, DTYPE_CODES[value]] if kind == "ScalarType" else [_STRING, len(text), *text]
    if isinstance(value, tuple):
        items = [word for item in value for word in _value_words(item, kind, written)]
        return [_LIST, len(value), *items]
    return [_NONE]


class _Reply(NamedTuple):
    status: int
    mutated: int
    overrun: int
    tensors: tuple[tuple[Spec, int], ...]  # Each with its size in bytes.
    refusal: tuple[int, ...]  # The lengths of the message and the file name, and the line.


@lru_cache(maxsize=64)
def _parse_words(raw: bytes) -> tuple[_Reply, ...]:
    words = iter(array("q", raw))
    replies = []
    for status in words:
        mutated, overrun = _take(words, 2)
        refusal = _take(words, 3) if status != _OK else ()
        count = next(words) if status == _OK and overrun < 0 else 0
        specs = [_parse_spec(words) for _ in range(count)]
        tensors = tuple((spec, spec.held * DTYPES[spec.dtype].size) for spec in specs)
        replies.append(_Reply(status, mutated, overrun, tensors, refusal))
    return tuple(replies)


def _take(words: Iterator[int], count: int) -> tuple[int, ...]:
    return tuple([next(words) for _ in range(count)])


def _parse_spec(words: Iterator[int]) -> Spec:
    code, ndim = _take(words, 2)
    return Spec(_NAMES[code], _take(words, ndim), _take(words, ndim))


def decode_reply(case: Case, words: bytes, data: bytes) -> tuple[Outcome, ...]:
    """One outcome for each of the case's calls, up to the first fault."""
    try:
        replies = _parse_words(words)
    except KeyError:
        return (Outcome("memory", message="overwrote the dtype of an output"),)
    outcomes = []
    at = 0
    for args, reply in zip(case.calls, replies, strict=False):
        mutated = list(tensors_in(args))[reply.mutated][0] if reply.mutated >= 0 else None
        if reply.refusal:
            message_size, file_size, line = reply.refusal
            message = data[at : (at := at + message_size)].decode(errors="replace")
            file = data[at : (at := at + file_size)].decode(errors="replace").removeprefix("./")
            site = f"{file}:{line}" if file else None
            status, is_check = (
                _STATUSES.get(reply.status, "rejected"),
                reply.status == _FAILED_CHECK,
            )
            outcomes.append(Outcome(status, (), message, site, mutated, failed_a_check=is_check))
        elif reply.overrun >= 0:
            message = f"went past the size of output {reply.overrun}"
            outcomes.append(Outcome("memory", message=message))
        else:
            tensors = [Tensor(spec, data[at : (at := at + size)]) for spec, size in reply.tensors]
            outcomes.append(Outcome("ok", masked(tensors, args), mutated=mutated))
    return tuple(outcomes)
