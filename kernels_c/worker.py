"""The sanitized process: loads a kernel library through cffi and forks a child per request.

ASan ends a process at its first error, and a fork is the quick way to get another. This imports
neither torch nor numpy, which are slow and noisy under the preloaded runtime.
"""

import itertools
import os
import socket
import sys
from typing import Any

import cffi

from opwitness.system import child

_DECLARATIONS = """
typedef struct { char *bytes; size_t size, capacity; } Buffer;
extern Buffer ow_reply_words, ow_reply_bytes;
void ow_run_case(const char *op, const char *program, const char *payload, int fill);
const char *ow_op_name(int position);
"""


def main(library_path: str, control_descriptor: int) -> None:
    child.follow_parent()
    ffi = cffi.FFI()
    ffi.cdef(_DECLARATIONS)
    library: Any = ffi.dlopen(library_path)
    words, data = library.ow_reply_words, library.ow_reply_bytes

    def run_case(shared: tuple[bytes, bytes, int], payload: bytes) -> tuple[object, object]:
        op, program, fill = shared
        library.ow_run_case(op, program, payload, fill)
        return ffi.unpack(words.bytes, words.size), ffi.unpack(data.bytes, data.size)

    control = socket.socket(fileno=control_descriptor)
    names = itertools.takewhile(bool, map(library.ow_op_name, itertools.count()))
    child.send(control, [ffi.string(name) for name in names])
    while descriptors := socket.recv_fds(control, 1, 4)[1]:
        pid = os.fork()
        if pid == 0:
            control.close()
            child.serve(run_case, *descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
        child.send(control, pid)
        # Reaped only on request, so that the pid cannot be reused while its owner may signal it.
        child.receive(control)
        child.send(control, os.waitpid(pid, 0)[1])


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
