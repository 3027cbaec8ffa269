"""Encodes cases as the 64-bit words that harness/driver.c reads, and decodes its replies."""

import enum
import os
from array import array
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from opwitness.kernels_c.stacks import Site, Symbolizer
from opwitness.model.case import Args, Case, planning_args, tensors_in
from opwitness.model.dtypes import DTYPES
from opwitness.model.outcome import Outcome, Status, masked
from opwitness.model.schema import Schema
from opwitness.model.tensor import Spec, Tensor

_NONE, _INTEGER, _REAL, _STRING, _DTYPE, _TENSOR, _LIST = range(7)
_READ, _WRITTEN, _SCRATCH = range(3)  # What a kernel may do with an input.
# A kernel returns one of the first three. The rest come from a driver that survives its faults.
_OK, _ILLEGAL, _UNSUPPORTED, _FAILED_CHECK, _BAD_ACCESS, _CRASHED, _WROTE_INPUT = range(7)
_STATUSES: dict[int, Status] = {
    _UNSUPPORTED: "unsupported",
    _FAILED_CHECK: "crash",
    _BAD_ACCESS: "memory",
    _CRASHED: "crash",
    _WROTE_INPUT: "skipped",
}
TRACE_RECORD_BYTES = 32
DTYPE_CODES = {name: dtype.dlpack_code << 8 | dtype.size * 8 for name, dtype in DTYPES.items()}
_NAMES = {code: name for name, code in DTYPE_CODES.items()}


class Placement(enum.IntFlag):
    """Where a run of a case has its buffers. opwitness_guard.h explains each."""

    FLUSH_END = 1
    ALIGNED_END = 2
    GUARDED_START = 4
    ON_HEAP = 8
    GUARDED_MALLOC = 16
    GUARDED = FLUSH_END | GUARDED_START


def encode_program(
    schema: Schema, scratch: Collection[str], case: Case, outputs: Sequence[Spec]
) -> bytes:
    """Encode everything but the payloads, so that one program serves every case of a structure.

    The kernel may change the arguments in `scratch`.
    """
    words = [len(outputs)]
    for spec in outputs:
        words += _spec_words(spec)
    calls = [_call_words(schema, scratch, args) for args in case.calls]
    words += _call_words(schema, scratch, planning_args(case)) if case.is_dynamic else calls[0]
    words.append(len(calls))
    for call in calls:
        words += call
    return array("q", [case.plan.vector_bits, max(map(len, calls)), *words]).tobytes()


def encode_payload(case: Case) -> bytes:
    return b"".join([tensor.data for args in case.calls for _, tensor in tensors_in(args)])


def real_words(numbers: Iterable[float]) -> Sequence[int]:
    """The bits of each double, as a word."""
    return array("q", array("d", numbers).tobytes())


def _spec_words(spec: Spec) -> list[int]:
    return [DTYPE_CODES[spec.dtype], len(spec.shape), *spec.shape, *spec.strides]


def _call_words(schema: Schema, scratch: Collection[str], args: Args) -> list[int]:
    words = [_LIST, len(args)]
    for parameter in schema.parameters:
        use = _WRITTEN if parameter.written else _SCRATCH if parameter.name in scratch else _READ
        words += _value_words(args[parameter.name], parameter.type, use)
    return words


def _value_words(value: object, kind: str, use: int) -> list[int]:
    if isinstance(value, Tensor):
        return [_TENSOR, use, value.spec.offset, *_spec_words(value.spec)]
    if isinstance(value, int):
        return [_INTEGER, value]
    if isinstance(value, float):
        return [_REAL, *real_words([value])]
    if isinstance(value, str):
        text = value.encode(errors="replace")
        return [_DTYPE, DTYPE_CODES[value]] if kind == "ScalarType" else [_STRING, len(text), *text]
    if isinstance(value, tuple):
        items = [word for item in value for word in _value_words(item, kind, use)]
        return [_LIST, len(value), *items]
    return [_NONE]


class _Reply(NamedTuple):
    status: int
    mutated: int  # An input's position; -1 for none, and counted down from -2 for scratch.
    overrun: int
    tensors: tuple[tuple[Spec, int], ...]  # Each with its size in bytes.
    refusal: tuple[int, ...]  # The lengths of the message, file and function; then the line.
    thrown_from: tuple[int, ...]  # The stack of a C++ exception, as offsets into the library.


@lru_cache(maxsize=64)
def _parse_words(raw: bytes) -> tuple[_Reply, ...]:
    words = iter(array("q", raw))
    replies = []
    for status in words:
        mutated, overrun = _take(words, 2)
        refusal = _take(words, 4) if status != _OK else ()
        thrown_from = _take(words, next(words)) if refusal else ()
        count = next(words) if status == _OK and overrun < 0 else 0
        specs = [_parse_spec(words) for _ in range(count)]
        tensors = tuple((spec, spec.held * DTYPES[spec.dtype].size) for spec in specs)
        replies.append(_Reply(status, mutated, overrun, tensors, refusal, thrown_from))
    return tuple(replies)


def _take(words: Iterator[int], count: int) -> tuple[int, ...]:
    return tuple([next(words) for _ in range(count)])


def _parse_spec(words: Iterator[int]) -> Spec:
    code, ndim = _take(words, 2)
    return Spec(_NAMES[code], _take(words, ndim), _take(words, ndim))


def changed_an_input(words: bytes) -> bool:
    try:
        return any(reply.mutated >= 0 for reply in _parse_words(words))
    except KeyError:
        return False


def decode_reply(case: Case, words: bytes, data: bytes, sites: Symbolizer) -> tuple[Outcome, ...]:
    """One outcome for each of the case's calls, up to the first fault."""
    try:
        replies = _parse_words(words)
    except KeyError:
        return (Outcome("memory", message="overwrote the dtype of an output"),)
    outcomes = []
    at = 0
    for args, reply in zip(case.calls, replies, strict=False):
        changed = max(reply.mutated, -2 - reply.mutated)
        mutated = list(tensors_in(args))[changed][0] if changed >= 0 else None
        if reply.refusal:
            *sizes, line = reply.refusal
            said, file, function = [data[at : (at := at + size)] for size in sizes]
            if file:
                signature = function.decode(errors="replace")
                site = sites.site_of_refusal(os.fsdecode(file), line, signature)
            else:
                site = sites.site_of_throw(reply.thrown_from) if reply.thrown_from else Site()
            outcome = Outcome(
                _STATUSES.get(reply.status, "rejected"),
                message=said.decode(errors="replace"),
                site=site.place,
                function=site.function,
                lines=site.lines,
                mutated=mutated,
                failed_a_check=reply.status == _FAILED_CHECK,
            )
            outcomes.append(outcome)
        elif reply.overrun >= 0:
            message = f"went past the size of output {reply.overrun}"
            outcomes.append(Outcome("memory", message=message))
        else:
            tensors = [Tensor(spec, data[at : (at := at + size)]) for spec, size in reply.tensors]
            outcomes.append(Outcome("ok", masked(tensors, args), mutated=mutated))
    return tuple(outcomes)
