"""Tells which of its arguments a function has written."""

import torch


class Watched:
    """A tensor as it is now. Batch norm, `.data` and numpy all write without a new version."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor, self._version, self._before = tensor, tensor._version, tensor.clone()

    def is_written(self) -> bool:
        now, before = self.tensor, self._before
        if now._version != self._version:
            return True
        return not (now.equal(before) or ((now == before) | (now.isnan() & before.isnan())).all())
