"""Searches for a sketch that an op accepts, by mending whatever its refusals complain of."""

import random
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from opwitness.fuzz.generation.strategies.tensors import items_of
from opwitness.fuzz.ops.inferred.guessing.choices import (
    DTYPE,
    TIE,
    Choice,
    Sketch,
    Tie,
    leading_tensor,
    word_options,
)
from opwitness.fuzz.ops.inferred.guessing.probes import Answer, Prober
from opwitness.fuzz.ops.inferred.guessing.words import words_in_message

_FRESH_SHARE = 0.08
_NAMED = 8  # How much likelier a choice or a value is if the refusal names it.
_OF_DTYPES = re.compile(r"dtype|type\b|float|\bu?int\d|half|double|\b(long|short|char|byte)\b")
_SCALAR_TYPES = {"long": "int64", "int": "int32", "char": "int8", "byte": "uint8", "short": "int16"}


@dataclass
class _Obstacle:
    """One way to be refused. Any new one may lie behind those that were met before."""

    sketch: Sketch
    answer: Answer
    tries: int = 0

    @property
    def promise(self) -> float:
        answer = self.answer
        passed = (answer.fake.ok + answer.eager.ok) * (answer.status != "died")
        return float(4**passed / (2 + self.tries) ** 1.5)


class Search:
    def __init__(self, prober: Prober, choices: Mapping[str, Choice]) -> None:
        self._prober, self._choices = prober, choices
        self._random = random.Random(0)  # Every job must learn the same.
        self._strings = word_options(prober.schema)

    def plainest(self) -> Sketch:
        return {key: choice.values[0] for key, choice in self._choices.items()}

    def accepted(self, start: Sketch, keys: Collection[str], tries: int) -> Sketch | None:
        """An accepted sketch that is as plain as can be, and differs from `start` in `keys`."""
        free = [each for key, each in self._choices.items() if key in keys and self._is_open(each)]
        obstacles: dict[object, _Obstacle] = {}
        sketch = start
        for _ in range(tries):
            if (answer := self._prober.ask(sketch)).is_accepted:
                return self._simplified(sketch, free)
            if self._prober.is_spent or not free:
                break
            site = (answer.eager.status, answer.eager.site, answer.fake.status, answer.fake.site)
            obstacle = obstacles.setdefault(site, _Obstacle(sketch, answer))
            if self._random.random() < 0.3:  # It may take several changes to get past one check.
                obstacle.sketch, obstacle.answer = sketch, answer
            sketch = self._next(start, list(obstacles.values()), free)
        return None

    def _is_open(self, choice: Choice) -> bool:
        return len(set(choice.values)) > 1 or choice.key in self._strings

    def _next(self, start: Sketch, obstacles: list[_Obstacle], free: list[Choice]) -> Sketch:
        source = self._random
        if source.random() < _FRESH_SHARE:
            changed = (each for each in free if source.random() < 0.4)
            return {**start, **{each.key: self._value(each, Answer("refused")) for each in changed}}
        (obstacle,) = source.choices(obstacles, [each.promise for each in obstacles])
        obstacle.tries += 1
        complaint = obstacle.answer.complaint.lower()
        weights = [self._blame(each, complaint) for each in free]
        blamed = source.choices(free, weights, k=source.choice((1, 1, 2)))
        changes = {each.key: self._value(each, obstacle.answer) for each in blamed}
        return {**obstacle.sketch, **changes}

    def _blame(self, choice: Choice, complaint: str) -> float:
        name = choice.parameter or leading_tensor(self._prober.schema) or "input"
        is_named = re.search(rf"\b{name.lower()}\b", complaint)
        is_fitting = choice.key.endswith(DTYPE) == bool(_OF_DTYPES.search(complaint))
        is_of_tensor = choice.key != name or f"{name}{DTYPE}" in self._choices
        return (_NAMED if is_named else 1) * (4 if is_fitting else 1) * (3 if is_of_tensor else 1)

    def _value(self, choice: Choice, answer: Answer) -> Any:
        values = list(choice.values)
        if choice.key in self._strings:
            values += words_in_message(f"{answer.eager.message} {answer.fake.message}")
        said = set(re.findall(r"\w+", answer.complaint.lower()))
        said |= {dtype for word, dtype in _SCALAR_TYPES.items() if word in said}
        said |= {word[:-1] for word in said if re.fullmatch(r"\dd", word)}  # As in "a 4D tensor".

        rarity = 0.4 if choice.key == TIE else 0.15

        def weight(value: Any) -> float:
            items = [value.size] if isinstance(value, Tie) else items_of(value)
            is_named = any(str(item).lower() in said for item in items)
            return (_NAMED if is_named else 1) * (rarity if value in choice.special else 1)

        return self._random.choices(values, list(map(weight, values)))[0]

    def _simplified(self, sketch: Sketch, free: list[Choice]) -> Sketch:
        """Undo the changes that were not needed, since an op accepts much that it does not mean."""
        while True:
            before = sketch
            for choice in free:
                for value in dict.fromkeys(choice.values):
                    if value == sketch[choice.key]:
                        break
                    if self._prober.ask(plainer := {**sketch, choice.key: value}).is_accepted:
                        sketch = plainer
                        break
            if sketch == before:
                return sketch
