import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from support import (
    BAG,
    COMMAND,
    EMBEDDING,
    c_target,
    processes_in,
    python_target,
    read_run,
    script_fails,
    wait_for,
)


@pytest.fixture(scope="module")
def bag_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bags")
    arguments = ["fuzz", BAG, "--cases", "3000", "--seed", "1", "--out", "run"]
    result = subprocess.run([*COMMAND, *arguments], cwd=folder, capture_output=True, text=True)
    return result, folder / "run"


@pytest.mark.thorough
def test_the_main_job_finds_pytorchs_defects_and_does_not_block(bag_run):
    result, folder = bag_run
    run = read_run(folder)
    assert result.returncode == 0, result.stderr
    assert (run["format"], run["target"], run["seed"], run["complete"]) == (1, "bundled", 1, True)
    assert (
        run["ops"][BAG]["cases"]
        == 3000
        > run["ops"][BAG]["compared"]
        > run["ops"][BAG]["structures"]
    )
    by_kind = {}
    for finding in run["findings"]:
        assert not finding["blocking"]
        by_kind.setdefault((finding["path"], finding["kind"]), []).append(finding)
    (dtype,), (shape,) = by_kind["fake", "dtype"], by_kind["fake", "shape"]
    (crash,) = [
        each for each in by_kind["eager", "crash"] if "indices but no bags" in each["trigger"]
    ]
    assert dtype["status"] == "known"
    assert dtype["trigger"] == "needs int64 indices with int32 offsets"
    assert shape["trigger"] == "needs bfloat16 weight and mode=sum"
    assert max(each["elements"] for each in (dtype, shape, crash)) <= 3
    assert result.stdout.startswith("The kernels under test (bundled) passed")
    assert "run/report.html" in result.stdout


@pytest.mark.thorough
def test_every_repro_fails_and_every_case_replays(bag_run, cli):
    _, folder = bag_run
    # Eager misreads strided offsets and then runs past the indices, into whatever the heap holds.
    findings = [f for f in read_run(folder)["findings"] if "offsets.layout" not in f["features"]]
    assert len(findings) > 5 and all(script_fails(folder / each["repro"]) for each in findings)
    result = cli("replay", folder, "--target", "torch", "--json")
    assert result.code == 1
    replayed = {(each["case"], each["path"], each["kind"]) for each in result.findings}
    assert {(str(folder / f["case"]), f["path"], f["kind"]) for f in findings} <= replayed


@pytest.mark.thorough
def test_a_runs_witnesses_pass_the_gate_as_known_defects(bag_run, cli):
    assert cli("corpus", "add", bag_run[1]).code == 0
    assert cli("gate", "--target", "torch").code == 0


@pytest.mark.thorough
def test_reports(bag_run, cli):
    _, folder = bag_run
    findings = read_run(folder)["findings"]
    markdown = cli("report", folder).out
    assert all(each["id"] in markdown for each in findings)
    assert cli("report", folder, folder, "--format", "json", "--out", "out/all.json").code == 0
    merged = json.loads(Path("out/all.json").read_text())
    assert [each["id"] for each in merged["findings"]] == [each["id"] for each in findings]
    assert all(Path("out", each["repro"]).is_file() for each in merged["findings"])


def test_an_out_of_bounds_read_is_one_memory_finding_with_a_c_repro(cli):
    correct = "const int64_t row = ow_load_integer(indices, ow_place(indices, n));"
    past_the_end = "*(volatile char *)ow_address(weight, ow_numel(weight))"
    planted = f"{correct} if ({past_the_end}) call->line++;"
    target = c_target("my kernels", "embedding.c", {correct: planted})
    assert cli("fuzz", "--target", target, "--cases", 600, "--seed", 1, "--out", "run").code == 1
    (finding,) = read_run("run")["findings"]
    source = Path("my kernels/embedding.c").read_text()
    line = source[: source.index(planted)].count("\n") + 1
    assert (finding["kind"], finding["site"], finding["elements"]) == (
        "memory",
        f"embedding.c:{line}",
        2,
    )

    repro = Path("run", finding["repro_c"])
    command = re.search(r"^ \* (.* && \./repro)$", repro.read_text(), re.MULTILINE)[1]
    result = subprocess.run(command, shell=True, cwd=repro.parent, capture_output=True, text=True)
    assert result.returncode != 0
    assert "AddressSanitizer: heap-buffer-overflow" in result.stderr
    assert f"embedding.c:{line}" in result.stderr
    assert script_fails(Path("run", finding["repro"]))
    c_target("my kernels", "embedding.c", {})
    assert not script_fails(Path("run", finding["repro"]))


@pytest.mark.parametrize(
    "body",
    [
        "out = torch.zeros_like(out)",
        "out = out.float()",
        "out = out[..., :2]",
        "out = None",
        "out = out.transpose(0, -1).contiguous().transpose(0, -1)",
        "out = torch.empty_like(out)",
        "indices.zero_() if indices.is_contiguous() else 0",
        "os.abort() if weight.dtype == torch.half else 0",
        'assert weight.is_floating_point(), \'\\x1b[2J"""\\nimport x\'',
    ],
)
@pytest.mark.thorough
def test_a_python_repro_fails_until_the_kernel_is_fixed(cli, body):
    target = python_target("k.py", body)
    assert cli("fuzz", "--target", target, "--cases", 300, "--seed", 1, "--out", "run").code == 1
    repros = [Path("run", each["repro"]) for each in read_run("run")["findings"]]
    assert all(map(script_fails, repros))
    assert "\x1b" not in Path("run/report.md").read_text()
    python_target("k.py", "")
    assert not any(map(script_fails, repros))


@pytest.mark.thorough
def test_a_seed_and_a_count_give_the_same_run_on_any_number_of_jobs(cli):
    target = python_target("k.py", "if weight.stride(1) != 1: out = torch.zeros_like(out)")
    runs = []
    for jobs in (1, 3):
        cli(
            "fuzz",
            "--target",
            target,
            "--cases",
            3000,
            "--seed",
            5,
            "--jobs",
            jobs,
            "--out",
            jobs,
            "--no-history",
        )
        run = read_run(str(jobs))
        runs.append((run["ops"], [(each["id"], each["witness"]) for each in run["findings"]]))
    assert runs[0] == runs[1]
    assert runs[0][1]


@pytest.mark.thorough
def test_a_witness_in_the_corpus_makes_its_finding_known(cli):
    body = "if weight.dtype == torch.half: out = torch.zeros_like(out)"
    flags = ["--target", python_target("k.py", body), "--cases", 1000]
    assert cli("fuzz", *flags, "--seed", 1, "--out", "first").code == 1
    assert cli("corpus", "add", "first").code == 0
    assert cli("fuzz", *flags, "--seed", 2, "--out", "second").code == 0
    assert [each["status"] for each in read_run("second")["findings"]] == ["known"]


@pytest.mark.thorough
def test_a_folder_is_never_overwritten_but_can_be_resumed(cli):
    flags = [EMBEDDING, "--target", "torch", "--seed", 1, "--out", "run"]
    cli("fuzz", *flags, "--cases", 100)
    before = read_run("run")
    refusal = cli("fuzz", *flags, "--cases", 100)
    assert (refusal.code, read_run("run")) == (2, before)
    assert "already holds a run" in refusal.err
    cli("fuzz", *flags, "--cases", 250, "--resume")
    assert read_run("run")["ops"][EMBEDDING]["cases"] == 250


def test_comparing_nothing_is_not_a_pass(cli):
    Path("k.py").write_text(f"def f(*a): raise NotImplementedError\nKERNELS = {{{EMBEDDING!r}: f}}")
    result = cli("fuzz", "--target", "python:k.py", "--cases", 100)
    assert result.code == 2
    assert "nothing was compared" in result.err


@pytest.mark.thorough
def test_ctrl_c_keeps_what_was_found_and_leaves_no_process(tmp_path):
    process = subprocess.Popen(
        [*COMMAND, "fuzz", BAG, "--target", "torch", "--time", "10m", "--out", "run"],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    try:
        wait_for(
            lambda: (tmp_path / "run/run.json").exists() and read_run(tmp_path / "run")["findings"]
        )
    finally:
        os.killpg(process.pid, signal.SIGINT)
    out, err = process.communicate(timeout=60)
    run = read_run(tmp_path / "run")
    assert (process.returncode, run["complete"]) == (130, False)
    assert all((tmp_path / "run" / each["repro"]).is_file() for each in run["findings"])
    assert run["findings"][0]["id"] in out
    assert "Traceback" not in err
    wait_for(lambda: not list(processes_in(tmp_path)))


@pytest.mark.thorough
def test_selftest(cli):
    result = cli("selftest", "scales-read", "fake-returns", "--seed", 1, "--json")
    rows = json.loads(result.out)["defects"]
    assert result.code == 0
    assert [(row["found"], row["kind"], row["elements"]) for row in rows] == [
        (True, "memory", 3),
        (True, "dtype", 3),
    ]
