"""What the release at commit 6fa4608 wrote, in tests/released/, opens whole."""

import json
import shutil
from pathlib import Path

import pytest

from support import read_run

RELEASED = Path(__file__).parents[1] / "released"
TARGET = ["--target", "python:kernels.py"]
FLAGS = [*TARGET, "--jobs", 1, "--seed", 5]


@pytest.fixture(autouse=True)
def project(cli):
    shutil.copytree(RELEASED, ".", dirs_exist_ok=True)


def edit_kernels(old, new):
    text = Path("kernels.py").read_text()
    assert old in text
    Path("kernels.py").write_text(text.replace(old, new))


def holds(whole, part):
    """Whether all that `part` says is in `whole`."""
    if isinstance(part, dict):
        return all(holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        if part and isinstance(part[0], dict) and "id" in part[0]:  # Findings are sorted anew.
            whole, part = (sorted(each, key=lambda entry: entry["id"]) for each in (whole, part))
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


def test_its_run_is_reported_replayed_and_resumed(cli, monkeypatch):
    stored = read_run("run")
    monkeypatch.chdir("run")
    assert holds(json.loads(cli("report", ".", "--format", "json").out), stored)
    assert all(
        each["id"] in cli("report", ".", "--format", "html").out for each in stored["findings"]
    )
    monkeypatch.chdir("..")
    assert len(cli("replay", "run", "--json").findings) == 3
    assert cli("fuzz", *FLAGS, "--cases", 1500, "--out", "run", "--resume").code == 1
    assert holds(read_run("run")["findings"], stored["findings"])


def test_its_findings_have_no_priority_and_so_block_at_any(cli):
    resumed = ("--cases", 10, "--out", "run", "--resume", "--fail-on", "high")
    assert cli("fuzz", "aten.neg.default", *FLAGS, *resumed).code == 1


def test_its_corpus_passes_and_excuses_no_garbage(cli):
    result = cli("gate", *TARGET, "--strict")
    assert result.code == 0 and "3 with known defects" in result.out
    edit_kernels("y * 1.001", "y * 0 + 42")
    assert cli("gate", *TARGET).code == 1
    assert cli("fuzz", "neg", *FLAGS, "--cases", 100).code == 1


@pytest.mark.thorough
def test_its_corpus_and_history_still_know_their_defects(cli):
    def history():
        rows = json.loads(cli("history", "history.sqlite", "--json").out)["findings"]
        return sorted((row["symptom"]["op"], row["state"], row["first_seen"]) for row in rows)

    before = history()
    assert len(before) == 3
    edit_kernels("import torch\n", "import torch\n# Every line moves.\n")
    for night in ("first", "second"):
        result = cli("fuzz", *FLAGS, "--cases", 1000, "--history", "history.sqlite", "--out", night)
        findings = read_run(night)["findings"]
        assert result.code == 0
        assert [(each["status"], each["history"]) for each in findings] == [("known", "known")] * 3
        assert history() == before
    assert "0 new, 0 fixed, 3 unchanged" in cli("report", "second", "--baseline", "run").out
