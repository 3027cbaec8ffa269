"""Records the calls that a user's own tests make, as examples for the fuzzer."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from opwitness.fuzz.ops.inferred.recorder import Recorder


@contextlib.contextmanager
def record_examples(
    folder: str | os.PathLike[str], ops: str | Sequence[str] = (), *, most: int = 20
) -> Iterator[list[Path]]:
    """Save the calls that succeed inside the block, for `opwitness fuzz --examples FOLDER`.

    `ops` are names or globs; without any, every custom op is recorded. Each gets up to `most`
    calls that differ in more than their values. The list that is yielded fills with their files.
    """
    recorder = Recorder(Path(folder), [ops] if isinstance(ops, str) else ops, most)
    with recorder:
        yield recorder.saved
