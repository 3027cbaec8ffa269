"""Decides whether this process interprets Triton. It imports Triton only if a user's code has."""

import contextlib
from collections.abc import Iterator

from opwitness.model.launches import Config


def leave_triton_alone() -> None:
    """From now on Triton compiles its kernels, as it must in a device's worker."""


@contextlib.contextmanager
def configured(config: Config) -> Iterator[None]:
    """Have autotuned kernels take these configurations."""
    yield
