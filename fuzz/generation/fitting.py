"""Draws calls that keep within a kernel's limits on ranks, sizes, options and layouts.

A generator knows nothing of the limits. So it is run again with the same choices and a size that
fits, its options and layouts are then replaced, and the op's rules reject the wrong guesses.
"""

import contextlib
import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from opwitness.errors import MALFORMED
from opwitness.fuzz.generation.draw import Draw
from opwitness.fuzz.generation.factors import Factor
from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.generation.strategies.layouts import within
from opwitness.fuzz.generation.strategies.tensors import Payloads, split_payloads
from opwitness.model.argument_limits import Limit, option_values, unmet
from opwitness.model.case import Args, tensors_in

_ATTEMPTS, _MOST_RESIZES = 16, 12
_MOST_ELEMENTS = 1 << 17  # Of a call whose sizes were raised.
_SLACK = 32  # No one tensor need have all of a call's sizes.
_FEW_BLOCKS, _LONGEST_OF_BLOCKS = 4, 512

_Script = dict[Hashable, list[Any]]  # The answers that each sort of question has had, in order.


def draw_args(draw: Draw, op: Op) -> Args:
    """A legal call with `Payloads` for tensors, which most often keeps the kernel's limits."""
    if not draw.supported.limits:
        draw.start_call()
        return op.schema.with_defaults(op.draw(draw))
    previous: _Script | None = None
    steps, sizes = len(draw.steps), len(draw.sizes)
    for _ in range(_ATTEMPTS):
        # A rejected attempt is not recorded, so a replay or a mutation starts at the one that fit.
        del draw.steps[steps:], draw.sizes[sizes:]
        draw.start_call()
        attempt = _Attempt(draw, op)
        # Empty tensors meet most limits, and would otherwise win most of the later attempts.
        if (previous is None or not attempt.is_empty) and attempt.fit():
            break
        if attempt.script == previous:  # Hypothesis's simplest draw is the same every time.
            break
        previous = attempt.script
    return attempt.with_every_payload()


class _Trial(NamedTuple):
    forced: Mapping[int, int]  # Sizes, by their position among those drawn.
    sizes: list[int]
    call: Args
    unmet: list[tuple[Limit, Any]]

    @property
    def elements(self) -> int:
        """Of its largest tensor, were that not empty."""
        shapes = (tensor.shape for _, tensor in tensors_in(self.call))
        return max((math.prod(filter(None, shape)) for shape in shapes), default=1)


class _Attempt:
    """One set of a generator's choices, and the changes that make its call fit."""

    def __init__(self, draw: Draw, op: Op) -> None:
        self._draw, self._op, self._limits = draw, op, draw.supported.limits
        self.script: _Script = {}
        self._options: Args = {}
        self._best = self._trial({})
        self._most_elements = max(_MOST_ELEMENTS, 4 * self._best.elements)

    @property
    def is_empty(self) -> bool:
        return 0 in self._best.sizes

    def fit(self) -> bool:
        if any(limit.measure and not limit.is_of_a_size for limit, _ in self._best.unmet):
            return False
        self._resize()
        if any(limit.measure for limit, _ in self._best.unmet):
            return False
        return not self._best.unmet or self._set_options()

    def with_every_payload(self) -> Args:
        draw = _ScriptedDraw(self._draw, self.script, self._best.forced, self._draw.n_payloads)
        return self._args(draw) | self._options

    def _args(self, draw: Draw) -> Args:
        """A generator draws a layout without saying which argument it is for."""
        args = self._op.schema.with_defaults(self._op.draw(draw))
        if not (own := draw.supported.own_layouts):
            return args
        return {k: _laid_out(v, own.get(k, draw.supported.layouts)) for k, v in args.items()}

    def _trial(self, forced: Mapping[int, int]) -> _Trial:
        draw = _ScriptedDraw(self._draw, self.script, forced, 1)
        draw.rng = np.random.default_rng(draw.seed)  # The values must not depend on the attempts.
        (call,) = split_payloads(self._args(draw), 1)
        return _Trial(forced, draw.sizes, call, list(unmet(self._limits, self._op.name, call)))

    def _resize(self) -> None:
        tried: list[Mapping[int, int]] = []
        while len(tried) < _MOST_RESIZES:
            if (forced := next((f for f in self._resizings() if f not in tried), None)) is None:
                return
            tried.append(forced)
            trial = self._trial(forced)
            if len(trial.unmet) < len(self._best.unmet) and trial.elements <= self._most_elements:
                self._best = trial

    def _resizings(self) -> Iterator[Mapping[int, int]]:
        """Changes to one size that may meet a limit. The sizes that equal its value come first."""
        best, most = self._best, self._most_elements
        volume = math.prod(filter(None, best.sizes))  # A generator may have cut its tensors.
        for limit, value in best.unmet:
            if type(value) is int and (limit.is_of_a_size or limit.divisor):
                for at, size in sorted(enumerate(best.sizes), key=lambda each: each[1] != value):
                    wanted = _fitting_size(limit, size)
                    growth = wanted / max(size, 1)
                    is_small = best.elements * growth <= most and volume * growth <= _SLACK * most
                    if wanted != size and is_small:
                        yield {**best.forced, at: wanted}

    def _set_options(self) -> bool:
        op, call = self._op, self._best.call
        parameters = {each.name: each for each in op.schema.parameters}
        options: Args = {}
        for limit in dict.fromkeys(limit for limit, _ in self._best.unmet):
            name, parameter = limit.argument, parameters[limit.argument]
            if not (values := option_values(limit, parameter)):
                return False
            options[name] = value = self._draw.pick(values)
            if parameter.is_list and value is not None:
                options[name] = (value,) * max(len(call[name] or ()), 1)
        with contextlib.suppress(*MALFORMED):
            is_legal = not op.spec.broken_rule(call | options)
            if is_legal and not any(unmet(self._limits, op.name, call | options)):
                self._options = options
        return bool(self._options)


def _laid_out(value: Any, layouts: tuple[str, ...]) -> Any:
    if type(value) is Payloads:
        return value._replace(spec=within(value.spec, layouts))
    return tuple(_laid_out(item, layouts) for item in value) if type(value) is tuple else value


def _fitting_size(limit: Limit, size: int) -> int:
    """A size that the limit allows. Different sizes mostly give different ones."""
    if block := limit.divisor:
        is_count = size <= _FEW_BLOCKS and size * block <= _LONGEST_OF_BLOCKS
        return block * (size if is_count else -(-size // block))
    low, high = limit.spans[size % len(limit.spans)]
    low = math.ceil(max(low, 0))
    return low + (size if math.isinf(high) else size % max(int(high) - low + 1, 1))


class _ScriptedDraw(Draw):
    """Answers as the script does, and asks its parent once the script has run out."""

    def __init__(
        self, parent: Draw, script: _Script, forced: Mapping[int, int], n_payloads: int
    ) -> None:
        self.space, self.results_of, self.is_large = (
            parent.space,
            parent.results_of,
            parent.is_large,
        )
        self.supported, self.dtypes = parent.supported, parent.dtypes
        self.prefers_channels_last, self.constants = parent.prefers_channels_last, parent.constants
        self.n_payloads, self.seed, self.rng = n_payloads, parent.seed, parent.rng
        self.steps, self.sizes, self.is_fitted = [], [], bool(forced)
        self._parent, self._script, self._forced = parent, script, forced
        self._asked: Counter[Hashable] = Counter()
        self.start_call()

    @property
    def keeps_sizes(self) -> bool:
        return self.is_fitted or self._parent.keeps_sizes

    def _answer(self, question: Hashable, ask: Callable[[], Any]) -> Any:
        answers, at = self._script.setdefault(question, []), self._asked[question]
        self._asked[question] += 1
        if at == len(answers):
            answers.append(ask())
        return answers[at]

    def _integer(self, low: int, high: int) -> int:
        return int(self._answer((low, high), lambda: self._parent.integer(low, high)))

    def _chance(self, probability: float) -> bool:
        return bool(self._answer(probability, lambda: self._parent.chance(probability)))

    def level(self, factor: Factor, without: frozenset[str] = frozenset()) -> str:
        name = self._answer(factor, lambda: self._parent.level(factor, without))
        return factor.levels[0] if name in without else str(name)

    def size(
        self, *, usual: int = 4, empty: float = 0.05, wide: float = 0.1, long: float = 0.0
    ) -> int:
        def ask() -> int:
            return self._parent.size(usual=usual, empty=empty, wide=wide, long=long)

        size = self._forced.get(len(self.sizes), int(self._answer((usual, empty, wide, long), ask)))
        self.sizes.append(size)
        self.volume *= max(size, 1)
        return size
