"""The calls around an accepted sketch: which other values each of its choices may take."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from opwitness.fuzz.generation.draw import Draw
from opwitness.fuzz.generation.strategies.tensors import items_of
from opwitness.fuzz.ops.inferred.guessing import names
from opwitness.fuzz.ops.inferred.guessing.calls import LEAST_AMPLE, drawn_call, rank_of
from opwitness.fuzz.ops.inferred.guessing.choices import (
    DTYPE,
    RANK,
    SHARED,
    WHOLE,
    Choice,
    Sketch,
    leading_tensor,
    word_options,
)
from opwitness.fuzz.ops.inferred.guessing.probes import Prober
from opwitness.fuzz.ops.inferred.guessing.unchecked import made_safe
from opwitness.fuzz.ops.inferred.guessing.words import words_in_message
from opwitness.model.case import Args, tensors_in
from opwitness.model.dtypes import HALVES
from opwitness.model.schema import Parameter
from opwitness.model.tensor import Tensor

_NONSENSE = "zqxj"
# Each change was tried alone, and the op may refuse two together. So most choices of a tensor stay.
_OTHER_SHAPE_SHARE, _OTHER_DTYPE_SHARE = 0.5, 0.25


class Family:
    def __init__(self, prober: Prober, choices: Mapping[str, Choice], sketch: Sketch) -> None:
        schema = self._schema = prober.schema
        self.sketch, self.unchecked = made_safe(prober, sketch)
        self.sketch = _open_to_halves(prober, self.sketch, self.unchecked)
        self._tensors = {p.name for p in schema.parameters if p.type == "Tensor"}
        self.values: dict[str, list[Any]] = {}
        for key, choice in choices.items():
            if choice.parameter in self.unchecked:
                choice = Choice(key, possible=(None,) * (None in choice.values))
            elif key in word_options(schema):
                choice = self._with_known_words(prober, choice)
            meant = self._meant(prober, choice)
            self.values[key] = meant if self.sketch[key] in meant else [self.sketch[key], *meant]
        # If a wrong shape can kill the op, those that it survived may be just as wrong.
        checked = sorted(self._tensors - {*self.unchecked})
        others = (
            {**self.sketch, name: dims} for name in checked for dims in choices[name].possible
        )
        self.is_safe = all(prober.ask(each).status != "died" for each in others)

    def _with_known_words(self, prober: Prober, choice: Choice) -> Choice:
        """An op that refuses nonsense checks its word, so any that it accepts is one of its own."""
        answer = prober.ask({**self.sketch, choice.key: _NONSENSE})
        if answer.status != "refused":
            return choice
        heard = words_in_message(f"{answer.eager.message} {answer.fake.message}")
        others = (each for each in (*choice.special, *heard) if each not in choice.usual)
        return replace(choice, possible=tuple(dict.fromkeys(others)))

    def _meant(self, prober: Prober, choice: Choice) -> list[Any]:
        sketch = self.sketch
        if choice.key.endswith(DTYPE) and choice.key != DTYPE:
            # Beside a leading tensor of float32, to share its dtype and to be float32 are one.
            dtypes = self.values[DTYPE]
            sketch = {**sketch, DTYPE: next(filter(HALVES.__contains__, dtypes), sketch[DTYPE])}

        def is_meant(value: Any) -> bool:
            answer = prober.ask({**sketch, choice.key: value})
            if value in choice.usual:
                return answer.status != "refused"
            if answer.eager.was_stopped and not self._is_ordinary(choice, value):
                return False  # The overrun may be our own doing, with a tensor that is too short.
            # An op that takes no float is one on integers, so those are not in doubt.
            is_likely = value in choice.possible or self.sketch[choice.key] in choice.doubtful
            return answer.is_accepted and (is_likely or answer.agrees)

        tried = (*choice.usual, *choice.possible, *choice.doubtful)
        return list(filter(is_meant, tried))

    def _is_ordinary(self, choice: Choice, value: object) -> bool:
        """Whether callers give it, whatever the other arguments are."""
        return value in choice.possible and choice.parameter not in self._tensors

    def draw(self, draw: Draw) -> Args:
        sketch = dict(self.sketch)
        for key, values in self.values.items():
            if key in self._tensors and sketch[RANK] != self.sketch[RANK]:
                # Its other shapes were tried only at the sketch's rank.
                values = [each for each in values if each in (None, self.sketch[key])]
            if len(values) > 1 and draw.chance(self._share_of_changes(key)):
                sketch[key] = draw.pick(values)
        return drawn_call(self._schema, sketch, draw)

    def _share_of_changes(self, key: str) -> float:
        if key in self._tensors:
            return _OTHER_SHAPE_SHARE
        return _OTHER_DTYPE_SHARE if key.endswith(DTYPE) and SHARED in self.values[key] else 1.0

    def admits(self, args: Args) -> bool:
        """Whether a call has its dtypes, ranks and options, and enough in unchecked tensors."""
        given = items_of(args.get(leading_tensor(self._schema) or "") or ())
        ranks, dtypes = self.values[RANK], self.values[DTYPE]
        if not all(each.ndim in ranks and each.dtype in dtypes for each in given):
            return False
        return all(
            self._admits_tensors(p.name, args, given[0] if given else None)
            if p.name in self._tensors
            else self._admits_option(p, args[p.name])
            for p in self._schema.parameters
        )

    def _admits_tensors(self, name: str, args: Args, leading: Tensor | None) -> bool:
        if args[name] is None:
            return None in self.values[name]
        dtypes = self.values.get(f"{name}{DTYPE}", [SHARED])
        if SHARED in dtypes:
            dtypes = [*dtypes, *([leading.dtype] if leading else self.values[DTYPE])]
        ranks = {
            rank_of(dims, rank)
            for dims in self.values[name]
            if dims is not None
            for rank in ([leading.ndim] if leading else self.values[RANK])
        }
        least = self._least_elements(name, args, leading) if name in self.unchecked else 0
        return all(
            each.dtype in dtypes and each.ndim in ranks and each.numel >= least
            for each in filter(None, items_of(args[name]))
        )

    def _least_elements(self, name: str, args: Args, leading: Tensor | None) -> int:
        if (dims := self.sketch[name]) == WHOLE:
            return leading.numel if leading else 1
        checked = [each.numel for label, each in tensors_in(args) if label not in self.unchecked]
        return max(LEAST_AMPLE, *checked, 0) if "ample" in dims else math.prod(dims)

    def _admits_option(self, parameter: Parameter, value: object) -> bool:
        values = self.values[parameter.name]
        if value in values or value is None or parameter.type not in ("int", "SymInt"):
            return value in values
        # Axes were drawn to fit the rank, and sizes to fit a tensor, which may be empty.
        purpose, items = names.purpose_of(parameter.name), [i for v in values for i in items_of(v)]
        is_size = any(isinstance(item, str) for item in items)
        return purpose == "axis" or (is_size and min(items_of(value), default=1) > 0)


def _open_to_halves(prober: Prober, sketch: Sketch, unchecked: list[str]) -> Sketch:
    """The sketch with its float32 tensors following the leading one, if half needs that."""
    keys = (key for key in sketch if key.endswith(DTYPE) and key != DTYPE)
    single = (k for k in keys if sketch[k] == "float32" and k.removesuffix(DTYPE) not in unchecked)
    following = {**sketch, **dict.fromkeys(single, SHARED)}
    as_is, changed = (prober.ask({**each, DTYPE: "float16"}) for each in (sketch, following))
    is_needed = sketch[DTYPE] == "float32" and changed.is_accepted and not as_is.is_accepted
    return following if is_needed else sketch
