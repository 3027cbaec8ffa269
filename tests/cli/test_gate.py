import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from opwitness.model.expectation import Expectation, Platform
from opwitness.model.gate_result import CaseResult
from opwitness.reports.formats import github
from support import CORPUS, EMBEDDING, bag, case, longs, python_target, save, tensor

LOOKUP = case(EMBEDDING, weight=tensor([[1, 2]]), indices=longs([0]))
FAKE_IS_WRONG = bag(offsets=tensor([0], "int32"))
RECORDED = (Expectation("torch", "fake", "dtype"),)


@pytest.mark.thorough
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
    assert "(fake dtype on torch)" in cli("corpus", "add", "mine.json").out
    assert cli("corpus", "add", "mine.json").out.startswith("already in")
    (added,) = Path("corpus").iterdir()
    Path("corpus/z.json").write_text(added.read_text().replace("first", "second"))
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
    passing = cli("replay", save("b.json", LOOKUP), "--json")
    assert (passing.code, passing.findings) == (0, [])


@pytest.mark.thorough
def test_shrink_a_users_crash(cli):
    save("big.json", bag(tensor(np.ones((9, 5)), "float16", offset=3), [8, 2, 4], [], mode=2))
    assert cli("shrink", "big.json", "--target", "torch", "--out", "small.json").code == 1
    args = json.loads(Path("small.json").read_text())["args"]
    assert args["weight"] == {"dtype": "float32", "shape": [1, 1], "values": [0.0]}
    assert (args["indices"]["values"], args["mode"]) == ([0], 2)
    assert "nothing to shrink" in cli("shrink", save("fine.json", LOOKUP)).err


@pytest.mark.thorough
def test_a_record_may_give_a_reason_and_expire(cli):
    save("a.json", FAKE_IS_WRONG)
    remarks = ["--reason", "upstream's", "--link", "https://example.org/1", "--expires"]
    cli("corpus", "add", "a.json", *remarks, "2999-01-01")
    (row,) = json.loads(cli("gate", "--target", "torch", "--json").out)["cases"]
    assert row["details"] == ["known fake dtype defect (upstream's; https://example.org/1)"]
    cli("corpus", "add", "a.json", "--expires", "2001-01-01")
    result = cli("gate", "--target", "torch")
    assert result.code == 1
    assert "(upstream's; https://example.org/1) expired on 2001-01-01" in result.out


@pytest.mark.parametrize(
    ("record", "reach"),
    [
        (Expectation("troch", "fake", "dtype"), "'troch'"),
        (Expectation("Torch", "fake", "dtype", {"torch": "<2"}), "'torch' with torch<2"),
    ],
)
def test_a_failure_names_a_record_that_does_not_hold_here(cli, record, reach):
    save("corpus/a.json", FAKE_IS_WRONG, expect=(record,))
    result = cli("gate", "--target", "torch")
    assert result.code == 1 and f"is recorded only for the target {reach}" in result.out


def test_github_gets_no_more_than_it_would_show():
    fixed = [CaseResult(Path("a"), fixed=[Expectation("t", "fake", "dtype")])] * 20
    results = fixed + [CaseResult(Path("|" * 400), error="\U0001f4a5<" * 400)] * 500
    lines = list(github.annotations(results, strict=True))
    assert [("unreadable" in line) for line in lines] == [True] * 10 + [False]
    assert (
        "510 more" in lines[-1]
        and len(github.step_summary(results, Platform("t", {}, ""), strict=True).encode()) < 2**20
    )


def test_a_fixed_defect_is_promoted_to_a_regression_case(cli):
    broken = python_target("k.py", "out = out + 1")
    save("corpus/a.json", LOOKUP, expect=(Expectation(broken, "kernel", "value", reason="a slip"),))
    assert "no recorded defect is fixed" in cli("corpus", "promote", "--target", broken).out
    python_target("k.py", "")
    assert "promoted corpus/a.json" in cli("corpus", "promote", "--target", broken).out
    assert json.loads(Path("corpus/a.json").read_text())["note"] == "Fixed: a slip"
    python_target("k.py", "out = out + 1")
    assert cli("gate", "--target", broken).code == 1


def test_the_gate_is_the_same_on_any_number_of_jobs_and_can_be_limited(cli):
    for number in range(70):
        save(f"corpus/{number}.json", FAKE_IS_WRONG if number % 30 == 0 else LOOKUP)
    one, three = (cli("gate", "--target", "torch", "--jobs", jobs) for jobs in (1, 3))
    assert one == three
    assert "3 failed, 67 passed" in one.out
    assert cli("gate", "--target", "torch", "--op", "embedding").code == 0
    assert cli("gate", "--target", "torch", "--op", "neg").code == 2


def test_on_github_a_message_stays_text(cli, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    save("corpus/a,b\n::stop-commands::x.json", LOOKUP)
    result = cli(
        "gate", "--target", python_target("k.py", "raise ValueError('%0A|<b>\\r::error::')")
    )
    (annotation,) = [line for line in result.out.splitlines() if line.lstrip().startswith("::")]
    assert annotation.startswith(
        "::error file=corpus/a%2Cb\\n%3A%3Astop-commands%3A%3Ax.json,title="
    )
    assert annotation.endswith("%250A|<b>\\r::error::")
    summary = Path("summary.md").read_text()
    assert "1 failed" in summary and "<b>" not in summary
    assert summary.splitlines()[-1].replace("\\|", "").count("|") == 4


def test_replay_tells_git_bisect_to_skip_a_target_that_does_not_build(cli):
    Path("k.c").write_text("this does not compile")
    flags = [save("a.json", LOOKUP), "--target", "c:k.c"]
    assert (cli("replay", *flags).code, cli("replay", *flags, "--bisect").code) == (2, 125)
