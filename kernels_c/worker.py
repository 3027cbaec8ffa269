"""The fork server for C kernels, which loads their library through cffi.

ASan ends a process at its first error, and a fork is the quick way to get another. This imports
neither torch nor numpy, which are slow and noisy under the preloaded runtime.
"""

import itertools
import socket
import sys
from typing import Any, cast

import cffi

from opwitness.system import child

_DECLARATIONS = """
typedef struct { char *bytes; size_t size, capacity; } Buffer;
extern Buffer ow_reply_words, ow_reply_bytes;
void ow_run_case(const char *op, const char *program, const char *payload, int fill, int where);
const char *ow_op_name(int position);
extern char ow_trace_records[];
extern int64_t ow_trace_count;
void ow_trace_begin(int64_t epoch);
"""
_RECORD_BYTES = 32

_Call = tuple[bytes, bytes, int, int]


def main(library_path: str, control_descriptor: int) -> None:
    child.follow_parent()
    control = socket.socket(fileno=control_descriptor)
    ffi = cffi.FFI()
    ffi.cdef(_DECLARATIONS)
    child.send(control, None)  # Whatever goes wrong from here on is the library's doing.
    library: Any = ffi.dlopen(library_path)
    words, data = library.ow_reply_words, library.ow_reply_bytes

    is_traced = hasattr(library, "ow_trace_begin")

    def run_case(shared: tuple[_Call, int], payload: bytes) -> tuple[object, ...]:
        (op, program, fill, epoch), placements = shared
        if is_traced:
            library.ow_trace_begin(epoch)
        library.ow_run_case(op, program, payload, fill, placements)
        count = is_traced and library.ow_trace_count
        trace = ffi.unpack(library.ow_trace_records, count * _RECORD_BYTES) if count else b""
        return ffi.unpack(words.bytes, words.size), ffi.unpack(data.bytes, data.size), trace

    names = itertools.takewhile(bool, map(library.ow_op_name, itertools.count()))
    child.send_bytes(control, b"".join(cast("bytes", ffi.string(name)) + b"\0" for name in names))
    child.fork_on_request(run_case, control)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
