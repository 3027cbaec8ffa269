"""Draws calls from nothing but a schema, and keeps to those that the op could mean."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

from opwitness.fuzz.generation.draw import Draw
from opwitness.fuzz.ops.inferred.guessing.calls import drawn_call
from opwitness.fuzz.ops.inferred.guessing.choices import Choice, choices_of
from opwitness.fuzz.ops.inferred.guessing.family import Family
from opwitness.fuzz.ops.inferred.guessing.probes import Prober, prober_for
from opwitness.fuzz.ops.inferred.guessing.search import Search
from opwitness.fuzz.ops.inferred.guessing.words import words_in_source
from opwitness.model.case import Args
from opwitness.model.schema import Schema
from opwitness.oracles.op_spec import OpSpec

_MOST_TRIES, _TRIES_WITHOUT_FAKE, _TRIES_FOR_A_MODE = 1500, 300, 100
_MOST_MODES = 4


def guess(schema: Schema, draw: Draw) -> Args:
    """A call that suits the names and types of the parameters. The op is not asked."""
    sketch = {
        key: draw.pick((*choice.usual, *choice.possible))
        for key, choice in choices_of(schema, {}).items()
    }
    return drawn_call(schema, sketch, draw)


def learn(prober: Prober) -> list[Family]:
    """The families of calls that the op accepts: none, or one and those of its other modes."""
    schema = prober.schema
    strings = [p.name for p in schema.parameters if p.type == "str"]
    choices = choices_of(schema, {name: words_in_source(schema, name) for name in strings})
    search = Search(prober, choices)
    sketch = search.accepted(search.plainest(), _MOST_TRIES)
    if sketch is None and not prober.has_fake_answered:
        prober.heeds_fake = False  # One that refuses everything may be what is wrong.
        sketch = search.accepted(search.plainest(), _TRIES_WITHOUT_FAKE)
    if sketch is None:
        return []
    families = [Family(prober, choices, sketch)]
    for key, value in _refused_modes(schema, choices, families[0])[:_MOST_MODES]:
        is_new = not any(value in each.values[key] for each in families)
        if is_new and (other := search.accepted({**sketch, key: value}, _TRIES_FOR_A_MODE, key)):
            families.append(Family(prober, choices, other))
    return families


def _refused_modes(
    schema: Schema, choices: Mapping[str, Choice], family: Family
) -> list[tuple[str, object]]:
    """The flags and known words that the family lacks, which may call for other tensors."""
    keys = (p.name for p in schema.parameters if p.type in ("str", "bool"))
    modes = ((key, value) for key in keys for value in dict.fromkeys(choices[key].usual))
    return [(key, value) for key, value in modes if value not in family.values[key]]


class GuessingGenerator:
    """Draws from the families of calls that the op accepts, or guesses if it found none."""

    def __init__(self, op_spec: OpSpec) -> None:
        self._op_spec = op_spec

    @cached_property
    def _families(self) -> Sequence[Family]:
        with prober_for(self._op_spec) as prober:
            return learn(prober)

    def __call__(self, draw: Draw) -> Args:
        if draw.results_of and self._families:
            return draw.pick(self._families).draw(draw)
        return guess(self._op_spec.schema, draw)

    def edit_filter(self, args: Args) -> Callable[[Args], bool]:
        """The test that edits of a failing call must pass to stay as meaningful as it is."""
        families = [each for each in self._families if each.admits(args)]
        return lambda edit: not families or any(each.admits(edit) for each in families)
