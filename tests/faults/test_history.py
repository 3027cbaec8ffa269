"""History keeps every open defect, under one id, in every night's report."""

import json
import shutil
import sqlite3
from pathlib import Path

import pytest

from opwitness.model.case_file import CaseFile, format_case_file
from opwitness.model.run import Entry, Run, format_json
from opwitness.reports.store import history, merge
from opwitness.reports.store.history import History
from support import EXAMPLES, all_ops, neg, read_run, unary_target

IN_HALF = "if x.dtype == torch.half: y = y + 1"
FLAGS = ["--target", "python:k.py", "--jobs", 1, "--seed", 1]


def states(cli):
    return [each["state"] for each in json.loads(cli("history", "--json").out)["findings"]]


@pytest.mark.thorough
def test_an_open_defect_is_in_every_report_and_blocks(cli):
    unary_target(IN_HALF)
    assert cli("fuzz", *FLAGS, "--cases", 600, "--out", "long").code == 1
    assert cli("fuzz", *FLAGS, "--cases", 1, "--out", "short").code == 1
    assert [each["history"] for each in read_run("short")["findings"]] == ["known"]
    assert read_run("short")["ops"]["aten.neg.default"]["support"]["float16 contiguous"]["wrong"]
    assert "0 new, 0 fixed, 1 unchanged" in cli("report", "short", "--baseline", "long").out
    assert cli("fuzz", *FLAGS, "--cases", 1, "--no-history").code == 0

    unary_target("if x.dtype == torch.half: raise NotImplementedError")
    result = cli("fuzz", *FLAGS, "--cases", 1, "--out", "declined")
    assert states(cli) == ["unsupported"] and not read_run("declined")["fixed"]
    assert (
        "now unsupported" in result.out and "Still open" in Path("declined/report.md").read_text()
    )
    assert "0 fixed" in cli("report", "declined", "--baseline", "long").out


@pytest.mark.thorough
def test_a_comment_above_a_bug_leaves_it_known(cli):
    shutil.copytree(EXAMPLES / "c_kernel", ".", dirs_exist_ok=True)
    flags = ["--cases", 600, "--seed", 1, "--jobs", 1]
    cli("fuzz", *flags, "--out", "first")
    Path("embedding.c").write_text("/* A comment. */\n" + Path("embedding.c").read_text())
    cli("fuzz", *flags, "--out", "second")
    cli("fuzz", *flags, "--out", "alone", "--no-history")
    first, second, alone = (read_run(each)["findings"] for each in ("first", "second", "alone"))
    assert [e["id"] for e in first] == [e["id"] for e in second] == [e["id"] for e in alone]
    assert first[0]["site"] != second[0]["site"] and set(states(cli)) == {"known"}


def test_fixed_defects_do_not_use_up_the_search(cli):
    unary_target(
        "if x.shape == (1,) and x.item() >= 1000 and x.item() % 1 == 0.5: time.sleep(0.05)"
    )
    kept = History(Path("opwitness-runs/history.sqlite"))
    old, newer = (Run(target="python:k.py", seed=0, ops={}, findings=[], token=t) for t in "ab")
    for run in (old, newer):
        kept.begin(run)
    for number in range(60):
        text = format_case_file(
            CaseFile(neg([1000.5 + number]), all_ops()["aten.neg.default"].schema)
        )
        kept.record(
            old,
            Entry(str(number), "aten.neg.default", "kernel", "value", "new", True, 1, "", None),
            text,
        )
        kept.revisited(newer, str(number), "passes")
    assert cli("fuzz", *FLAGS, "--time", 1, "--out", "run").code == 0
    assert read_run("run")["ops"]["aten.neg.default"]["compared"]


@pytest.mark.parametrize("version", [1, 2])
def test_another_programs_database_is_refused_untouched(cli, version):
    with sqlite3.connect("app.db") as database:
        database.executescript(f"CREATE TABLE runs (x); PRAGMA user_version = {version}")
    before = Path("app.db").read_bytes()
    results = (
        cli("history", "app.db"),
        cli("fuzz", "neg", "--target", "torch", "--history", "app.db"),
    )
    assert all(each.code == 2 and "another program's" in each.err for each in results)
    assert Path("app.db").read_bytes() == before


@pytest.mark.thorough
def test_a_locked_history_keeps_nothing_out_of_the_runs_folder(cli, monkeypatch):
    unary_target(IN_HALF)
    monkeypatch.setattr(history, "_SECONDS_TO_WAIT_FOR_OTHERS", 0.01)
    begin, others = History.begin, []

    def begin_and_lock(self, run):
        begin(self, run)
        others.append(sqlite3.connect("opwitness-runs/history.sqlite", isolation_level=None))
        others[0].execute("BEGIN IMMEDIATE")

    monkeypatch.setattr(History, "begin", begin_and_lock)
    result = cli("fuzz", *FLAGS, "--cases", 600, "--out", "run")
    assert (result.code, len(read_run("run")["findings"])) == (1, 1)
    assert "database is locked" in result.err and Path("run/report.html").exists()


def test_a_report_does_not_hold_every_finding_against_every_other(cli, monkeypatch):
    for folder in ("a", "b"):
        entries = [
            Entry(
                *(f"{folder}{at}", "aten.neg.default", "kernel", "value", "new", True, 1, "", None),
                routes=({"self.dtype": ("float16",), "mode": (f"{folder}{at}",)},),
                features={"self.dtype": "float16", "mode": f"{folder}{at}"},
                trigger=f"{folder}{at}",
            )
            for at in range(500)
        ]
        Path(folder).mkdir()
        run = Run(target="t", seed=0, ops={}, findings=entries, token=folder)
        Path(folder, "run.json").write_text(format_json(run))
    looks, absorbs = [], merge.Entry.absorbs
    monkeypatch.setattr(Entry, "absorbs", lambda *pair: looks.append(0) or absorbs(*pair))
    merged = json.loads(cli("report", "a", "b", "--baseline", "a", "--format", "json").out)
    assert (len(merged["findings"]), len(merged["comparison"]["new"])) == (1000, 500)
    assert len(looks) < 20_000
