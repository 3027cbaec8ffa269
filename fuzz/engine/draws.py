"""The structures that one chunk runs: from seed calls, Hypothesis, mutation and chance."""

import hashlib
import itertools
import random
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from opwitness.fuzz.feedback.bulky import SHARE_WITH_BLOCKS, BulkyShare
from opwitness.fuzz.feedback.mutator import Mutator
from opwitness.fuzz.generation import hypothesis_bridge
from opwitness.fuzz.generation.blocks import draw_around_blocks
from opwitness.fuzz.generation.derived import running_alone
from opwitness.fuzz.generation.draw import Draw, RandomDraw, Results
from opwitness.fuzz.generation.generate import draw_batch, within_contract
from opwitness.fuzz.generation.large import draw_large
from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.generation.strategies.tensors import split_payloads
from opwitness.model.case import Case, structure_of
from opwitness.model.search_space import SearchSpace

# Hypothesis reaches corners that uniform draws seldom do, at several times the cost.
_HYPOTHESIS_SHARE, _HYPOTHESIS_LOT = 0.02, 6
_DRAWS_BEFORE_HYPOTHESIS = 20  # It is slow to start, and most defects show in the first few.
_LARGE_SHARE = 1 / 1500
_SHARE_AROUND_BLOCKS = 0.3
# An op may have few structures, or only bulky ones, so no more are passed over in a row.
_MOST_REDRAWS = 2


class Drawn(NamedTuple):
    """The cases of one structure."""

    cases: list[Case]
    draw: Draw
    fingerprint: int  # Equal for equal structures.
    is_bulky: bool = False
    spares_eager: bool = False

    @classmethod
    def of(cls, cases: list[Case], draw: Draw) -> "Drawn":
        plan, calls = cases[0].plan, cases[0].calls
        structure = msgspec.msgpack.encode(
            (plan, [structure_of(args) for args in calls]), enc_hook=repr
        )
        return cls(cases, draw, int.from_bytes(hashlib.blake2b(structure, digest_size=8).digest()))


class Draws:
    def __init__(
        self,
        op: Op,
        space: SearchSpace,
        results_of: Results,
        source: random.Random,
        chunk_number: int,
    ) -> None:
        self._op, self._space, self._results_of = op, space, results_of
        self._random, self._number = source, chunk_number

    def seed_call(self) -> Iterator[Drawn]:
        for seed_call in self._op.seed_calls[self._number :][:1]:
            draw = RandomDraw(self._random, 1)
            draw.space = self._space
            (call,) = split_payloads(self._op.schema.with_defaults(seed_call(draw)), 1)
            cases = within_contract(self._op, self._space, [Case(self._op.name, (call,))])
            yield Drawn.of(cases, RandomDraw(self._random, 1))

    def ordinary(self, mutator: Mutator, bulky: BulkyShare) -> Iterator[Drawn]:
        """Repeats, and bulky structures past their share, are mostly drawn again."""
        seen, redraws = set(), 0
        for drawn in self._from_any_source(mutator, bulky):
            is_bulky = bulky.is_bulky(drawn.cases[0].elements)
            is_repeat = drawn.fingerprint in seen and not drawn.draw.constants
            if (is_repeat or (is_bulky and not bulky.has_room)) and redraws < _MOST_REDRAWS:
                redraws += 1
                continue
            seen.add(drawn.fingerprint)
            redraws = 0
            yield drawn._replace(is_bulky=is_bulky)

    def on_request(self) -> Iterator[Drawn]:
        """The derived calls that flags ask for, or else an ordinary draw, so that chunks end."""
        for derived in itertools.cycle(running_alone(self._space)):
            case = derived.draw_on_request(self._random, self._op, self._space, self._results_of)
            draw = RandomDraw(self._random, 1)  # No recording leads to it, and it is never mutated.
            yield Drawn.of([case], draw) if case else self._draw(draw)

    def _draw(self, draw: Draw) -> Drawn:
        return Drawn.of(draw_batch(draw, self._op, self._space, self._results_of), draw)

    def _from_any_source(self, mutator: Mutator, bulky: BulkyShare) -> Iterator[Drawn]:
        source, from_hypothesis = self._random, self._from_hypothesis(mutator)
        for turn in itertools.count():
            if mutator.launches is not self._space.launches:
                self._space = msgspec.structs.replace(self._space, launches=mutator.launches)
                bulky.share = SHARE_WITH_BLOCKS
            space = self._space
            if space.launches and source.random() < _SHARE_AROUND_BLOCKS:
                op, results_of = self._op, self._results_of
                if around := draw_around_blocks(
                    source, op, space, results_of, may_be_wide=bulky.has_room
                ):
                    yield Drawn.of(*around)
            elif (dice := source.random()) < _LARGE_SHARE * space.size_odds[2] and bulky.has_room:
                if large := draw_large(source, self._op, space, self._results_of):
                    yield Drawn.of([large[0]], large[1])
            elif dice < _HYPOTHESIS_SHARE and turn >= _DRAWS_BEFORE_HYPOTHESIS:
                yield next(from_hypothesis)
            else:
                yield self._draw(mutator.next_draw() if space.guided else mutator.fresh_draw())

    def _from_hypothesis(self, mutator: Mutator) -> Iterator[Drawn]:
        """Hypothesis's examples. The first of a lot is always the simplest, so it runs seldom."""
        for turn in itertools.count():
            strategy = hypothesis_bridge.as_strategy(self._draw, n_payloads=mutator.n_payloads)
            seed, most = self._random.getrandbits(64), _HYPOTHESIS_LOT << min(turn, 2)
            examples = hypothesis_bridge.examples(strategy, seed=seed, most=most)
            yield from examples[bool(turn or self._number > 1) :] or examples
