"""The calls around an accepted sketch: which other values each of its choices may take."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from opwitness.fuzz.generation.draw import Draw
from opwitness.fuzz.generation.strategies.tensors import items_of
from opwitness.fuzz.ops.inferred.guessing import names
from opwitness.fuzz.ops.inferred.guessing.calls import LEAST_AMPLE, drawn_call
from opwitness.fuzz.ops.inferred.guessing.choices import (
    DTYPE,
    RANK,
    SHARED,
    WHOLE,
    Choice,
    Sketch,
    leading_tensor,
)
from opwitness.fuzz.ops.inferred.guessing.probes import Prober
from opwitness.fuzz.ops.inferred.guessing.unchecked import made_safe
from opwitness.fuzz.ops.inferred.guessing.words import words_in_message
from opwitness.model.case import Args, tensors_in
from opwitness.model.schema import Parameter

_NONSENSE = "zqxj"
# Each change was tried alone, and the op may refuse two together. So most choices of a tensor stay.
_OTHER_SHAPE_SHARE, _OTHER_DTYPE_SHARE = 0.35, 0.15


class Family:
    def __init__(self, prober: Prober, choices: Mapping[str, Choice], sketch: Sketch) -> None:
        schema = self._schema = prober.schema
        self.sketch, self._unchecked = made_safe(prober, sketch)
        self._tensors = {p.name for p in schema.parameters if p.type == "Tensor"}
        strings = {p.name for p in schema.parameters if p.type == "str" and not p.is_list}
        self.values: dict[str, list[Any]] = {}
        for key, choice in choices.items():
            if choice.parameter in self._unchecked:
                choice = Choice(key, possible=(None,) * (None in choice.values))
            elif key in strings:
                choice = self._with_known_words(prober, choice)
            meant = self._meant(prober, choice)
            self.values[key] = meant if self.sketch[key] in meant else [self.sketch[key], *meant]

    def _with_known_words(self, prober: Prober, choice: Choice) -> Choice:
        """An op that refuses nonsense checks its word, so any that it accepts is one of its own."""
        answer = prober.ask({**self.sketch, choice.key: _NONSENSE})
        if answer.status != "refused":
            return choice
        heard = words_in_message(f"{answer.eager.message} {answer.fake.message}")
        others = (each for each in (*choice.special, *heard) if each not in choice.usual)
        return replace(choice, possible=tuple(dict.fromkeys(others)))

    def _meant(self, prober: Prober, choice: Choice) -> list[Any]:
        def is_meant(value: Any) -> bool:
            answer = prober.ask({**self.sketch, choice.key: value})
            if value in choice.usual:
                return answer.status != "refused"
            # An op that takes no float is one on integers, so those are not in doubt.
            is_likely = value in choice.possible or self.sketch[choice.key] in choice.doubtful
            return answer.is_accepted and (is_likely or answer.agrees)

        tried = (*choice.usual, *choice.possible, *choice.doubtful)
        return list(filter(is_meant, tried))

    def draw(self, draw: Draw) -> Args:
        sketch = dict(self.sketch)
        for key, values in self.values.items():
            name = key.partition(".")[0]
            share = _OTHER_DTYPE_SHARE if key.endswith(DTYPE) else _OTHER_SHAPE_SHARE
            is_free = name not in self._tensors or key.endswith(".count") or SHARED not in values
            is_shape = key == name and name in self._tensors
            if len(values) > 1 and ((is_free and not is_shape) or draw.chance(share)):
                sketch[key] = draw.pick(values)
        return drawn_call(self._schema, sketch, draw)

    def admits(self, args: Args) -> bool:
        """Whether a call has its dtypes and options, and enough in each unchecked tensor."""
        leading = items_of(args.get(leading_tensor(self._schema) or "") or ())
        ranks, dtypes = self.values[RANK], self.values[DTYPE]
        if not all(each.ndim in ranks and each.dtype in dtypes for each in leading):
            return False
        shared = [leading[0].dtype] if leading else dtypes
        return all(
            self._admits_tensors(p.name, args, shared)
            if p.name in self._tensors
            else self._admits_option(p, args[p.name])
            for p in self._schema.parameters
        )

    def _admits_tensors(self, name: str, args: Args, shared: list[str]) -> bool:
        if args[name] is None:
            return None in self.values[name]
        dtypes = self.values.get(f"{name}{DTYPE}", [SHARED])
        dtypes = [*dtypes, *shared] if SHARED in dtypes else dtypes
        least = self._least_elements(name, args) if name in self._unchecked else 0
        given = filter(None, items_of(args[name]))
        return all(each.dtype in dtypes and each.numel >= least for each in given)

    def _least_elements(self, name: str, args: Args) -> int:
        checked = [t.numel for label, t in tensors_in(args) if label not in self._unchecked]
        if "ample" in (dims := self.sketch[name]):
            return max(LEAST_AMPLE, *checked, 0)
        leading = items_of(args.get(leading_tensor(self._schema) or "") or ())
        return (
            max((each.numel for each in leading), default=1) if dims == WHOLE else math.prod(dims)
        )

    def _admits_option(self, parameter: Parameter, value: object) -> bool:
        values = self.values[parameter.name]
        if value in values or value is None or parameter.type not in ("int", "SymInt"):
            return value in values
        # Axes were drawn to fit the rank, and sizes to fit a tensor, which may be empty.
        purpose, items = names.purpose_of(parameter.name), [i for v in values for i in items_of(v)]
        is_size = any(isinstance(item, str) for item in items)
        return purpose == "axis" or (is_size and min(items_of(value), default=1) > 0)
