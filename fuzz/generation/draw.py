"""The small interface that generators are written against.

Hypothesis drives it to search and shrink, and a plain PRNG drives it for volume. Either way the
choices are recorded, so any case can be handed to Hypothesis's shrinker. Lower choices are simpler.
"""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from opwitness.model.case import Args
from opwitness.model.dtypes import DTYPES
from opwitness.model.search_space import SearchSpace
from opwitness.model.supported import SupportedInputs
from opwitness.model.tensor import Spec
from opwitness.oracles.op_spec import OpSpec

T = TypeVar("T")
# What eager returns for a call, from a process where it may crash; nothing if that is not known.
Results = Callable[[OpSpec, Args], Sequence[Spec]]

_VECTOR_WIDTHS = (8, 16, 32, 64, 128)


class Draw(ABC):
    """Choices decide a case's structure. Its payloads come from `rng`, `lanes` at a time."""

    space = SearchSpace()
    supported = SupportedInputs()
    dtypes: frozenset[str] = frozenset()  # If any, `pick` prefers them to other dtypes.
    results_of: Results | None = None
    prefers_channels_last = False  # Where dim orders are all there is, tensors mostly share one.
    constants: Sequence[float] = ()  # Found in the kernel, to be strewn over the payloads.
    is_large = False  # Generators leave its sizes as they are drawn.

    def __init__(self, n_payloads: int, seed: int) -> None:
        self.n_payloads = n_payloads
        self.seed = seed
        self.rng = np.random.default_rng(seed)
        # Three numbers for each choice: its bounds, or 0 and its probability, and then itself.
        self.steps: list[Any] = []
        self.sizes: list[int] = []  # As drawn; -1 for one that the generator keeps small.
        self.emptiness = 1  # Multiplies the chance that a size is 0.

    @property
    def choices(self) -> list[int]:
        return self.steps[2::3]

    @property
    def can_be_replayed(self) -> bool:
        """From its choices and its seed alone."""
        return True

    @abstractmethod
    def _integer(self, low: int, high: int) -> int: ...

    @abstractmethod
    def _chance(self, probability: float) -> bool: ...

    def integer(self, low: int, high: int) -> int:
        """From `low` to `high`, both included."""
        if low >= high:
            return low
        self.steps += low, high, (choice := self._integer(low, high))
        return choice

    def chance(self, probability: float) -> bool:
        if probability <= 0:
            return False
        self.steps += 0, probability, (choice := self._chance(probability))
        return choice

    def pick(self, options: Sequence[T]) -> T:
        """List the simplest option first, and repeat an option to make it likelier."""
        if self.dtypes:
            options = [each for each in options if not self._is_unsupported(each)] or options
        return options[self.integer(0, len(options) - 1)]

    def _is_unsupported(self, option: object) -> bool:
        return type(option) is str and option in DTYPES and option not in self.dtypes

    def size(
        self, *, usual: int = 4, empty: float = 0.05, wide: float = 0.1, long: float = 0.0
    ) -> int:
        """A dimension: mostly up to `usual`, and with the given chances 0, tens or thousands."""
        size = self._size(usual, empty, wide, long)
        self.sizes.append(size if wide or long else -1)
        return size

    def _size(self, usual: int, empty: float, wide: float, long: float) -> int:
        if self.space.is_lowered:
            empty, wide, long = empty / 2, wide / 2, 0.0
        if self.chance(min(empty * self.emptiness, 0.5)):
            return 0
        if self.chance(long):
            return self.integer(131, 5000)
        if not self.chance(wide):
            return self.integer(1, usual)
        if self.chance(0.5):
            return self.pick(_VECTOR_WIDTHS) + self.integer(-1, 1)
        return self.integer(usual + 1, 130)


class RandomDraw(Draw):
    def __init__(self, source: random.Random, n_payloads: int) -> None:
        super().__init__(n_payloads, source.getrandbits(32))
        self._random = source.random

    def _integer(self, low: int, high: int) -> int:
        return low + int(self._random() * (high - low + 1))

    def _chance(self, probability: float) -> bool:
        return self._random() < probability


class ResizingDraw(Draw):
    """Lets a generator run again with its first run's choices, but other sizes."""

    def __init__(self, parent: Draw, *, symbolic: bool = False) -> None:
        """A trace makes constants of 0 and 1, so with `symbolic` they are rare and stay put."""
        self.space, self.results_of, self._symbolic = parent.space, parent.results_of, symbolic
        self.supported, self.dtypes = parent.supported, parent.dtypes
        self.prefers_channels_last = parent.prefers_channels_last
        self.n_payloads, self.seed, self.rng = parent.n_payloads, parent.seed, parent.rng
        self.steps, self.constants = [], parent.constants
        self._parent = parent
        # An empty call between two others is what stale state most often trips on.
        parent.emptiness = 3
        self._script: list[int] = []
        self._sizes: list[int] = []
        self._at = self._size_at = 0
        self._is_dynamic: dict[int, bool] = {}

    def _changes(self, at: int) -> bool:
        if not self._symbolic:
            return self._parent.chance(0.5)
        if at not in self._is_dynamic:
            self._is_dynamic[at] = self._sizes[at] > 1 and self._parent.chance(0.6)
        return self._is_dynamic[at]

    def rewind(self) -> None:
        self._at = self._size_at = 0

    def integer(self, low: int, high: int) -> int:
        return self._integer(low, high)

    def _integer(self, low: int, high: int) -> int:
        if self._at == len(self._script):
            self._script.append(self._parent.integer(low, high))
        self._at += 1
        return max(min(self._script[self._at - 1], high), low)

    def _chance(self, probability: float) -> bool:
        if self._at == len(self._script):
            self._script.append(self._parent.chance(probability))
        self._at += 1
        return bool(self._script[self._at - 1])

    def size(
        self, *, usual: int = 4, empty: float = 0.05, wide: float = 0.1, long: float = 0.0
    ) -> int:
        at, self._size_at = self._size_at, self._size_at + 1
        is_first = at >= len(self._sizes)
        if not is_first and not self._changes(at):
            return self._sizes[at]
        if self._symbolic and not (is_first and self._parent.chance(0.1)):
            size = self._parent.integer(2, usual + 4)
        else:
            size = self._parent.size(usual=usual, empty=empty, wide=wide, long=long)
        if is_first:
            self._sizes.append(size)
        return size
