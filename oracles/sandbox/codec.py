"""How a sandbox's requests and answers are written as bytes."""

import contextlib
import io
import pickle
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple


class Codec(NamedTuple):
    encode_request: Callable[[Sequence[tuple[Any, Sequence[Any]]]], bytes]  # Shared, and items.
    decode_number: Callable[[bytes], int]
    decode_answers: Callable[[bytes], list[list[Any]]]  # Of each batch that was finished.


def _unpickle_all(results: bytes) -> list[list[Any]]:
    stream, answered = io.BytesIO(results), []
    # Read until the stream ends, or until a pickle that a dying child left incomplete.
    with contextlib.suppress(Exception):
        while True:
            answered.append(pickle.load(stream))
    return answered


PICKLES = Codec(
    partial(pickle.dumps, protocol=pickle.HIGHEST_PROTOCOL), pickle.loads, _unpickle_all
)
