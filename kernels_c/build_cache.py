"""Caches the compiler's output, outside the source tree."""

import contextlib
import hashlib
import os
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path

from opwitness.kernels_c.toolchain import run_compiler
from opwitness.system.files import cache_folder, digest_of, naming


def cached_product(
    program: Sequence[str],
    arguments: Sequence[str],
    folder: Path,
    content: bytes,
    suffix: str,
    scratch: Path | None = None,
    unkeyed: Sequence[str] = (),
    *,
    while_building: contextlib.AbstractContextManager[None],
) -> Path:
    """Return the compiler's output, building it unless the cache has an intact copy.

    `content` must stand for all that the compiler reads. With `scratch`, a new output goes there.
    """
    key = hashlib.sha256(repr((program, arguments)).encode() + content).hexdigest()[:24]
    product = cache_folder("build") / f"{key}{suffix}"
    if _is_whole(product):
        return product
    product = scratch / product.name if scratch else product
    with while_building, partial_file(product.parent) as partial:
        run_compiler(program, [*arguments, *unkeyed, "-o", str(partial)], folder)
        with naming(_checksum_file(product)):
            _checksum_file(product).write_bytes(digest_of(partial).encode())
        partial.replace(product)
    return product


@contextlib.contextmanager
def partial_file(folder: Path) -> Iterator[Path]:
    """A temporary path to write to. The file is removed afterwards, unless it was renamed."""
    partial = folder / f"{os.getpid()}-{uuid.uuid4().hex}.partial"
    try:
        yield partial
    finally:
        partial.unlink(missing_ok=True)


def _checksum_file(product: Path) -> Path:
    return product.with_name(f"{product.name}.sha256")


def _is_whole(product: Path) -> bool:
    try:
        return _checksum_file(product).read_bytes() == digest_of(product).encode()
    except OSError:
        return False
