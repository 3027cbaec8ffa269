"""The small interface that generators are written against.

Hypothesis drives it to search and shrink, and a plain PRNG drives it for volume. Either way the
choices are recorded, so any case can be handed to Hypothesis's shrinker. Lower choices are simpler.
"""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import msgspec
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


class Recording(msgspec.Struct, frozen=True):
    """What it takes to draw a batch again."""

    choices: tuple[int, ...]
    seed: int
    n_payloads: int
    space: SearchSpace


class Draw(ABC):
    """A source of choices, which decide a structure. Its payloads come from `rng`."""

    space = SearchSpace()
    supported = SupportedInputs()
    dtypes: frozenset[str] = frozenset()  # If any, `pick` prefers them to other dtypes.
    results_of: Results | None = None
    prefers_channels_last = False  # Where dim orders are all there is, tensors mostly share one.
    constants: Sequence[float] = ()  # Found in the kernel, and to be put into the payloads.
    # Whether to draw a sequence of calls, if that was decided beforehand.
    in_sequence: bool | None = None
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
        """Whether its choices and its seed are enough to draw the same case again."""
        return True

    @abstractmethod
    def _integer(self, low: int, high: int) -> int: ...

    @abstractmethod
    def _chance(self, probability: float) -> bool: ...

    def integer(self, low: int, high: int) -> int:
        """An integer from `low` to `high`, both included."""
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
        """One of the options. List the simplest first, and repeat one to make it likelier."""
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
        odds = self.space.size_odds
        empty, wide, long = empty * odds[0], wide * odds[1], long * odds[2]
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
