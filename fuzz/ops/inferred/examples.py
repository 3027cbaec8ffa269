"""Draws an op's calls from its examples, and keeps a witness to calls of their kind."""

from collections.abc import Iterator, Sequence
from functools import partial

from opwitness.fuzz.generation.draw import Draw
from opwitness.fuzz.generation.op import Oracle, Trait
from opwitness.fuzz.ops.inferred import learning
from opwitness.fuzz.ops.inferred.learning.family import Family
from opwitness.fuzz.ops.inferred.learning.options import Hints
from opwitness.fuzz.ops.inferred.learning.questions import Questions
from opwitness.fuzz.ops.inferred.learning.summary import sentences
from opwitness.fuzz.ops.inferred.sizes import names_a_block
from opwitness.fuzz.ops.inferred.template import Template
from opwitness.model.case import Args
from opwitness.oracles.op_spec import OpSpec

_OTHER_RANK_SHARE, _OTHER_SHAPE_SHARE = 0.3, 0.35


def _covers(learned: Template, example: Template) -> bool:
    """A dtype option varies only with the tensors of that dtype, so another one is a new kind."""
    named = (p.name for p in learned.schema.parameters if p.type == "ScalarType")
    return learned.admits(example.args) and all(learned.args[k] == example.args[k] for k in named)


class ExampleGenerator:
    """Until `learn` is called, it varies only what the examples themselves suggest."""

    def __init__(self, op_spec: OpSpec, examples: Sequence[Template], hints: Hints) -> None:
        self._op_spec, self.examples, self.hints = op_spec, examples, hints
        self._families = [Family(each) for each in examples]
        self._learned: tuple[str, ...] | None = None

    def __call__(self, draw: Draw) -> Args:
        family = draw.pick(self._families)
        if family.ranks and draw.chance(_OTHER_RANK_SHARE):
            return draw.pick(family.ranks).vary(draw)
        if family.shapes and draw.chance(_OTHER_SHAPE_SHARE):
            return draw.pick(family.shapes).vary(draw)
        return family.own.vary(draw)

    def learn(self, oracle: Oracle) -> tuple[str, ...]:
        if self._learned is None:
            self._learned = tuple(self._learn(oracle))
        return self._learned

    def _learn(self, oracle: Oracle) -> Iterator[str]:
        questions = Questions(self._op_spec, oracle)
        families: list[Family] = []
        for example in self.examples:
            if example.has_values and any(_covers(each.own, example) for each in families):
                continue
            families.append(learning.learn(example, questions, self.hints))
        for number, family in enumerate(families, 1):
            if len(families) > 1:
                yield f"From example {number} of {len(families)} that differ in kind:"
            yield from sentences(family)
        yield from self.hints.also_held
        if questions.ran_out_of_time:
            yield "The op is slow, so not all of that was tried, and the rest was held fixed."
        self._families = families

    def _templates(self) -> Iterator[Template]:
        return (template for family in self._families for template in family.templates)

    def admits(self, args: Args) -> bool:
        return any(each.admits(args) for each in self._templates())

    def simpler_calls(self, args: Args) -> Iterator[Args]:
        own = next((each for each in self._templates() if each.admits(args)), None)
        yield from own.simpler(args) if own else ()

    @property
    def traits(self) -> tuple[Trait, ...]:
        """One for each option that a witness should have as in the examples, if it can."""
        parameters = self._op_spec.schema.parameters
        names = (p.name for p in parameters if p.type == "float" or names_a_block(p.name))
        return tuple(Trait(f"another-{name}", partial(self._is_new, name)) for name in names)

    def _is_new(self, name: str, args: Args) -> bool:
        return all(args[name] != each.args[name] for each in self.examples)
