"""History, shards, flaky findings, and runs that are cut off."""

import errno
import json
import signal
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from opwitness.cli import options
from opwitness.model.run import Entry, Run
from opwitness.reports.store import run_folder
from opwitness.reports.store.history import History, read_records
from support import COMMAND, EMBEDDING, processes_in, python_target, read_run, wait_for

IN_HALF = "if weight.dtype == torch.half and os.path.exists('broken'): out = torch.zeros_like(out)"
TWO_DEFECTS = """
if weight.dtype == torch.bfloat16: out = out + 1
if indices.storage_offset(): os.abort()
"""


@pytest.mark.thorough
def test_history_follows_a_defect_from_new_to_regressed(cli):
    flags = ["--target", python_target("k.py", IN_HALF), "--history", "h.db", "--cases", 600]
    states = []
    for night, is_broken in enumerate((True, True, False, False, True)):
        Path("broken").touch() if is_broken else Path("broken").unlink(missing_ok=True)
        cli("fuzz", *flags, "--seed", night, "--out", night)
        run = read_run(str(night))
        states.append(([each["history"] for each in run["findings"]], len(run["fixed"])))
    assert states == [(["new"], 0), (["known"], 0), ([], 1), ([], 0), (["regressed"], 0)]
    assert [night["open"] for night in run["nights"]] == [1, 1, 0, 0, 1]
    assert "Seen before" in Path("1/report.md").read_text()
    assert "## Fixed" in Path("2/report.md").read_text()
    (record,) = json.loads(cli("history", "h.db", "--json").out)["findings"]
    assert (record["state"], record["first_seen"]) == ("regressed", read_run("0")["started"])
    assert record["last_versions"] == run["versions"]

    compared = json.loads(cli("report", "2", "--baseline", "1", "--format", "json").out)
    assert compared["comparison"]["fixed"] == [record["id"]]
    assert "0 new, 0 fixed, 1 unchanged" in cli("report", "4", "--baseline", "0").out


@pytest.mark.thorough
def test_a_timed_run_starts_from_the_witnesses_in_history(cli):
    rare = (
        "if weight.dtype == torch.half and (len(weight) == 1 or os.path.exists('common')): out += 1"
    )
    Path("common").touch()
    flags = ["--target", python_target("k.py", rare), "--history", "h.db"]
    cli("fuzz", *flags, "--cases", 600, "--seed", 1, "--out", "first")
    Path("common").unlink()
    cli("fuzz", *flags, "--time", 0.3, "--out", "second")
    (first,), (second,) = (read_run(name)["findings"] for name in ("first", "second"))
    assert (second["id"], second["history"]) == (first["id"], "known")


def test_runs_at_the_same_time_share_history(tmp_path):
    def night(number):
        history = History(tmp_path / "h.db")
        run = Run(target="t", seed=0, ops={}, findings=[], token=str(number))
        history.begin(run)
        for key in range(10):
            entry = Entry(str(key), EMBEDDING, "kernel", "value", "new", True, 1, "", None)
            history.record(run, entry, "{}", ())
        history.finish(run)

    list(ThreadPoolExecutor(4).map(night, range(4)))
    assert len(read_records(tmp_path / "h.db")) == 10


def test_a_file_that_is_no_history_is_left_alone(cli):
    Path("notes.txt").write_text("precious " * 100)
    with sqlite3.connect("other.db") as database:
        database.execute("CREATE TABLE mine (x)")
    for name, cause in (("notes.txt", "not a database"), ("other.db", "another program's")):
        before = Path(name).read_bytes()
        result = cli("history", name)
        assert (result.code, cause in result.err, Path(name).read_bytes()) == (2, True, before)


@pytest.mark.thorough
def test_merged_shards_have_the_findings_of_one_run(cli):
    flags = ["--target", python_target("k.py", TWO_DEFECTS), "--cases", 2000, "--seed", 3]
    cli("fuzz", *flags, "--out", "whole")
    for number in (1, 2):
        cli("fuzz", *flags, "--shard", f"{number}/2", "--out", number)
    merged, whole = json.loads(cli("report", 1, 2, "--format", "json").out), read_run("whole")
    assert [each["id"] for each in merged["findings"]] == [each["id"] for each in whole["findings"]]
    assert len(whole["findings"]) == 2
    for count in ("cases", "compared", "rules"):
        assert merged["ops"][EMBEDDING][count] == whole["ops"][EMBEDDING][count]
    assert "numbered from 1" in cli("fuzz", "--shard", "0/2").err


@pytest.mark.thorough
def test_a_flaky_finding_is_marked_with_its_rate(cli):
    body = """
    with open("calls", "ab") as calls:
        calls.write(b".")
        if weight.dtype == torch.half and calls.tell() % 3: out = out + 1
    """
    flags = ["--target", python_target("k.py", body), "--cases", 400, "--seed", 1, "--jobs", 1]
    result = cli("fuzz", *flags, "--out", "run")
    (finding,) = read_run("run")["findings"]
    assert (finding["flaky"], finding["trigger"]) == (True, "needs float16 weight")
    assert 0.5 < finding["rate"] < 0.8
    assert "flaky (" in result.out


@pytest.mark.thorough
def test_a_full_disk_loses_nothing_that_was_reported(cli, monkeypatch):
    flags = [
        "--target",
        python_target("k.py", TWO_DEFECTS),
        "--cases",
        2000,
        "--seed",
        3,
        "--out",
        "run",
    ]
    write = run_folder.write_atomically

    def fills_up(path, text):
        if Path("run/run.json").exists() and read_run("run")["findings"]:
            raise OSError(errno.ENOSPC, "No space left on device", str(path))
        write(path, text)

    with monkeypatch.context() as patch:
        patch.setattr(run_folder, "write_atomically", fills_up)
        result = cli("fuzz", *flags)
    (kept,) = read_run("run")["findings"]
    assert (result.code, "No space left" in result.err) == (2, True)
    assert cli("fuzz", *flags, "--resume").code == 1
    assert kept["id"] in [each["id"] for each in read_run("run")["findings"]]
    assert read_run("run")["ops"][EMBEDDING]["cases"] == 2000


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
@pytest.mark.thorough
def test_a_killed_run_leaves_no_process_and_goes_on(cli, tmp_path, number):
    flags = ["--target", python_target("k.py", TWO_DEFECTS), "--out", "run"]
    process = subprocess.Popen(
        [*COMMAND, "fuzz", *flags, "--time", "1h"], stderr=subprocess.DEVNULL
    )
    try:
        wait_for(lambda: Path("run/run.json").exists() and read_run("run")["findings"])
    finally:
        process.send_signal(number)
        process.wait()
    wait_for(lambda: not list(processes_in(tmp_path)))
    before = read_run("run")
    assert cli("fuzz", *flags, "--time", 1, "--resume").code == 1
    after = read_run("run")
    assert {each["id"] for each in before["findings"]} <= {each["id"] for each in after["findings"]}
    assert (after["seed"], after["complete"]) == (before["seed"], True)


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 90), ("8h", 28800), ("1h30m", 5400), ("2 min", 120)]
)
def test_durations(text, seconds):
    assert options.seconds(text) == seconds


@pytest.mark.thorough
def test_jobs_can_be_ended_halfway_through_sending_a_result():
    script = """
import time, unittest.mock
from opwitness.fuzz.engine.jobs import LocalJobs
def task(context, deadline):
    return bytes(20 << 20)
for pause in range(1, 9):
    jobs = LocalJobs(unittest.mock.Mock(), 2)
    [jobs.submit(task, None) for _ in range(50)][0].result()
    time.sleep(pause / 200)
    jobs.close()
"""
    subprocess.run([COMMAND[0], "-c", script], check=True, timeout=120)
