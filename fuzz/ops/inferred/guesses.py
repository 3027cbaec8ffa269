"""Draws calls from nothing but a schema, and keeps to those that the op could mean."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from opwitness.fuzz.generation.draw import Draw
from opwitness.fuzz.generation.strategies.tensors import Payloads
from opwitness.fuzz.ops.inferred.guessing.calls import drawn_call
from opwitness.fuzz.ops.inferred.guessing.choices import choices_of
from opwitness.fuzz.ops.inferred.guessing.family import Family
from opwitness.fuzz.ops.inferred.guessing.learning import learn
from opwitness.fuzz.ops.inferred.guessing.probes import prober_for
from opwitness.model.case import Args, map_tensors
from opwitness.model.schema import Schema
from opwitness.oracles.op_spec import OpSpec
from opwitness.oracles.targets.target import Target


def guess(schema: Schema, draw: Draw) -> Args:
    """A call that suits the names and types of the parameters. The op is not asked."""
    sketch = {
        key: draw.pick((*choice.usual, *choice.possible) or choice.special)
        for key, choice in choices_of(schema, {}).items()
    }
    return drawn_call(schema, sketch, draw)


class _Learned(NamedTuple):
    families: Sequence[Family]
    # For an op that checks too little to be guessed at: a call that it refuses. A run then says
    # that nothing was compared, and does not blame the op for our mistakes.
    refused_call: Args | None = None


class GuessingGenerator:
    """Draws from the families of calls that the op accepts, or guesses if it found none."""

    def __init__(self, op_spec: OpSpec) -> None:
        self._op_spec = op_spec
        self.target = Target("torch")  # The op is asked with this one's imports and their settings.

    @cached_property
    def _learned(self) -> _Learned:
        with prober_for(self._op_spec, self.target) as prober:
            families = learn(prober)
        if safe := [each for each in families if each.is_safe]:
            return _Learned(safe)
        return _Learned(families, prober.refused_call if families else None)

    def __call__(self, draw: Draw) -> Args:
        # A draw with no `results_of` may start no process.
        families, refused = self._learned if draw.results_of else _Learned(())
        if refused:
            rows = (draw.n_payloads, 1)
            return map_tensors(refused, lambda _, t: Payloads(t.spec, np.tile(t.flat, rows)))
        return draw.pick(families).draw(draw) if families else guess(self._op_spec.schema, draw)

    def edit_filter(self, args: Args) -> Callable[[Args], bool]:
        """The test that edits of a failing call must pass to stay as meaningful as it is."""
        families = self._learned.families
        if not any(each.admits(args) for each in families):
            return lambda _: True
        return lambda edit: any(each.admits(edit) for each in families)
