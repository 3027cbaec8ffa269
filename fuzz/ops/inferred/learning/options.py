"""Finds which dtypes an op takes, and which other values its options may have."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from opwitness.fuzz.ops.inferred.learning.questions import Questions, are_alike
from opwitness.fuzz.ops.inferred.refusals import is_stated_refusal
from opwitness.fuzz.ops.inferred.sizes import names_a_block, names_dims
from opwitness.fuzz.ops.inferred.template import Template
from opwitness.model.case import Args, map_tensors
from opwitness.model.dtypes import FLOATS
from opwitness.model.schema import Parameter

_USUAL_WORDS = ("none", "mean", "sum")
_NONSENSE = "?"
_ABSURD_INTEGERS = (-1000, 1000)
_SMALL_INTEGERS = (0, 1, 2, 3, 4, 5, 7, 8)


class Hints(NamedTuple):
    """What is known of an op besides its answers."""

    words: Sequence[str] = ()  # Strings that an option may take.
    takes_float64: bool = True  # If not, it is drawn only where an example has it.
    has_weights: bool = False  # Its own tensors keep their dtype, and may promote a call's.
    also_held: Sequence[str] = ()  # Sentences on what no call can vary.


def with_dtypes(template: Template, questions: Questions, hints: Hints) -> Template:
    """Against a reference only the leading float dtype changes, as others are chosen on purpose."""
    call = template.at(template.relations.at(questions.distinct_values(template)))
    leading = next((dtype for dtype in template.dtypes if dtype in FLOATS), None)

    def works(old: str, new: str) -> bool:
        retyped = map_tensors(call, lambda _, t: t.astype(new) if t.dtype == old else t)
        answer = questions.answer(template.with_dtype_options(retyped, {old: new}))
        is_promoted = hints.has_weights and any(each.dtype == old for each in answer.outputs)
        return answer.is_taken and not (old in FLOATS and is_promoted)

    dtypes = {}
    for old, every in template.dtypes.items():
        similar = [new for new in every if hints.takes_float64 or new != "float64"]
        is_fixed = questions.is_reference and old in FLOATS and old != leading
        dtypes[old] = (
            old,
            *(new for new in similar if new != old and not is_fixed and works(old, new)),
        )
    mixes_dtypes = template.mixes_dtypes and not questions.is_reference
    return template.changed(dtypes=dtypes, mixes_dtypes=mixes_dtypes)


def with_choices(template: Template, questions: Questions, words: Sequence[str]) -> Template:
    call = template.at(template.relations.at(questions.distinct_values(template)))
    usual, choices = questions.answer(call), {}
    for parameter in template.schema.parameters:
        name = parameter.name
        # Where a string that means nothing is accepted, so is any other that gives its result.
        is_text = isinstance(call[name], str) and parameter.type == "str"
        fallback = questions.answer(call | {name: _NONSENSE}) if is_text else None
        taken = [
            value
            for value in dict.fromkeys(_candidates(parameter, call, words))
            if value != call[name]
            and (answer := questions.answer(call | {name: value})).ok
            and (answer.is_random, len(answer.outputs)) == (usual.is_random, len(usual.outputs))
            and not (fallback and are_alike(answer, fallback))
        ]
        if taken:
            choices[name] = (*([] if parameter.type == "Tensor" else [call[name]]), *taken)
    return template.changed(choices=choices)


def with_checked_choices(template: Template, questions: Questions) -> Template:
    """Vary the flags of an op that has no reference, and the integers whose range it checks.

    Its author has then said which values it takes. One that it does not check may be a size.
    """
    call = template.at(template.relations.at(questions.distinct_values(template)))
    is_constant = template.relations.is_constant
    sizes = {slot[0] for slot in template.options if not is_constant(slot)}

    def is_checked(name: str) -> bool:
        refusals = (questions.answer(call | {name: each}) for each in _ABSURD_INTEGERS)
        return any(map(is_stated_refusal, refusals))

    choices = {}
    for name, value in call.items():
        is_free = type(value) is int and not (name in sizes or names_a_block(name))
        others: Sequence[object] = [not value] if isinstance(value, bool) else ()
        if is_free and is_checked(name):
            others = [each for each in _SMALL_INTEGERS if each != value]
        if taken := [each for each in others if questions.answer(call | {name: each}).is_taken]:
            choices[name] = (value, *taken)
    return template.changed(choices=choices)


def _candidates(parameter: Parameter, call: Args, words: Sequence[str]) -> Iterator[object]:
    value = call[parameter.name]
    if parameter.type == "Tensor":
        yield from [None] if parameter.optional and value is not None else []
    elif value is None and parameter.type in ("int", "float") and not parameter.is_list:
        yield from (0, 1) if parameter.type == "int" else (0.5, 2.0)
    elif isinstance(value, bool):
        yield not value
    elif isinstance(value, float):
        yield from _floats_like(value)
    elif type(value) is int and names_dims(parameter.name):
        rank = max((getattr(each, "ndim", 0) for each in call.values()), default=0)
        yield from range(-rank, rank)
    elif isinstance(value, str) and parameter.type == "str":
        yield from (*words, *_USUAL_WORDS)


def _floats_like(value: float) -> Sequence[float]:
    """Others with the same sign. A fraction stays one, since it may be a probability."""
    size, sign = abs(value), -1 if value < 0 else 1
    others = (size * 10, size / 10, 0.5, 0.25 if size < 1 else 2.0, 0.1 if size < 1 else 1.0)
    rounded = (float(f"{each:.6g}") for each in others)
    return [sign * each for each in rounded if each and (each < 1 or size >= 1)]
