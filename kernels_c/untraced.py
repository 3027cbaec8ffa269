"""Makes a copy of an Arm library that does not report its coverage.

Qemu looks up the target of every call and every return. A traced kernel makes a call in each basic
block, and so runs several times as slowly. The copy has the same addresses and the same checks.
"""

import re
from pathlib import Path

from opwitness.kernels_c import build_cache
from opwitness.kernels_c.architectures import objdump_for
from opwitness.kernels_c.toolchain import output_of

_NOPS = {"aarch64": b"\x1f\x20\x03\xd5", "arm": b"\x00\xf0\x20\xe3", "thumb": b"\xaf\xf3\x00\x80"}
# Objdump prints a Thumb instruction as two halves. A tail call is no `bl`, and stays.
_CALL = re.compile(
    r"^ *(?P<address>\w+):\t\w{4}(?P<gap> ?)\w{4} +\tblx?\t(?P<callee>\w+) "
    r"<__sanitizer_cov_trace_\w+> \(File Offset: (?P<offset>\w+)\)",
    re.MULTILINE,
)


def untraced_copy(library: Path, arch: str) -> Path:
    """A file beside `library`, with a no-op in place of each call that traces."""
    copy = library.with_suffix(".untraced.so")
    if copy.exists():  # A library is named after its contents.
        return copy
    image = bytearray(library.read_bytes())
    listing = output_of(objdump_for(library), "--disassemble", "--file-offsets", library)
    for call in _CALL.finditer(listing):
        address, callee, offset = (int(call[name], 16) for name in ("address", "callee", "offset"))
        at = address - callee + offset
        image[at : at + 4] = _NOPS["thumb" if call["gap"] else arch]
    with build_cache.partial_file(library.parent) as partial:
        partial.write_bytes(image)
        return partial.replace(copy)
