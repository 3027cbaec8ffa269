"""The small interface that generators are written against.

Hypothesis drives it to search and shrink, and a plain PRNG drives it for volume. Either way the
choices are recorded, so any case can be handed to Hypothesis's shrinker. Lower choices are simpler.
"""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, TypeVar

import msgspec
import numpy as np

from opwitness.fuzz.generation.factors import SIZE, Factor, Level
from opwitness.model.case import Args
from opwitness.model.dtypes import DTYPES
from opwitness.model.search_space import SearchSpace
from opwitness.model.supported import SupportedInputs
from opwitness.model.tensor import Spec
from opwitness.oracles.op_spec import OpSpec

T = TypeVar("T")
# What eager returns for a call, from a process where it may crash; nothing if that is not known.
Results = Callable[[OpSpec, Args], Sequence[Spec]]

LONGEST_WIDE = 130
_VECTOR_WIDTHS = (8, 16, 32, 64, 128)
_PAST_A_VECTOR = (5, 8, 9, 12, 16, 17, 19, 32, 35)
# A size is made larger to suit a level only while the product of the call's sizes stays below this.
_MOST_VOLUME, _USUALLY_WIDE = 600, 0.1
_NOTHING: frozenset[str] = frozenset()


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
    is_large = False  # It is being grown past the sizes at which ATen uses threads.
    is_fitted = False  # Its sizes were raised to suit a kernel, which would decline smaller ones.
    emptiness = 1  # Multiplies the chance that a size is 0.
    turns: Iterator[int] | None = None  # Shared by the draws of a search, for `in_turn`.
    turn: int | None = None  # The position of the option that `in_turn` took from them.

    def __init__(self, n_payloads: int, seed: int) -> None:
        self._usual_payloads = self.payloads_if_wide = n_payloads
        self.seed = seed
        self.rng = np.random.default_rng(seed)
        # Three numbers for each choice: its bounds, or 0 and its probability, and then itself.
        self.steps: list[Any] = []
        self.sizes: list[int] = []  # As drawn; -1 for one that the generator keeps small.
        self.start_call()

    def start_call(self) -> None:
        """Forget the operands so far, since those that follow belong to another call."""
        self.levels: list[Level] = []
        self.last_layout: Spec | None = None  # Of the latest tensor that is not contiguous.
        self.volume = 1  # The product of the sizes.
        self._uses: dict[Factor, int] = {}
        self._earlier: list[int] = []  # The sizes above 1.

    @cached_property
    def n_payloads(self) -> int:
        """It is settled when the first values are made, by the sizes so far."""
        is_wide = max(self._earlier, default=0) >= _VECTOR_WIDTHS[0]
        return self.payloads_if_wide if is_wide else self._usual_payloads

    @property
    def choices(self) -> list[int]:
        return self.steps[2::3]

    @property
    def keeps_sizes(self) -> bool:
        """Whether its sizes were chosen on purpose, so that generators should not cut them."""
        return self.is_large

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

    def in_turn(self, options: Sequence[T]) -> T:
        """One of the options. The fresh draws of a search take each in turn."""
        if self.turns is None:
            return self.pick(options)
        self.turn = next(self.turns) % len(options)
        return options[self._steered(len(options), self.turn)]

    def level(self, factor: Factor, without: frozenset[str] = _NOTHING) -> str:
        """A level of the factor. One that is left out, as making no sense here, gives the first."""
        use = self._uses[factor] = self._uses.get(factor, -1) + 1
        offered = factor.offer(use, without)
        if offered and (name := self._preferred(offered)):
            self._steered(len(factor.weighted), factor.weighted.index(name))
        elif (name := factor.weighted[self.integer(0, len(factor.weighted) - 1)]) in without:
            name = factor.levels[0]
        if offered:
            self.levels.append(offered[name])
        return name

    def _preferred(self, offered: Mapping[str, Level]) -> str | None:
        """The level to take, for a draw that does not leave that to chance."""
        return None

    def _steered(self, count: int, choice: int) -> int:
        """Record a choice among `count` as if it had been drawn, so that it can be replayed."""
        if count > 1:
            self.steps += 0, count - 1, choice
        return choice

    def _is_unsupported(self, option: object) -> bool:
        return type(option) is str and option in DTYPES and option not in self.dtypes

    def size(
        self, *, usual: int = 4, empty: float = 0.05, wide: float = 0.1, long: float = 0.0
    ) -> int:
        """A dimension: mostly up to `usual`, and with the given chances 0, tens or thousands."""
        size = self._size(usual, empty, wide, long)
        self.sizes.append(size if wide or long else -1)
        self._note_size(size)
        return size

    def _note_size(self, size: int) -> None:
        if size > 1:
            self._earlier.append(size)
            self.volume *= size

    def _size(self, usual: int, empty: float, wide: float, long: float) -> int:
        odds = self.space.size_odds
        empty, wide, long = empty * odds[0], wide * odds[1], long * odds[2]
        if self.chance(min(empty * self.emptiness, 0.5)):
            return 0
        if self.chance(long):
            return self.integer(LONGEST_WIDE + 1, 5000)
        if wide and (related := self._related_size(wide)):
            return related
        if not self.chance(wide):
            return self.integer(1, usual)
        if self.chance(0.5):
            return self.pick(_VECTOR_WIDTHS) + self.integer(-1, 1)
        return self.integer(usual + 1, LONGEST_WIDE)

    def _related_size(self, wide: float) -> int | None:
        # A generator makes a wide size rare where it is costly.
        room = int(_MOST_VOLUME * min(wide / _USUALLY_WIDE, 1) / self.volume)
        options, lacking = _related_sizes(tuple(self._earlier), room)
        sizes = options.get(self.level(SIZE, lacking))
        return sizes[self.integer(0, len(sizes) - 1)] if sizes else None


@lru_cache(maxsize=4096)
def _related_sizes(
    earlier: tuple[int, ...], room: int
) -> tuple[Mapping[str, Sequence[int]], frozenset[str]]:
    """The sizes of up to `room` at each level of `SIZE`, and the levels that have none."""
    largest = max(earlier, default=1)
    options: dict[str, Sequence[int]] = {
        "one": [1],
        "equal": [size for size in (largest, *earlier) if 1 < size <= room],
        "multiple": [k * size for size in earlier for k in (2, 3) if k * size <= room],
        "divisor": [size for size in range(2, min(largest, room)) if not largest % size],
        "past a vector": [size for size in _PAST_A_VECTOR if 2 * size <= room],
    }
    return options, frozenset(name for name, sizes in options.items() if not sizes)


class RandomDraw(Draw):
    def __init__(self, source: random.Random, n_payloads: int) -> None:
        super().__init__(n_payloads, source.getrandbits(32))
        self._random = source.random

    def _integer(self, low: int, high: int) -> int:
        return low + int(self._random() * (high - low + 1))

    def _chance(self, probability: float) -> bool:
        return self._random() < probability
