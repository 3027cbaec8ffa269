"""A structure's draws, kept so that they can be replayed with a few of them changed."""

import math
import random
from array import array
from collections.abc import Iterator, Mapping, Sequence

import msgspec

from opwitness.fuzz.generation.draw import Draw, RandomDraw
from opwitness.fuzz.generation.factors import BY_BOUND

# Limits the product of a call's sizes, which repeated mutation would pile up.
_LARGEST_PRODUCT = 1 << 14
_LARGEST_FORCED = 1 << 13
_SCALES = (1, 2, 4, 8)  # A kernel may compare a size in bytes.
_PAST_A_BYTE = (130, 258)  # Fresh draws seldom have a second size that is this large.
_PAST_A_TILE = (33, 48, 64, 65, 72, 100)  # Nor two sizes that both fill a tile.
_RELATION_SHARE = 0.5
_REDRAWN = float("nan")


class Choices(msgspec.Struct, frozen=True):
    """What a draw chose. They are only hints: any choices give a case, under any generator."""

    steps: bytes  # `Draw.steps`, as doubles.
    sizes: tuple[int, ...]  # `Draw.sizes`.
    forced: tuple[tuple[int, int], ...] = ()  # Positions in `sizes`, each with the size to give.

    @classmethod
    def of(cls, draw: Draw) -> "Choices":
        forced = tuple(draw.forced.items()) if isinstance(draw, ReplayDraw) else ()
        return cls(array("d", draw.steps).tobytes(), tuple(draw.sizes), forced)

    def with_size(self, position: int, size: int) -> "Choices":
        forced = dict(self.forced) | {position: size}
        return Choices(self.steps, self.sizes, tuple(forced.items()))

    def with_only_its_sizes(self) -> "Choices":
        """Keep the forced sizes and redraw the rest, since a branch may need more than a size."""
        return Choices(b"", self.sizes, self.forced)

    @property
    def resizable(self) -> list[int]:
        return [position for position, size in enumerate(self.sizes) if size >= 0]

    def mutated(self, source: random.Random, constants: Sequence[int]) -> "Choices":
        if self.forced and source.random() < 0.3:
            return self.with_only_its_sizes()
        steps, forced = array("d", self.steps), dict(self.forced)
        for _ in range(source.choice((1, 2, 2, 3, 5)) if steps else 0):
            at = 3 * source.randrange(len(steps) // 3)
            is_chance = steps[at] == 0 and steps[at + 1] < 1
            # Flipping every rare chance would leave few cases that are small and legal.
            flips = is_chance and source.random() < 0.25 + 2 * steps[at + 1]
            steps[at + 2] = not steps[at + 2] if flips else _REDRAWN
        if source.random() < _RELATION_SHARE:
            _change_a_level(steps, source)
        if forced and source.random() < 0.15:
            del forced[source.choice(list(forced))]
        if self.resizable and source.random() < 0.15:
            near = constants if constants and source.random() < 0.5 else _PAST_A_BYTE
            size = source.choice(near) + source.choice((0, 0, 1, -1))
            forced[source.choice(self.resizable)] = size
        elif len(self.resizable) > 1 and source.random() < 0.06:
            forced |= {at: source.choice(_PAST_A_TILE) for at in source.sample(self.resizable, 2)}
        return Choices(steps.tobytes(), self.sizes, tuple(forced.items()))

    def aimed(self, constant: int, operand: int) -> Iterator["Choices"]:
        """Edits that may turn `operand` into the `constant` that a kernel compared it with."""
        for position, size in enumerate(self.sizes):
            scale = operand // size if size > 0 and not operand % size else 0
            others = math.prod(n for at, n in enumerate(self.sizes) if n > 0 and at != position)
            if scale and (scale in _SCALES or not others % scale):
                # A compiler turns `>= 96` into `> 95`.
                for wanted in (constant // scale, constant // scale + 1):
                    yield self.with_size(position, wanted)
        steps = array("d", self.steps)
        for at in range(0, len(steps), 3):
            if steps[at + 2] == operand and steps[at] <= constant <= steps[at + 1]:
                aimed = steps[: at + 2] + array("d", [constant]) + steps[at + 3 :]
                yield Choices(aimed.tobytes(), self.sizes, self.forced)


def _change_a_level(steps: "array[float]", source: random.Random) -> None:
    """Give one factor any of its levels, the rare ones as often as the usual."""
    uses = [at for at in range(0, len(steps), 3) if not steps[at] and steps[at + 1] in BY_BOUND]
    if uses:
        weights = [len(BY_BOUND[int(steps[at + 1])].levels) for at in uses]
        (at,) = source.choices(uses, weights)
        factor = BY_BOUND[int(steps[at + 1])]
        steps[at + 2] = factor.weighted.index(source.choice(factor.levels))


class ReplayDraw(RandomDraw):
    """Replays choices. They are matched by their bounds, so a changed branch shifts few others."""

    def __init__(self, source: random.Random, n_payloads: int, choices: Choices) -> None:
        super().__init__(source, n_payloads)
        self._queues: dict[tuple[float, float], list[float]] = {}
        steps = array("d", choices.steps)
        for at in range(len(steps) - 3, -1, -3):
            self._queues.setdefault((steps[at], steps[at + 1]), []).append(steps[at + 2])
        self._wanted: Mapping[int, int] = dict(choices.forced)
        self.forced: dict[int, int] = {}

    def start_call(self) -> None:
        super().start_call()
        self._product = 1

    @property
    def keeps_sizes(self) -> bool:
        return self.is_large or bool(self.forced)

    @property
    def can_be_replayed(self) -> bool:
        return not (self.forced or self.constants)

    def _integer(self, low: int, high: int) -> int:
        queue = self._queues.get((low, high))
        if queue and low <= (choice := queue.pop()) <= high:
            return int(choice)
        return super()._integer(low, high)

    def _chance(self, probability: float) -> bool:
        queue = self._queues.get((0, probability))
        if queue and (choice := queue.pop()) >= 0:
            return bool(choice)
        return super()._chance(probability)

    def size(
        self, *, usual: int = 4, empty: float = 0.05, wide: float = 0.1, long: float = 0.0
    ) -> int:
        position = len(self.sizes)
        size = drawn = super().size(usual=usual, empty=empty, wide=wide, long=long)
        if self.sizes[position] < 0:
            return size
        wanted = self._wanted.get(position, 0)
        if wanted > 0 and (self.is_large or wanted <= _LARGEST_FORCED):
            size = wanted
        if not self.is_large and self._product * size > _LARGEST_PRODUCT:
            size = 1 if size <= usual else min(usual, max(_LARGEST_PRODUCT // self._product, 1))
        self._product *= max(size, 1)
        if size != drawn:
            self.sizes[position] = self.forced[position] = size
            self._note_size(size)
        return size
