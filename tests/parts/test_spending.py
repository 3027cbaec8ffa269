"""How a search shares out its time: payloads, bulky structures, and what is shrunk next."""

import random

import toys
from opwitness.fuzz.feedback.bulky import BulkyShare
from opwitness.fuzz.feedback.payload_count import PayloadCount, payloads_at
from opwitness.fuzz.triage.candidate import Candidate
from opwitness.fuzz.triage.finding_set import FindingSet
from opwitness.fuzz.triage.queue import Triage
from opwitness.model.finding import Finding
from opwitness.model.problem import Assertion, Problem, Symptom, Verdict
from opwitness.model.signature import Signature

PASSED = Verdict()


def wrong(output):
    return Problem(Symptom(toys.OP.name, "kernel", "value", output=output), "", Assertion("value"))


def failed(output):
    return Verdict(problems=(wrong(output),))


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
    assert level_after([[PASSED, failed(output)] for output in range(10)]) == 32


def test_a_symptom_is_news_only_once_and_only_if_the_first_payload_lacks_it():
    assert level_after([[PASSED, failed(0)]] * 100) < 2
    assert level_after([[failed(output)] * 2 for output in range(100)]) < 2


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


def test_a_new_symptom_overtakes_a_repeat_which_is_not_lost():
    case, findings = toys.case(toys.tensor([1.0])), FindingSet()
    half = {"self.dtype": "float16"}
    signature = Signature(wrong(0).symptom, ({"self.dtype": ("float16",)},))
    findings.add(Finding(signature, case, toys.SCHEMA, wrong(0), "", half), None)
    triage = Triage(findings, tests=lambda *_: True)
    repeat, new = (Candidate(case, wrong(output), {}) for output in (0, 1))
    triage.add([repeat, new])

    def next_task(takes_repeats):
        return triage.next_task(lambda *_: True, is_late=False, takes_repeats=takes_repeats)

    assert next_task(False) is new
    triage.settle(new, None)
    assert next_task(False) is None and list(triage.pending()) == [repeat]
    assert next_task(True) is repeat
