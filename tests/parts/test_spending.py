"""How a search shares out its time: payloads, bulky structures, and which failure is shrunk next."""

import random

from opwitness.fuzz.feedback.bulky import BulkyShare
from opwitness.fuzz.feedback.payload_count import PayloadCount, payloads_at
from opwitness.model.problem import Problem, Symptom, Verdict

PASSED = Verdict()


def failed(site):
    return Verdict(problems=[Problem(Symptom("aten.a.default", "kernel", "crash", site=site), "")])


def level_after(structures, reached_code=False):
    count = PayloadCount()
    for verdicts in structures:
        count.learn(verdicts, reached_code=reached_code)
    return count.level


def test_payloads_that_reveal_nothing_become_few_but_some_stay_hostile():
    level, source = level_after([[PASSED, PASSED]] * 100), random.Random(0)
    assert {payloads_at(level, source) for _ in range(50)} == {(1, 4), (2, 4)}


def test_payloads_multiply_while_they_reach_new_code_or_new_symptoms():
    assert level_after([[PASSED, PASSED]] * 10, reached_code=True) == 32
    assert level_after([[PASSED, failed(str(site))] for site in range(10)]) == 32


def test_a_symptom_is_news_only_once_and_only_if_the_first_payload_lacks_it():
    assert level_after([[PASSED, failed("a")]] * 100) < 2
    assert level_after([[failed(str(site))] * 2 for site in range(100)]) < 2


def test_bulky_structures_keep_to_their_share_of_the_time():
    share, source, spent = BulkyShare(), random.Random(0), {True: 0.0, False: 0.0}
    for _ in range(20_000):
        is_bulky = share.is_bulky(5000 if source.random() < 0.1 else 20)
        if share.has_room or not is_bulky:
            share.count(seconds := 0.1 if is_bulky else 0.001, is_bulky=is_bulky)
            spent[is_bulky] += seconds
    assert 0.1 < spent[True] / sum(spent.values()) < 0.14


def test_an_op_whose_structures_are_all_large_has_no_bulky_ones():
    share = BulkyShare()
    assert not any(share.is_bulky(5000 + extra) for extra in range(100))
