"""Recorded choices and mutants of C source. Neither needs a running kernel."""

import random
from array import array

from hypothesis import given, settings
from hypothesis import strategies as st

from opwitness.fuzz.feedback.state import FeedbackState
from opwitness.fuzz.generation.choices import Choices, ReplayDraw
from opwitness.fuzz.generation.draw import RandomDraw
from opwitness.fuzz.generation.generate import draw_batch
from opwitness.fuzz.mutation_testing.mutants import mutants_of
from opwitness.model.case import structure_of
from opwitness.model.search_space import SearchSpace
from support import BAG, RECORDS, all_ops


@settings(max_examples=150)
@given(st.sampled_from(RECORDS), st.sampled_from(RECORDS), st.integers(0, 2**32))
def test_any_choices_give_a_case_of_any_op_after_being_stored(op, other, seed):
    source = random.Random(seed)
    draw_batch(draw := RandomDraw(source, 2), other, SearchSpace())
    choices = Choices.of(draw).mutated(source, [96, 5000]).with_size(0, 17)
    (stored,) = FeedbackState.from_stored(FeedbackState(by_code=[choices]).stored()).pending
    assert stored == choices
    assert draw_batch(ReplayDraw(source, 2, stored), op, SearchSpace())[0].op == op.name


def test_choices_replay_their_structure_and_are_aimed_at_a_constant():
    op, source, aims = all_ops()[BAG], random.Random(0), 0
    for _ in range(30):
        first = draw_batch(draw := RandomDraw(source, 1), op, SearchSpace())[0].calls[0]
        again = draw_batch(ReplayDraw(source, 1, Choices.of(draw)), op, SearchSpace())[0].calls[0]
        assert structure_of(again)["weight"] == structure_of(first)["weight"]
        aimed = Choices.of(draw).aimed(4 * 96, 4 * first["weight"].shape[-1])
        calls = (
            draw_batch(ReplayDraw(source, 1, each), op, SearchSpace())[0].calls for each in aimed
        )
        aims += any(each[0]["weight"].shape[-1] == 96 for each in calls)
    assert aims > 20


def test_choices_outside_their_bounds_are_drawn_afresh():
    choices = Choices(array("d", [1, 3, 99, 1, 3, 2]).tobytes(), ())
    draw = ReplayDraw(random.Random(0), 1, choices)
    assert draw.integer(1, 3) <= 3 and draw.integer(1, 3) == 2


def test_mutants_touch_only_code_and_keep_every_other_byte_and_line(tmp_path):
    text = (
        b"#include <a.h>\r\n/* a < b, caf\xe9 */\r\nvoid f(float *x, long *strides) {\r\n"
        b'  puts("1 + 1"); // c - d\r\n  CHECK(x,\r\n    "x");\r\n'
        b"  for (int i=0; i<9; i++) x[i*strides[0]] = 0;\r\n}\r\n"
    )
    (file := tmp_path / "k.c").write_bytes(text)
    mutants = mutants_of([file], 0)
    assert {each.line for each in mutants} == {5, 7}
    assert len({each.kind for each in mutants}) == 5
    assert {"i<=9", "i+strides[0]"} <= {
        w.strip("x[;").removesuffix("]") for m in mutants for w in m.after.split()
    }
    for mutant in mutants:
        assert mutant.source() != text and mutant.source().startswith(text[: text.index(b"void")])
        assert mutant.source().count(b"\n") == text.count(b"\n")
