"""Finds the families of calls that an op accepts."""

from collections.abc import Iterator, Mapping

from opwitness.fuzz.ops.inferred.guessing import names
from opwitness.fuzz.ops.inferred.guessing.choices import (
    MATRICES,
    RANK,
    Choice,
    Sketch,
    choices_of,
    word_options,
)
from opwitness.fuzz.ops.inferred.guessing.family import Family
from opwitness.fuzz.ops.inferred.guessing.probes import Prober
from opwitness.fuzz.ops.inferred.guessing.search import Search
from opwitness.fuzz.ops.inferred.guessing.words import words_in_source
from opwitness.model.schema import Schema

_MOST_TRIES, _TRIES_WITHOUT_FAKE, _TRIES_NEARBY = 1500, 300, 60
_MOST_SEARCHES_NEARBY = 8


def learn(prober: Prober) -> list[Family]:
    """No family, or the plainest one and those that differ from it in several choices at once."""
    schema = prober.schema
    words = {name: words_in_source(schema, name) for name in word_options(schema)}
    choices = choices_of(schema, words)
    search = Search(prober, choices)
    sketch = search.accepted(search.plainest(), choices, _MOST_TRIES)
    if sketch is None and not prober.has_fake_answered:
        prober.heeds_fake = False  # One that refuses everything may be what is wrong.
        sketch = search.accepted(search.plainest(), choices, _TRIES_WITHOUT_FAKE)
    if sketch is None:
        return []
    families = [first := Family(prober, choices, sketch)]
    # Optional tensors are left out at first, which leaves less to get right by chance.
    shapes = _shape_choices(schema)
    bare: Sketch = {**sketch, **{key: None for key in shapes if None in first.values[key]}}
    searches = 0
    for key, value in _wanted(schema, choices, first):
        if searches < _MOST_SEARCHES_NEARBY and all(value not in f.values[key] for f in families):
            searches += 1
            free = {*(shapes if key == RANK or key in shapes else choices)} - {key}
            if other := search.accepted({**bare, key: value}, free, _TRIES_NEARBY):
                families.append(Family(prober, choices, other))
    return families


def _shape_choices(schema: Schema) -> list[str]:
    sizes = ("int", "SymInt")
    return [
        p.name for p in schema.parameters if p.type == "Tensor" or (p.type in sizes and p.is_list)
    ]


def _wanted(
    schema: Schema, choices: Mapping[str, Choice], family: Family
) -> Iterator[tuple[str, object]]:
    """Values that callers give, but that may be refused until other tensors change with them."""
    for parameter in schema.parameters:
        if parameter.type in ("str", "bool"):
            yield from ((parameter.name, value) for value in choices[parameter.name].usual)
    yield RANK, 3
    for key in _shape_choices(schema):
        if key not in family.unchecked and family.sketch[key] is not None:
            yield from ((key, dims) for dims in MATRICES if dims in choices[key].possible)
    for parameter in schema.parameters:  # A number of heads or of groups must divide some size.
        if names.purpose_of(parameter.name) == "count" and 2 in choices[parameter.name].usual:
            yield parameter.name, 2
