"""Draws a sequence by running an op's generator again with the same choices and other sizes."""

from opwitness.fuzz.generation.draw import Draw
from opwitness.fuzz.generation.fitting import draw_args
from opwitness.fuzz.generation.generate import equally_legal, payloads_for
from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.generation.strategies.tensors import elements_in, split_payloads
from opwitness.model.case import Args, Case, Plan, first_difference, tensors_in, tidy_bounds

_SEQUENCE_PAYLOADS = 16
_MOST_CALLS = 4


def draw_sequences(draw: Draw, op: Op, plan: Plan, *, symbolic: bool) -> list[Case]:
    """Sequences of one structure. With `symbolic`, one trace must serve all their calls."""
    resizing = ResizingDraw(draw, symbolic=symbolic)
    drawn: list[Args] = []
    for _ in range(draw.integer(2, _MOST_CALLS)):
        resizing.rewind()
        drawn.append(draw_args(resizing, op))
    n_payloads = min(payloads_for(draw, sum(map(elements_in, drawn))), _SEQUENCE_PAYLOADS)
    calls: list[list[Args]] = []
    for call in (split_payloads(args, n_payloads) for args in drawn):
        # Other sizes can lead a generator to other scalars, which one instance never sees.
        if not calls or not first_difference(op.schema, calls[0][0], call[0]):
            calls.append(call)
    if draw.space.planned and len(calls) > 1 and draw.chance(0.3):
        # The first call is only planned for, so the bound may be one that no call reaches.
        plan = Plan(bounds=tuple((label, t.shape) for label, t in tensors_in(calls.pop(0)[0])))
    cases = [tidy_bounds(Case(op.name, payload, plan)) for payload in zip(*calls, strict=False)]
    return equally_legal(op, cases, is_edited=bool(draw.supported.limits))


class ResizingDraw(Draw):
    """Lets a generator run again with its first run's choices, but other sizes."""

    def __init__(self, parent: Draw, *, symbolic: bool = False) -> None:
        """With `symbolic`, sizes of 0 and 1 are rare and fixed, since a trace hard-codes them."""
        self.space, self.results_of, self._symbolic = parent.space, parent.results_of, symbolic
        self.supported, self.dtypes = parent.supported, parent.dtypes
        self.prefers_channels_last = parent.prefers_channels_last
        self.n_payloads, self.seed, self.rng = parent.n_payloads, parent.seed, parent.rng
        self.steps, self.sizes, self.constants = [], [], parent.constants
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
        self.start_call()
        self._parent.start_call()

    def integer(self, low: int, high: int) -> int:
        return self._integer(low, high)

    def _integer(self, low: int, high: int) -> int:
        if self._at == len(self._script):
            self._script.append(self._parent.integer(low, high))
        self._at += 1
        return max(min(int(self._script[self._at - 1]), high), low)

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
        self.volume *= max(size, 1)
        return size
