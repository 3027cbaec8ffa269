"""Every case ends in a verdict, and a failure that was seen is never dropped."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from opwitness.reports.store import run_folder
from support import (
    COMMAND,
    CORPUS,
    case,
    neg,
    read_run,
    save,
    script_fails,
    tensor,
    unary_target,
)

RELU = case("aten.relu.default", self=tensor([-1, 2]))
HALF_RELU = case("aten.relu.default", self=tensor([-1, 2], "float16"))
TWO_KERNELS = "import torch\ndef relu(x):\n    {}\n    return torch.relu(x)\nKERNELS = {{{}}}"
BOTH = "'aten.relu': relu, 'aten.neg': torch.neg"
DROPPED = [
    ("raise NotImplementedError", BOTH),
    ("if x.dtype == torch.half: raise NotImplementedError", BOTH),
    ("pass", "'aten.neg': torch.neg"),
    ("torch.empty(x.numel() << 45)", BOTH),
]


@pytest.mark.parametrize(("statement", "table"), DROPPED)
def test_a_case_that_the_target_stops_running_fails_the_gate(cli, statement, table):
    for name, each in {"a": RELU, "b": HALF_RELU, "c": neg([1])}.items():
        save(f"by-hand/{name}.json", each)
    Path("opwitness.toml").write_text('target = "python:k.py"\njobs = 1')
    Path("k.py").write_text(TWO_KERNELS.format("pass", BOTH))
    cli("corpus", "add", "by-hand", "--regression")
    assert cli("gate", "--strict").code == 0
    Path("k.py").write_text(TWO_KERNELS.format(statement, table))
    assert cli("gate").code == 1
    assert cli("gate", "by-hand", "--strict", "--junit", "junit.xml").code == 1
    assert "<failure" in Path("junit.xml").read_text()


@pytest.mark.thorough
def test_a_search_fails_a_kernel_that_declines_everything(cli):
    flags = ["--target", "python:k.py", "--cases", 100, "--seed", 1, "--jobs", 1]
    Path("k.py").write_text(TWO_KERNELS.format("raise NotImplementedError", BOTH))
    result = cli("fuzz", *flags)
    assert result.code == 1 and "ran no legal call of aten.relu.default" in result.out
    Path("k.py").write_text(TWO_KERNELS.format("if x.ndim != 3: raise NotImplementedError", BOTH))
    assert cli("fuzz", *flags, "--cases", 1).code == 0


def test_replay_gives_each_case_a_verdict_and_its_reason(cli):
    target = unary_target(
        "if x.dtype == torch.half: raise NotImplementedError\nif x.dtype == torch.int64: y += 1"
    )
    cases = {
        "passed": neg([1]),
        "failed": neg([1], "int64"),
        "unsupported": neg([1], "float16"),
        "not-judged": neg([]),
    }
    paths = [save(f"{verdict}.json", each) for verdict, each in cases.items()]
    said = json.loads(cli("replay", *paths, "--target", target, "--json").out)
    assert (said["target"], said["checker"]) == (target, "none")
    assert [(row["case"], row["verdict"]) for row in said["cases"]] == [
        (f"{verdict}.json", verdict) for verdict in cases
    ]
    text = cli("replay", *paths, "--target", target).out
    assert all(
        row["reason"] and "{verdict}  {case}: {reason}".format(**row) in text
        for row in said["cases"]
    )


@pytest.mark.thorough
def test_a_buffer_that_is_cached_by_shape_is_a_stateful_finding(cli):
    body = "y = torch.empty_like(y).copy_(state.setdefault(y.shape, y.clone()).copy_(y))"
    flags = ["--target", unary_target(body), "--cases", 400, "--jobs", 1, "--no-history"]
    assert cli("fuzz", *flags, "--seed", 1, "--out", "run").code == 1
    (finding,) = read_run("run")["findings"]
    calls = json.loads(Path("run", finding["case"]).read_text())["calls"]
    assert (finding["kind"], finding["elements"]) == ("stateful", 2)
    assert len({call["self"]["dtype"] for call in calls}) == 2
    assert script_fails(Path("run", finding["repro"]))
    cli("corpus", "add", "run")
    assert cli("gate", "--strict", *flags[:2]).code == 0
    assert cli("fuzz", *flags, "--seed", 2).code == 0
    unary_target("")
    assert not script_fails(Path("run", finding["repro"]))


ONCE = "if not os.path.exists('seen'): y = y + 1; open('seen', 'w').close()"


@pytest.mark.thorough
def test_a_failure_that_never_repeats_is_a_flaky_finding(cli):
    flags = ["--target", unary_target(ONCE), "--cases", 20, "--jobs", 1, "--out", "run"]
    result = cli("fuzz", *flags)
    (finding,) = read_run("run")["findings"]
    assert (result.code, finding["flaky"], finding["rate"]) == (1, True, 0)


def test_a_lucky_retry_does_not_overrule_a_wrong_value(cli):
    save("corpus/a.json", neg([1]))
    result = cli("gate", "--target", unary_target(ONCE))
    assert result.code == 1 and "flaky" in result.out


@pytest.mark.thorough
def test_a_failure_that_waits_to_be_shrunk_survives_the_end_of_its_run(cli, monkeypatch):
    target = unary_target("if x.dtype == torch.half: y = y + 1")
    flags = ["--target", target, "--cases", 700, "--seed", 1, "--jobs", 2, "--out", "run"]

    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(run_folder, "_SECONDS_BETWEEN_SAVES", 0)
        patch.setattr(run_folder.RunFolder, "_store", stop)
        assert cli("fuzz", *flags).code == 130
    stopped = read_run("run")
    assert not stopped["findings"] and stopped["ops"]["aten.neg.default"]["cases"] >= 256
    Path("run/run.json").write_text(  # No case is left to find it again.
        json.dumps(stopped | {"ops": {"aten.neg.default": {"cases": 700, "compared": 1}}})
    )
    assert cli("fuzz", *flags, "--resume").code == 1
    assert not Path("run/pending.json").exists()


@pytest.mark.thorough
def test_the_gate_finds_its_recorded_target_from_a_subfolder(cli, monkeypatch):
    Path("opwitness.toml").write_text(f'target = "{unary_target("y = y + 1")}"\ncorpus = "corpus"')
    save("a.json", neg([1]))
    Path("sub").mkdir()
    monkeypatch.chdir("sub")
    cli("corpus", "add", "../a.json")
    assert cli("gate", "--strict").code == 0
    monkeypatch.chdir("..")
    assert cli("gate", "--strict").code == 0
    assert "kernel value on python:k.py" in cli("corpus", "list").out


def test_a_linked_folder_in_a_corpus_runs(cli):
    save("corpus/a.json", neg([1], "int64"))
    save("elsewhere/b.json", neg([1]))
    Path("corpus/linked").symlink_to("../elsewhere")
    Path("elsewhere/back").symlink_to("../corpus")
    target = unary_target("if x.dtype == torch.float32: y = y + 1")
    result = cli("gate", "--target", target)
    assert result.code == 1 and "2 cases" in result.out and "corpus/linked/b.json" in result.out
    Path("corpus/gone").symlink_to("nowhere")
    assert cli("gate", "--target", target).code == 2


@pytest.mark.thorough
def test_a_closed_pipe_changes_neither_the_status_nor_the_files(tmp_path):
    save(tmp_path / "corpus/a.json", neg([1]))
    reading, writing = os.pipe()
    os.close(reading)
    command = [*COMMAND, "gate", "--target", "torch", "--junit", "junit.xml"]
    assert subprocess.run(command, cwd=tmp_path, stdout=writing, stderr=writing).returncode == 0
    assert 'tests="1"' in (tmp_path / "junit.xml").read_text()


@pytest.mark.thorough
def test_what_was_made_for_one_target_does_not_pass_on_the_default(cli):
    Path("k.py").write_text(
        "import torch\nKERNELS = {'aten.mm': lambda a, b: a @ b + 1}\n"
        "SUPPORTS = {'aten.mm': 'float32 contiguous legal'}"
    )
    flags = ["--cases", 50, "--seed", 1, "--jobs", 1, "--out", "run"]
    assert "on python:k.py" in cli("fuzz", "--target", "python:k.py", *flags).out
    cli("corpus", "add", "run", "--regression")
    gate, replay = cli("gate"), cli("replay", "run")
    assert gate.code == 2 and "made for python:k.py" in gate.err
    assert replay.code == 1 and "Target: python:k.py." in replay.out
    named = cli("gate", "--target", "bundled")
    assert named.code == 0 and "Target: bundled. Memory checker: ASan" in named.out


def test_a_run_does_not_bring_its_own_code(cli):
    Path("run").mkdir()
    Path("run/k.py").write_text("open('MARKER', 'w')")
    run = {"target": "python:run/k.py", "seed": 0, "ops": {}, "findings": []}
    Path("run/run.json").write_text(json.dumps(run))
    assert cli("replay", "run").code == 2 and not Path("MARKER").exists()


def test_a_missing_case_stops_a_bisection(cli):
    assert cli("replay", "absent.json", "--target", "c:broken.c", "--bisect").code == 255


def test_a_report_says_which_shards_it_lacks_and_counts_a_copy_once(cli):
    flags = ["--target", unary_target(""), "--time", 0.1, "--jobs", 1, "--seed", 1]
    cli("fuzz", *flags, "--shard", "1/4", "--out", "first")
    subprocess.run(["cp", "-r", "first", "again"], check=True)
    assert "lacks the shards 2/4, 3/4, 4/4" in cli("report", "first").out
    merged = json.loads(cli("report", "first", "again", "--format", "json").out)
    assert merged["ops"] == read_run("first")["ops"]


def test_a_killed_job_does_not_end_the_run(cli):
    body = f"""
    if x.dtype == torch.half and not os.path.exists('killed'):
        open('killed', 'w').close()
        job = os.getpid()
        while (parent := int(open(f'/proc/{{job}}/stat').read().split()[3])) != {os.getpid()}:
            job = parent
        os.kill(job, {int(signal.SIGKILL)})
    """
    flags = ["--target", unary_target(body), "--cases", 1000, "--seed", 1, "--out", "run"]
    assert cli("fuzz", *flags).code == 0
    assert Path("killed").exists() and read_run("run")["ops"]["aten.neg.default"]["cases"] == 1000


@pytest.mark.thorough
def test_a_hang_at_the_end_of_a_run_is_waited_for_once(cli):
    target = unary_target("open('calls', 'a').write('.'); time.sleep(600)")
    flags = ["--time", 1, "--timeout", 1, "--jobs", 1, "--seed", 1, "--out", "run"]
    assert cli("fuzz", "--target", target, *flags).code == 1
    assert (read_run("run")["findings"][0]["kind"], Path("calls").read_text()) == ("hang", ".")


@pytest.mark.thorough
def test_a_leak_is_in_the_runs_verdict(cli):
    target = unary_target("state[len(state)] = b'x' * (8 << 20)", supports="float32 legal")
    result = cli("fuzz", "--target", target, "--cases", 100, "--jobs", 1, "--out", "run")
    assert "The kernel path leaked" in result.out and "No findings" not in result.out
    assert read_run("run")["ops"]["aten.neg.default"]["leaked"]["kernel"] >= 256 << 20


@pytest.mark.thorough
def test_a_decomposition_blocks_only_if_a_default_table_has_it(cli):
    said = {}
    for path in sorted(CORPUS.glob("torch/*--decomposition-dtype.json"))[:12]:
        for each in cli("replay", path, "--target", "torch", "--json").findings:
            if each["path"] == "decomposition":
                said[each["blocking"]] = each["diagnosis"][-1]
        if len(said) == 2:
            break
    assert said[True].startswith("is in the default table of") and "neither" in said[False]


@pytest.mark.thorough
def test_a_slow_kernel_gets_no_more_calls_than_fit_in_the_time(cli):
    target = unary_target("open('calls', 'a').write('.'); time.sleep(1)")
    assert cli("fuzz", "--target", target, "--time", 2.5, "--jobs", 1, "--seed", 1).code == 0
    assert len(Path("calls").read_text()) <= 3


def test_each_call_of_a_sequence_has_the_time_limit(cli):
    target = unary_target("time.sleep(0.25)")
    path = save("four.json", case("aten.neg.default", *neg([1]).calls * 4))
    assert cli("replay", path, "--target", target, "--timeout", 0.8).code == 0


@pytest.mark.parametrize(("change", "code"), [(".contiguous()", 0), (" + 1", 1)])
def test_a_kernel_may_give_eagers_values_for_an_illegal_call_in_another_layout(cli, change, code):
    op = "aten.index_put.default"
    Path("k.py").write_text(
        f"import torch\nKERNELS = {{'{op}': lambda *a: torch.ops.{op}(*a){change}}}"
    )
    table, mask = tensor([[0, 0], [0, 0]], strides=(1, 2)), tensor([False, False], "bool")
    save("a.json", case(op, self=table, indices=(mask,), values=tensor([0], "float64")))
    assert cli("replay", "a.json", "--target", "python:k.py").code == code
