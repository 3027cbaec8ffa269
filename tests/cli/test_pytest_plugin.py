import math
import subprocess
import sys
from pathlib import Path

import pytest

from opwitness.model.expectation import Expectation
from support import bag, neg, save, tensor, unary_target


def run_pytest(*arguments):
    command = [sys.executable, "-m", "pytest", "-rA", "-p", "no:cacheprovider", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.thorough
def test_a_corpus_is_collected_with_recorded_defects_as_strict_xfails(cli):
    wrong, recorded = bag(offsets=tensor([0], "int32")), (Expectation("torch", "fake", "dtype"),)
    save("cases/passes.json", bag())
    save("cases/fails.json", wrong)
    save("cases/known.json", wrong, expect=recorded)
    save("cases/fixed.json", bag(), expect=recorded)
    Path("cases/broken.json").write_text("{")
    Path("pytest.ini").write_text("[pytest]\nopwitness_corpus = cases\nopwitness_target = torch")
    out = run_pytest().stdout
    for line in (
        "PASSED cases/passes",
        "FAILED cases/fails",
        "XFAIL cases/known",
        "FAILED cases/broken",
    ):
        assert line in out
    assert "[XPASS(strict)] the recorded fake dtype defect is fixed" in out


@pytest.mark.thorough
def test_the_configured_contracts_apply_from_any_folder(cli, monkeypatch):
    target = unary_target("y = y * torch.where(x > 5, 1.01, 1.0007)", supports="float32")
    for name, value in (("within", 1), ("past", 9), ("outside", math.nan)):
        save(f"cases/{name}.json", neg([value]))
    assert cli("replay", "cases/within.json", "--target", target).code == 1
    Path("pyproject.toml").write_text(
        f'[tool.pytest.ini_options]\nopwitness_corpus = "cases"\nopwitness_target = "{target}"\n'
        '[[tool.opwitness.contract]]\nops = ["neg"]\nrtol = 0.002\nfinite = true\n'
    )
    monkeypatch.chdir("cases")
    out = run_pytest().stdout
    assert "PASSED within.json" in out and "FAILED past.json" in out
    assert "1 failed, 1 passed, 1 skipped" in out and "outside the kernel's contract" in out


def test_an_empty_corpus_does_not_pass(cli):
    Path("cases").mkdir()
    result = run_pytest("--opwitness-corpus", "cases")
    assert result.returncode != 0 and "holds no cases" in result.stderr


def test_other_projects_pay_nothing(cli):
    Path("test_light.py").write_text(
        "import sys\n"
        "def test_light():\n"
        "    ours = [name for name in sys.modules if name.startswith(('opwitness.', 'torch'))]\n"
        "    assert ours == ['opwitness.pytest_plugin']\n"
    )
    assert run_pytest().returncode == 0
