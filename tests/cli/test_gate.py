import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from opwitness.model.expectation import Expectation
from support import CORPUS, EMBEDDING, bag, case, longs, python_target, save, tensor

LOOKUP = case(EMBEDDING, weight=tensor([[1, 2]]), indices=longs([0]))
FAKE_IS_WRONG = bag(offsets=tensor([0], "int32"))
RECORDED = (Expectation("torch", "fake", "dtype"),)


@pytest.mark.parametrize("target", ["bundled", "torch"])
def test_the_projects_corpus_passes(cli, target):
    result = cli("gate", CORPUS, "--target", target)
    assert result.code == 0, result.out


def test_a_case_that_should_pass_and_does_not_fails_the_gate(cli):
    save("corpus/a.json", LOOKUP)
    target = python_target("k.py", "raise ValueError('<b>&\\x00')")
    result = cli("gate", "--target", target, "--junit", "junit.xml")
    assert result.code == 1
    assert "FAILED corpus/a.json" in result.out
    suite = ElementTree.parse("junit.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("1", "1")
    assert "<b>&\\x00" in suite.find("testcase/failure").get("message")


def test_pytorchs_defects_block_only_under_torch(cli):
    save("corpus/a.json", FAKE_IS_WRONG)
    assert (cli("gate").code, cli("gate", "--target", "torch").code) == (0, 1)
    save("corpus/a.json", FAKE_IS_WRONG, expect=RECORDED)
    assert cli("gate", "--target", "torch").code == 0


def test_a_fixed_defect_is_reported_and_fails_only_when_strict(cli):
    save("corpus/a.json", bag(), expect=RECORDED)
    result = cli("gate", "--target", "torch")
    assert result.code == 0
    assert "the recorded fake dtype defect is fixed" in result.out
    assert cli("gate", "--target", "torch", "--strict").code == 1


def test_one_bad_file_hides_nothing_and_does_not_pass(cli):
    save("corpus/good.json", LOOKUP)
    Path("corpus/bad.json").write_text('{"op": "aten.embedding.default", "args": {}}')
    result = cli("gate")
    assert result.code == 2
    assert "corpus/bad.json: args.weight: missing" in result.err
    assert "1 passed" in result.out


def test_a_gate_that_ran_nothing_does_not_pass(cli):
    Path("corpus").mkdir()
    assert cli("gate").code == 2
    save("corpus/a.json", bag())
    assert cli("gate", "--target", python_target("k.py", "")).code == 2


def test_corpus_add_list_and_prune(cli):
    save("mine.json", FAKE_IS_WRONG, note="first")
    assert "(fake dtype)" in cli("corpus", "add", "mine.json").out
    assert cli("corpus", "add", "mine.json").out.startswith("already in")
    save("corpus/z.json", FAKE_IS_WRONG, note="second")
    save("corpus/other.json", LOOKUP)
    assert "would remove corpus/z.json" in cli("corpus", "prune", "--dry-run").out
    assert Path("corpus/z.json").exists()
    cli("corpus", "prune")
    listed = json.loads(cli("corpus", "list", "--json").out)["cases"]
    assert [(each["note"], len(each["expect"])) for each in listed] == [
        ("first\nsecond", 1),
        ("", 0),
    ]


def test_replay(cli):
    save("a.json", FAKE_IS_WRONG)
    result = cli("replay", "a.json", "--json")
    (finding,) = result.findings
    assert result.code == 0
    assert (finding["case"], finding["path"], finding["blocking"]) == ("a.json", "fake", False)
    assert cli("replay", "a.json", "--target", "torch").code == 1
    assert cli("replay", save("b.json", LOOKUP), "--json")[:2] == (0, '{\n  "findings": []\n}\n')


def test_shrink_a_users_crash(cli):
    save("big.json", bag(tensor(np.ones((9, 5)), "float16", offset=3), [8, 2, 4], [], mode=2))
    assert cli("shrink", "big.json", "--target", "torch", "--out", "small.json").code == 1
    args = json.loads(Path("small.json").read_text())["args"]
    assert args["weight"] == {"dtype": "float32", "shape": [1, 1], "values": [0.0]}
    assert (args["indices"]["values"], args["mode"]) == ([0], 2)
    assert "nothing to shrink" in cli("shrink", save("fine.json", LOOKUP)).err
